//! A greedy caller is held to its quota, and nobody else is refused for it.

use super::{Verdict, require, require_some};
use crate::history::{Answer, Event, Record};
use crate::load::{GREEDY_QUOTA, GREEDY_WRITE};

/// A server counts only the writes that it has seen, and a fault can hide a few from it.
const MOST_CONFIGS: usize = GREEDY_QUOTA / GREEDY_WRITE + 8;

pub(super) fn check(history: &[Record]) -> Verdict {
    let mut refusals = 0;
    for record in history {
        let is_refused_for_room = match &record.event {
            Event::GreedyWrite(answer) => {
                refusals += usize::from(*answer == Answer::Done(429));
                false
            }
            Event::Audit(audit) => {
                let stored = audit.greedy_configs;
                require(stored <= MOST_CONFIGS, || format!("{stored} configs pass the quota at {:.3}", record.start))?;
                false
            }
            Event::Change { answer, .. } => *answer == Answer::Done(429),
            Event::Edit { answer: Answer::Refused(why), .. }
            | Event::Register { answer: Answer::Refused(why), .. }
            | Event::Take { answer: Answer::Refused(why), .. } => why.contains("quota"),
            _ => false,
        };
        require(!is_refused_for_room, || format!("another caller is shut out: {record:?}"))?;
    }
    require_some(refusals, "refusals of the greedy caller")
}

#[test]
fn passing_the_quota_fails_and_so_does_a_refusal_of_another_caller() {
    use super::samples::{fails, in_turn};
    use crate::history::Audit;

    let judge = |event| check(&in_turn([Event::GreedyWrite(Answer::Done(429)), event]));
    let audit = |greedy_configs| Event::Audit(Audit { greedy_configs, ..Audit::default() });
    assert_eq!(judge(audit(MOST_CONFIGS)), Ok(()));
    fails(judge(audit(MOST_CONFIGS + 1)), "pass the quota");
    fails(judge(Event::Change { path: "/apply", turn: 1, answer: Answer::Done(429) }), "shut out");
    fails(judge(Event::Register { id: String::new(), answer: Answer::Refused("quota".into()) }), "shut out");
}
