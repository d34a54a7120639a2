//! Over any stretch of time, no more calls pass than the limit allows, to within one more burst, the permits that
//! clients have prefetched, and the shares of those cut off for over 15 s.

use super::{Verdict, require, require_some};
use crate::history::{Answer, Event, Record};
use crate::load::{BURST, MOST_PREFETCHED, RATE};

const SHARES_KEPT_FOR: f64 = 15.0;
/// The bucket's own burst, and what the promise adds.
const LEEWAY: u64 = 2 * BURST + MOST_PREFETCHED;

pub(super) fn check(history: &[Record]) -> Verdict {
    // Anyone may have been cut off for all of a round. Past 15 s of it, their shares come on top of the limit.
    let rounds = history.iter().filter(|record| matches!(record.event, Event::Round { .. }));
    let overtime: Vec<_> = rounds.map(|round| (round.start + SHARES_KEPT_FOR, round.end)).collect();
    let allowed_by = |time: f64| {
        RATE as f64 * (time + overtime.iter().map(|(from, to)| (time.min(*to) - from).max(0.0)).sum::<f64>())
    };
    let passes: Vec<_> = history.iter().filter(|it| matches!(it.event, Event::Limited(Answer::Done(true)))).collect();
    // A call passed at some time between its start and its end, so only those wholly within a stretch count.
    for (index, first) in passes.iter().enumerate() {
        let before = allowed_by(first.start);
        for (count, last) in (1_u32..).zip(passes[index..].iter().filter(|pass| pass.start >= first.start)) {
            let most = allowed_by(last.end) - before + LEEWAY as f64;
            require(f64::from(count) <= most, || {
                format!("{count} calls passed from {:.3} to {:.3}, where {most:.0} may", first.start, last.end)
            })?;
        }
    }
    require_some(passes.len(), "permits")
}

#[cfg(test)]
mod tests {
    use super::super::samples::{by, fails};
    use super::*;

    /// Calls that pass at `times` the limit, for the first `seconds`.
    fn passing(times: f64, seconds: f64) -> Vec<Record> {
        let moments = (0..).map(|call| f64::from(call) / (times * RATE as f64)).take_while(|time| *time < seconds);
        moments.map(|time| by("shop", time, Event::Limited(Answer::Done(true)))).collect()
    }

    #[test]
    fn a_spike_fails_and_so_does_a_small_lasting_excess() {
        assert_eq!(check(&passing(1.0, 30.0)), Ok(()));
        fails(check(&passing(10.0, 0.2)), "calls passed");
        fails(check(&passing(1.1, 30.0)), "calls passed");
    }

    #[test]
    fn only_a_round_of_over_fifteen_seconds_excuses_an_excess() {
        let with_round_from = |start| {
            let round = Record { end: 10.0, ..by("operator", start, Event::Round { faults: Vec::new(), healed: 9.0 }) };
            check(&[passing(1.9, 10.0), vec![round]].concat())
        };
        assert_eq!(with_round_from(-15.0), Ok(()));
        fails(with_round_from(-5.0), "calls passed");
    }
}
