//! Prints each comparison as lines of text. Ratios are the first side's figure over that line's.

use crate::load::Measured;

/// Calls a second, p99 and the server's CPU per call. The ratio is of CPU, the steadiest of the three.
pub(crate) fn calls(title: &str, sides: &[(&str, Measured)]) {
    println!("{title}");
    let micros = |measured: &Measured| measured.cpu_per_call.as_secs_f64() * 1e6;
    for (name, measured) in sides {
        let (rate, p99, cpu) = (measured.calls_a_second, measured.p99.as_secs_f64() * 1e3, micros(measured));
        println!(
            "  {name:<28} {rate:>9.0} /s  p99 {p99:>7.2} ms  {cpu:>8.1} µs CPU  ratio {:.2}",
            micros(&sides[0].1) / cpu
        );
    }
}

/// Any other figure, such as a latency or a size.
pub(crate) fn figures(title: &str, unit: &str, sides: &[(&str, f64)]) {
    println!("{title}");
    for (name, figure) in sides {
        println!("  {name:<28} {figure:>12.2} {unit}  ratio {:.2}", sides[0].1 / figure);
    }
}

pub(crate) fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
