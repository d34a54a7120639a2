//! Charts over time, as SVG that stretches to any width.

use std::fmt::Write;

use askama::Template;

use super::html::renders;
use super::{Html, Tone};

/// Lines are drawn on a square of this size, which the browser stretches.
const GRID: f64 = 1000.0;

pub(crate) struct Series {
    pub label: &'static str,
    pub tone: Tone,
    /// Oldest first and evenly spaced. The line has a gap where there is none.
    pub values: Vec<Option<f64>>,
}

/// A change, on the time axis.
#[derive(Clone)]
pub(crate) struct Mark {
    pub number: usize,
    /// From 0 at the left edge to 1 at the right.
    pub at: f64,
    pub label: String,
}

#[derive(Template)]
#[template(path = "chart.html")]
pub(crate) struct Chart {
    pub title: &'static str,
    pub unit: fn(f64) -> String,
    pub series: Vec<Series>,
    pub marks: Vec<Mark>,
    pub seconds: u64,
}

renders!(Chart);

/// What the pointer shows over one point.
struct Reading {
    left: String,
    middle: String,
    text: String,
}

/// The lowest round number that no value is above.
fn ceiling(series: &[Series]) -> f64 {
    let highest = series.iter().flat_map(|series| series.values.iter().flatten()).copied().fold(1.0, f64::max);
    let power = 10_f64.powf(highest.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|times| times * power)
        .find(|top| *top >= highest)
        .unwrap_or(10.0 * power)
}

fn percent_of(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn ago(seconds: u64) -> String {
    match (seconds / 60, seconds % 60) {
        (0, 0) => "now".into(),
        (0, seconds) => format!("−{seconds} s"),
        (minutes, 0) => format!("−{minutes} min"),
        (minutes, seconds) => format!("−{minutes}:{seconds:02}"),
    }
}

impl Series {
    /// The SVG path of the line, or of the area under it.
    fn path(&self, top: &f64, as_area: bool) -> String {
        let (step, mut path) = (GRID / (self.values.len().max(2) - 1) as f64, String::new());
        let points: Vec<_> = self.values.iter().enumerate().collect();
        for run in points.split(|(_, value)| value.is_none()).filter(|run| !run.is_empty()) {
            let point =
                |(at, value): &(usize, &Option<f64>)| (*at as f64 * step, GRID * (1.0 - value.unwrap_or(0.0) / top));
            let (left, first) = point(&run[0]);
            write!(path, "M{left:.0} {:.0}", if as_area { GRID } else { first }).expect("a string takes any write");
            path.extend(run.iter().map(point).map(|(x, y)| format!("L{x:.0} {y:.0}")));
            path.push_str(if as_area { "V1000Z" } else { "" });
        }
        path
    }

    /// A line along the axis would only hide the others.
    fn is_visible(&self) -> bool {
        self.values.iter().flatten().any(|value| *value > 0.0)
    }
}

impl Chart {
    fn top(&self) -> f64 {
        ceiling(&self.series)
    }

    fn format(&self, value: Option<f64>) -> String {
        value.map_or_else(|| "–".into(), self.unit)
    }

    fn latest(&self, series: &Series) -> String {
        self.format(series.values.last().copied().flatten())
    }

    /// Heights with their labels.
    fn levels(&self) -> [(String, String); 3] {
        [1.0, 0.5, 0.0].map(|share| (percent_of(1.0 - share), (self.unit)(self.top() * share)))
    }

    /// Places on the time axis with their labels.
    fn ticks(&self) -> Vec<(String, String)> {
        let parts = if self.seconds.is_multiple_of(180) {
            3
        } else if self.seconds > 60 {
            5
        } else {
            4
        };
        (0..=parts).map(|at| (percent_of(at as f64 / parts as f64), ago(self.seconds * (parts - at) / parts))).collect()
    }

    fn last_point(&self) -> usize {
        self.series.first().map_or(0, |series| series.values.len()).max(2) - 1
    }

    fn reading_width(&self) -> String {
        percent_of(1.05 / self.last_point() as f64)
    }

    fn readings(&self) -> Vec<Reading> {
        let last = self.last_point();
        let reading = |at: usize| {
            let value = |series: &Series| {
                format!(" · {} {}", series.label, self.format(series.values.get(at).copied().flatten()))
            };
            let when = ago(self.seconds * (last - at) as u64 / last as u64);
            let [left, middle] = [at as f64 - 0.5, at as f64].map(|x| percent_of(x / last as f64));
            Reading { left, middle, text: self.series.iter().map(value).fold(when, |text, value| text + &value) }
        };
        (0..=last).map(reading).collect()
    }
}

impl Mark {
    fn left(&self) -> String {
        percent_of(self.at)
    }
}

#[derive(Template)]
#[template(path = "lines.html")]
struct Lines<'a> {
    series: &'a [Series],
    top: f64,
}

fn lines(series: &[Series]) -> Html {
    Html::of(&Lines { series, top: ceiling(series) })
}

/// A chart the size of a word.
pub(crate) fn sparkline(series: &[Series]) -> Html {
    super::Element::new("div", lines(series)).class("sparkline").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_a_gap_where_nothing_was_measured() {
        let series =
            [Series { label: "", tone: Tone::Info, values: vec![Some(0.0), Some(20.0), None, Some(35.0), Some(10.0)] }];
        assert_eq!(series[0].path(&ceiling(&series), false), "M0 1000L0 1000L250 500M750 125L750 125L1000 750");
    }
}
