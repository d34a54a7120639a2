//! All rows as one Markdown table, with a line for each door.

use super::{Entry, Load, Outcome, Role, Row, number};

const COLUMNS: [&str; 10] =
    ["Operation", "Door", "Figure", "Calls/s", "p99, ms", "MiB", "To bare", "Beside", "Goal", "Is"];

pub(super) fn render(outcomes: &[Outcome]) -> String {
    let (mut lines, mut notes) = (vec![line(&COLUMNS), line(&COLUMNS.map(|_| "---"))], Vec::new());
    for group in outcomes.chunk_by(|a, b| a.group == b.group) {
        lines.push(line(&[&format!("**{}**", group[0].group.heading())]));
        for Outcome { title, row, .. } in group {
            let note = row.as_ref().map_or_else(|why| why, |row| &row.note).replace('\n', " ");
            let mut title = title.clone();
            if !note.is_empty() {
                let place = notes.iter().position(|earlier| *earlier == note).unwrap_or(notes.len());
                notes.extend((place == notes.len()).then_some(note));
                title += &format!("<sup>{}</sup>", place + 1);
            }
            let Ok(row) = row else {
                lines.push(line(&[&title, "", "**failed**"]));
                continue;
            };
            let mut once = [title, beside(row)];
            for door in row.doors() {
                let [title, beside] = std::mem::take(&mut once);
                let ([figure, rate, p99, memory, bare], [goal, is]) = (figures(row, door), verdict(row, door));
                lines.push(line(&[&title, &door.name, &figure, &rate, &p99, &memory, &bare, &beside, &goal, &is]));
            }
        }
    }
    let rows = outcomes.iter().filter_map(|outcome| outcome.row.as_ref().ok());
    let verdicts: Vec<_> = rows.flat_map(|row| row.doors().filter_map(|door| row.verdict(door))).collect();
    let met = verdicts.iter().filter(|verdict| verdict.is_met()).count();
    let failed = outcomes.iter().filter(|outcome| outcome.row.is_err()).count();
    lines.push(format!("\n{met} of {} goals are met, and {failed} rows could not be measured.\n", verdicts.len()));
    lines.extend(notes.iter().zip(1..).map(|(note, place)| format!("{place}. {note}")));
    lines.join("\n").trim_end().into()
}

/// A row's main figures, for while the run goes on.
pub(crate) fn progress(row: &Row) -> String {
    let doors = row.doors().map(|door| {
        let ([figure, .., bare], [goal, is]) = (figures(row, door), verdict(row, door));
        format!("{:<22} {figure:<28} {bare:<6} {goal:<32} {is}", door.name)
    });
    let lines = doors.chain([beside(row), row.note.clone()]).filter(|line| !line.is_empty());
    lines.map(|line| format!("\n    {}", line.trim_end())).collect()
}

fn line(cells: &[&str]) -> String {
    let padded = (0..COLUMNS.len()).map(|column| cells.get(column).copied().unwrap_or_default());
    format!("| {} |", padded.collect::<Vec<_>>().join(" | "))
}

/// The figure, rate, p99 and memory, each with its ratio to the best peer, and the ratio to the bare handler.
fn figures(row: &Row, door: &Entry) -> [String; 5] {
    let (figure, load) = (door.sample.figure, door.sample.load);
    let ratio =
        |ours: f64, best: Option<f64>| best.map(|best| format!(" ({})", number(ours / best))).unwrap_or_default();
    let under_load = |of: fn(Load) -> f64, better: fn(f64, f64) -> f64| {
        let best = row.peers().filter_map(|peer| peer.sample.load.map(of)).reduce(better);
        load.map(of).map(|ours| number(ours) + &ratio(ours, best)).unwrap_or_default()
    };
    let shares = match load {
        Some(Load { cpu_behind, .. }) if cpu_behind > 0.0 => {
            format!("{} + {}", number(figure - cpu_behind), number(cpu_behind))
        }
        _ => number(figure),
    };
    [
        format!("{shares} {}{}", row.unit, ratio(figure, row.best_peer().map(|peer| peer.sample.figure))),
        under_load(|load| load.calls_a_second, f64::max),
        under_load(|load| load.p99_ms, f64::min),
        under_load(|load| load.resident_mib, f64::min),
        row.bare(door).map(|bare| number(figure / bare.sample.figure)).unwrap_or_default(),
    ]
}

fn beside(row: &Row) -> String {
    let others = row.entries.iter().filter(|entry| !matches!(entry.role, Role::Ours(_) | Role::Bare));
    others.map(|other| format!("{} {}", other.name, number(other.sample.figure))).collect::<Vec<_>>().join("; ")
}

fn verdict(row: &Row, door: &Entry) -> [String; 2] {
    let cells = row.verdict(door).map(|verdict| {
        let is = format!("{}, {}", number(verdict.reached), if verdict.is_met() { "met" } else { "**short**" });
        [verdict.goal, is]
    });
    cells.unwrap_or_default()
}
