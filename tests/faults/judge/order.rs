//! A client never goes back to an older revision, not even after a restore, and never sees half of one change.

use std::collections::HashMap;

use super::{Verdict, require, require_some};
use crate::history::{Answer, Event, Record, View};

pub(super) fn check(history: &[Record]) -> Verdict {
    let (mut held, mut written, mut steps) = (HashMap::<_, &View>::new(), HashMap::new(), 0);
    for record in history {
        match &record.event {
            // A new process starts from a cache, which may lag the last one's memory.
            Event::Start(_) => _ = held.remove(record.actor),
            Event::View(view) => {
                let is_whole = view.planned[0] == view.planned[1] && view.twins[0] == view.twins[1];
                require(is_whole, || format!("half of a change shows in {record:?}"))?;
                let Some(before) = held.insert(record.actor, view) else { continue };
                let goes_on = before.revisions.iter().all(|(what, revision)| view.revisions[what] >= *revision);
                require(goes_on, || format!("it went back from {before:?} to {record:?}"))?;
                steps += usize::from(before.planned != view.planned || before.twins != view.twins);
            }
            Event::Edit { answer: Answer::Done(revision), .. } => _ = written.insert(record.actor, *revision),
            Event::Read(Answer::Done(version)) => {
                let own = written.get(record.actor).copied().unwrap_or(0);
                require(version.revision >= own, || format!("{record:?} is older than its own write at {own}"))?;
            }
            _ => {}
        }
    }
    require_some(steps, "changes of several documents")
}

#[cfg(test)]
mod tests {
    use super::super::samples::{fails, in_turn};
    use super::*;
    use crate::history::Version;

    fn view(revision: u64, planned: [bool; 2], twins: [u64; 2]) -> Event {
        Event::View(View { revisions: [("fleet", revision)].into(), planned, twins, ..View::default() })
    }

    fn after_two_views(events: impl IntoIterator<Item = Event>) -> Verdict {
        check(&in_turn([view(4, [false; 2], [1; 2]), view(5, [true; 2], [2; 2])].into_iter().chain(events)))
    }

    #[test]
    fn a_step_back_fails_within_one_process() {
        fails(after_two_views([view(4, [true; 2], [2; 2])]), "went back");
        assert_eq!(after_two_views([Event::Start(Answer::Done(())), view(4, [true; 2], [2; 2])]), Ok(()));
    }

    #[test]
    fn half_of_a_plan_or_of_an_applied_file_fails() {
        fails(after_two_views([view(6, [false, true], [2; 2])]), "half");
        fails(after_two_views([view(6, [true; 2], [3, 2])]), "half");
        fails(after_two_views([Event::Start(Answer::Done(())), view(6, [false, true], [2; 2])]), "half");
        fails(after_two_views([Event::Start(Answer::Done(())), view(6, [true; 2], [3, 2])]), "half");
    }

    #[test]
    fn a_read_from_before_ones_own_write_fails() {
        let version = |revision| Version { revision, mark: String::new() };
        let write = || Event::Edit { base: version(1), mark: String::new(), answer: Answer::Done(7) };
        assert_eq!(after_two_views([write(), Event::Read(Answer::Done(version(7)))]), Ok(()));
        fails(after_two_views([write(), Event::Read(Answer::Done(version(6)))]), "its own write");
    }
}
