//! One checker for each promise. Each looks at the history alone, and fails one that holds nothing to judge.

mod changes;
mod fleet;
mod ids;
mod limits;
mod order;
mod outage;
mod sharing;
mod stock;
mod tokens;

use crate::history::{Event, Record};

/// Why a promise is broken, if it is.
type Verdict = Result<(), String>;
type Checker = fn(&[Record]) -> Verdict;

const PROMISES: [(&str, Checker); 9] = [
    ("No ID is issued twice", ids::check),
    ("An acknowledged change is never lost", changes::check),
    ("A client never goes back, and never sees half of a change", order::check),
    ("Our outage is not the user's outage", outage::check),
    ("Missed heartbeats cannot empty a fleet, and a deregistration is never held back", fleet::check),
    ("A limit holds", limits::check),
    ("Stock is never oversold", stock::check),
    ("Nothing is readable or writable without a token", tokens::check),
    ("No token or namespace can use up what all share", sharing::check),
];

pub(crate) fn broken_promises(history: &[Record]) -> Vec<String> {
    PROMISES.iter().filter_map(|(promise, check)| Some(format!("{promise}: {}", check(history).err()?))).collect()
}

fn require(holds: bool, why: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(why()) }
}

fn require_some(count: usize, of: &str) -> Verdict {
    require(count > 0, || format!("there are no {of} to judge by"))
}

/// Whether `later` must show `change`: it began after the change had ended, and no restore can have undone that.
fn must_show(restores: &[&Record], change: &Record, later: &Record) -> bool {
    let may_undo = |restore: &&Record| restore.start <= change.end && change.start <= restore.end.min(later.end);
    change.end < later.start && !restores.iter().any(may_undo)
}

fn restores(history: &[Record]) -> Vec<&Record> {
    history.iter().filter(|record| matches!(record.event, Event::Restore)).collect()
}

#[test]
fn an_empty_history_proves_no_promise() {
    assert_eq!(broken_promises(&[]).len(), PROMISES.len());
}

/// For the checkers' own tests.
pub(crate) mod samples {
    use super::{Event, Record, Verdict};

    pub(crate) fn by(actor: &'static str, time: f64, event: Event) -> Record {
        Record { actor, start: time, end: time, event }
    }

    /// One actor's events, a second apart.
    pub(super) fn in_turn(events: impl IntoIterator<Item = Event>) -> Vec<Record> {
        (0..).zip(events).map(|(time, event)| by("shop", f64::from(time), event)).collect()
    }

    /// `history`, with a restore that goes back from `end` to `start`.
    pub(super) fn restored(mut history: Vec<Record>, start: f64, end: f64) -> Vec<Record> {
        history.push(Record { end, ..by("operator", start, Event::Restore) });
        history
    }

    #[track_caller]
    pub(super) fn fails(verdict: Verdict, with: &str) {
        assert!(verdict.as_ref().is_err_and(|why| why.contains(with)), "{verdict:?}");
    }
}
