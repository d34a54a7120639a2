//! Numbers as people read them.

/// `1,234,567`
pub(crate) fn count(number: impl ToString) -> String {
    let mut text = number.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// `1 client`, `2 clients`
pub(crate) fn counted(number: impl ToString, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// A measured amount, with a decimal only while that matters.
pub(crate) fn amount(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.05 => "<0.1".into(),
        ..9.95 => format!("{value:.1}").trim_end_matches(".0").into(),
        _ => count(value.round() as u64),
    }
}

pub(crate) fn per_second(value: f64) -> String {
    format!("{}/s", amount(value))
}

pub(crate) fn latency(milliseconds: f64) -> String {
    if milliseconds < 1000.0 {
        format!("{} ms", amount(milliseconds))
    } else {
        format!("{} s", amount(milliseconds / 1e3))
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", amount(share * 100.0))
}

pub(crate) fn bytes(size: usize) -> String {
    if size < 1024 { counted(size, "byte") } else { format!("{} KiB", amount(size as f64 / 1024.0)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_never_hide_a_trickle() {
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.0, 0.01, 2.0, 2.54, 9.96, 1234.5].map(amount), ["0", "<0.1", "2", "2.5", "10", "1,235"]);
        assert_eq!([12.0, 1500.0].map(latency), ["12 ms", "1.5 s"]);
    }
}
