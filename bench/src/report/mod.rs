//! What each row has measured, and the table and chart that are made of all rows.

mod chart;
mod goal;
mod results;
mod table;

use serde::{Deserialize, Serialize};

pub(crate) use self::goal::Goal;
pub(crate) use self::results::{Outcome, Results};
pub(crate) use self::table::progress;

/// How the name of a door ends when the store behind it is etcd.
pub(crate) const ON_ETCD: &str = " on etcd";

/// One operation at one size, as each side did it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    /// Of each entry's figure. Less is better, unless it ends in `/s`.
    unit: String,
    entries: Vec<Entry>,
    note: String,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    role: Role,
    #[serde(flatten)]
    sample: Sample,
}

/// Why a side is in a row.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// One of Floodwall's doors, which gets a line of the table.
    Ours(Goal),
    Peer,
    /// A peer that has a write on disk before it replies.
    SyncingPeer,
    /// A handler that does nothing, with calls of the same shape as the door that it is named after.
    Bare,
    /// Something that a goal names, such as Floodwall itself with less data.
    Yardstick,
}

/// What one turn gave.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) figure: f64,
    pub(crate) load: Option<Load>,
}

/// What a turn under load gives, beside its figure of CPU per call.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) calls_a_second: f64,
    pub(crate) p99_ms: f64,
    pub(crate) resident_mib: f64,
    /// The part of the figure that was spent behind the server called, as in etcd.
    pub(crate) cpu_behind: f64,
}

impl From<f64> for Sample {
    fn from(figure: f64) -> Self {
        Self { figure, load: None }
    }
}

impl Row {
    pub(crate) fn new(unit: &str) -> Self {
        Self { unit: unit.into(), entries: Vec::new(), note: String::new() }
    }

    pub(crate) fn with(mut self, name: &str, role: Role, sample: impl Into<Sample>) -> Self {
        self.entries.push(Entry { name: name.into(), role, sample: sample.into() });
        self
    }

    pub(crate) fn ours(self, name: &str, goal: Goal, figure: f64) -> Self {
        self.with(name, Role::Ours(goal), figure)
    }

    /// Adds a sentence to its footnote.
    pub(crate) fn note(self, note: impl std::fmt::Display) -> Self {
        Self { note: format!("{} {note}", self.note).trim().into(), ..self }
    }

    pub(crate) fn is_finite(&self) -> bool {
        self.entries.iter().all(|entry| entry.sample.figure.is_finite())
    }

    fn is_rate(&self) -> bool {
        self.unit.ends_with("/s")
    }

    fn doors(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| matches!(entry.role, Role::Ours(_)))
    }

    fn peers(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| matches!(entry.role, Role::Peer | Role::SyncingPeer))
    }

    fn best_peer(&self) -> Option<&Entry> {
        let sign = if self.is_rate() { -1.0 } else { 1.0 };
        self.peers().min_by(|a, b| (sign * a.sample.figure).total_cmp(&(sign * b.sample.figure)))
    }

    fn bare(&self, door: &Entry) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.role == Role::Bare && entry.name == door.name.trim_end_matches(ON_ETCD))
    }
}

pub(crate) fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Three digits or so, with commas between thousands.
pub(crate) fn number(figure: f64) -> String {
    match figure {
        _ if figure.fract() == 0.0 && figure < 100.0 => format!("{figure}"),
        ..0.01 => format!("{figure:.4}"),
        ..10.0 => format!("{figure:.2}"),
        ..100.0 => format!("{figure:.1}"),
        _ => {
            let step = 10_f64.powf(figure.log10().floor() - 2.0);
            let mut digits = format!("{:.0}", (figure / step).round() * step);
            (1..digits.len().saturating_sub(2)).rev().step_by(3).for_each(|at| digits.insert(at, ','));
            digits
        }
    }
}

#[cfg(test)]
mod tests {
    use super::number;

    #[test]
    fn numbers_keep_three_digits() {
        let figures = [0.0, 0.0042, 0.471, 2.0, 21.34, 391.4, 2714.0, 112_345.0, 8_612_345.0];
        assert_eq!(figures.map(number), ["0", "0.0042", "0.47", "2", "21.3", "391", "2,710", "112,000", "8,610,000"]);
    }
}
