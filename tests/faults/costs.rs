//! What each fault cost the callers, from the rounds in which it struck alone.

use std::collections::BTreeMap;
use std::fmt;

use crate::fault::Fault;
use crate::history::{Event, Record};

const KINDS_OF_WORK: [&str; 7] = ["served IDs", "local IDs", "reads", "edits", "registry", "stock", "permits"];

/// For each fault, a row for each round: how long it lasted, the recovery, and the pause in each kind of work.
#[derive(Default)]
pub(crate) struct Costs(BTreeMap<Fault, Vec<Vec<f64>>>);

/// The longest time within `round` that any one application went without being served in `work`.
fn longest_pause(history: &[Record], round: &Record, work: &str) -> f64 {
    let pause_of = |application: &&str| {
        let served = history.iter().filter(|it| it.actor == *application && it.event.work() == Some((work, true)));
        let within = served.map(|record| record.end).filter(|end| (round.start..round.end).contains(end));
        let times: Vec<_> = [round.start].into_iter().chain(within).chain([round.end]).collect();
        times.array_windows().map(|[earlier, later]| later - earlier).fold(0.0, f64::max)
    };
    crate::load::STEADY.iter().map(pause_of).fold(0.0, f64::max)
}

impl Costs {
    pub(crate) fn add(&mut self, history: &[Record]) {
        for round in history {
            if let Event::Round { faults, healed } = &round.event
                && let [fault] = faults[..]
            {
                let pauses = KINDS_OF_WORK.map(|work| longest_pause(history, round, work));
                self.0
                    .entry(fault)
                    .or_default()
                    .push([&[healed - round.start, round.end - healed], &pauses[..]].concat());
            }
        }
    }
}

/// A Markdown table of the worst of each figure, in seconds.
impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Fault | Rounds | Lasted | Recovery | {} |", KINDS_OF_WORK.join(" | "))?;
        writeln!(f, "|{}", "---|".repeat(4 + KINDS_OF_WORK.len()))?;
        for (fault, rounds) in &self.0 {
            write!(f, "| {fault:?} | {} |", rounds.len())?;
            for column in 0..rounds[0].len() {
                write!(f, " {:.1} |", rounds.iter().map(|round| round[column]).fold(0.0, f64::max))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[test]
fn a_pause_is_that_of_the_worst_served_application() {
    use crate::history::Answer;
    use crate::judge::samples::by;

    let passed = |actor, time| by(actor, time, Event::Limited(Answer::Done(true)));
    let mut history: Vec<_> = crate::load::STEADY.iter().flat_map(|it| [passed(*it, 2.0), passed(*it, 4.0)]).collect();
    let round = Record { end: 5.0, ..by("operator", 1.0, Event::Restore) };
    assert_eq!(longest_pause(&history, &round, "permits"), 2.0);
    history[0].event = Event::Limited(Answer::Done(false));
    assert_eq!(longest_pause(&history, &round, "permits"), 3.0);
}
