//! Whatever is down, applications keep their instances, switches and rules, and can restart with them.

use super::{Verdict, require, require_some};
use crate::history::{Answer, Event, Record};

pub(super) fn check(history: &[Record]) -> Verdict {
    let mut starts = 0;
    for record in history {
        match &record.event {
            Event::Start(Answer::Done(())) => starts += 1,
            Event::Start(_) => return Err(format!("an application with a cache could not start: {record:?}")),
            Event::View(view) => {
                require(view.has_switch && view.has_rule && view.fleet > 0, || {
                    format!("state is missing: {record:?}")
                })?;
            }
            _ => {}
        }
    }
    require_some(starts, "restarts")
}

#[test]
fn a_failed_start_fails_and_so_does_any_missing_state() {
    use super::samples::{fails, in_turn};
    use crate::history::View;

    let whole = || View { has_switch: true, has_rule: true, fleet: 1, ..View::default() };
    let judge = |start, view| check(&in_turn([Event::Start(start), Event::View(view)]));
    assert_eq!(judge(Answer::Done(()), whole()), Ok(()));
    fails(judge(Answer::Unknown(String::new()), whole()), "could not start");
    for view in
        [View { has_switch: false, ..whole() }, View { has_rule: false, ..whole() }, View { fleet: 0, ..whole() }]
    {
        fails(judge(Answer::Done(()), view), "missing");
    }
}
