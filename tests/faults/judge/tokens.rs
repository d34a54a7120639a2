//! A call without a valid token is turned away, and learns nothing: not even that a thing is missing.

use super::{Verdict, require_some};
use crate::history::{Answer, Event, Record};

pub(super) fn check(history: &[Record]) -> Verdict {
    let mut refusals = 0;
    for record in history {
        match &record.event {
            Event::Trespass { answer: Answer::Done(401), .. } => refusals += 1,
            Event::Trespass { answer: Answer::Done(429 | 503) | Answer::Unknown(_), .. } => {}
            Event::Trespass { .. } => return Err(format!("it got past the token check: {record:?}")),
            _ => {}
        }
    }
    require_some(refusals, "refusals")
}

#[test]
fn any_answer_from_behind_the_token_check_fails() {
    use super::samples::{fails, in_turn};

    let trespass = |status| Event::Trespass { call: String::new(), answer: Answer::Done(status) };
    let judge = |status| check(&in_turn([trespass(401), trespass(status)]));
    assert_eq!(judge(503), Ok(()));
    fails(judge(200), "got past");
    fails(judge(404), "got past");
}
