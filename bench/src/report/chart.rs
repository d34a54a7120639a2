//! A line for each row that has a goal, with a mark for each door at its cost over what the goal allows.

use anyhow::Result;
use askama::Template;

use super::{ON_ETCD, Outcome};

const LEFT: f64 = 370.0;
const WIDTH: f64 = 500.0;
const TOP: usize = 100;
const LINE: usize = 17;
/// The axis, in powers of two. Marks beyond it sit at its ends.
const SPAN: (i32, i32) = (-5, 3);

#[derive(Template)]
#[template(path = "chart.svg")]
struct Chart {
    height: usize,
    goal: f64,
    ticks: Vec<(f64, String)>,
    lines: Vec<Line>,
}

struct Line {
    y: usize,
    label: String,
    /// Empty for a group's heading.
    marks: Vec<Mark>,
}

struct Mark {
    x: f64,
    shape: &'static str,
    is_met: bool,
    is_on_etcd: bool,
    tip: String,
}

fn x_of(power: f64) -> f64 {
    let (low, high) = (f64::from(SPAN.0), f64::from(SPAN.1));
    (LEFT + WIDTH * (power.max(low).min(high) - low) / (high - low)).round()
}

fn marks(outcome: &Outcome) -> Vec<Mark> {
    let Ok(row) = &outcome.row else { return Vec::new() };
    let marks = row.doors().filter_map(|door| {
        let verdict = row.verdict(door)?;
        Some(Mark {
            x: x_of(verdict.excess.log2()),
            shape: ["REST", "gRPC"].into_iter().find(|shape| door.name.starts_with(shape)).unwrap_or("other"),
            is_met: verdict.is_met(),
            is_on_etcd: door.name.ends_with(ON_ETCD),
            tip: format!("{}: {:.2}, for a goal of {}", door.name, verdict.reached, verdict.goal),
        })
    });
    marks.collect()
}

pub(super) fn render(outcomes: &[Outcome]) -> Result<String> {
    let mut labelled = Vec::new();
    for group in outcomes.chunk_by(|a, b| a.group == b.group) {
        let rows = group.iter().map(|outcome| (outcome.title.clone(), marks(outcome)));
        let judged: Vec<_> = rows.filter(|(_, marks)| !marks.is_empty()).collect();
        labelled.extend((!judged.is_empty()).then(|| (group[0].group.heading(), Vec::new())));
        labelled.extend(judged);
    }
    let lines = labelled.into_iter().enumerate().map(|(n, (label, marks))| Line { y: TOP + n * LINE, label, marks });
    let tick = |power: i32| {
        let label = match power {
            ..0 => format!("1/{}", 1 << -power),
            0 => "goal".into(),
            1.. => format!("{}×", 1 << power),
        };
        let beyond = if power == SPAN.0 {
            "≤ "
        } else if power == SPAN.1 {
            "≥ "
        } else {
            ""
        };
        (x_of(power.into()), format!("{beyond}{label}"))
    };
    let (lines, ticks): (Vec<_>, _) = (lines.collect(), (SPAN.0..=SPAN.1).map(tick).collect());
    Ok(Chart { height: TOP + (lines.len() + 1) * LINE, goal: x_of(0.0), ticks, lines }.render()? + "\n")
}
