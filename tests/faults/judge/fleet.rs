//! Missed heartbeats cannot empty a fleet, and a deregistration is never held back. No round lasts the 15 minutes
//! after which a hold may end.

use std::collections::HashMap;

use super::{Verdict, must_show, require, require_some, restores};
use crate::history::{Answer, Event, Record};

pub(super) fn check(history: &[Record]) -> Verdict {
    let (mut left, mut audits, restores) = (HashMap::new(), 0, restores(history));
    for record in history {
        match &record.event {
            Event::View(view) => require(view.fleet > 0, || format!("the fleet is empty in {record:?}"))?,
            Event::Deregister { id, answer: Answer::Done(()) } => _ = left.insert(id, record),
            Event::Audit(audit) => {
                audits += 1;
                let mut listed = audit.visitors.iter().filter_map(|id| left.get(id));
                if let Some(leaving) = listed.find(|leaving| must_show(&restores, leaving, record)) {
                    return Err(format!("it is still listed at {:.3}, after {leaving:?}", record.start));
                }
            }
            _ => {}
        }
    }
    require_some(left.len().min(audits), "audited deregistrations")
}

#[cfg(test)]
mod tests {
    use super::super::samples::{fails, in_turn, restored};
    use super::*;
    use crate::history::{Audit, View};

    /// `a` deregisters, `b` tries to, and then `listed` and `fleet` instances of the fleet are found.
    fn history(listed: &str, fleet: usize) -> Vec<Record> {
        in_turn([
            Event::Deregister { id: "a".into(), answer: Answer::Done(()) },
            Event::Deregister { id: "b".into(), answer: Answer::Unknown(String::new()) },
            Event::Audit(Audit { visitors: vec![listed.into()], ..Audit::default() }),
            Event::View(View { fleet, ..View::default() }),
        ])
    }

    #[test]
    fn an_emptied_fleet_fails() {
        assert_eq!(check(&history("b", 1)), Ok(()));
        fails(check(&history("b", 0)), "empty");
    }

    #[test]
    fn an_instance_that_outlives_its_deregistration_fails_unless_it_was_restored() {
        fails(check(&history("a", 1)), "still listed");
        assert_eq!(check(&restored(history("a", 1), -1.0, 1.5)), Ok(()));
    }
}
