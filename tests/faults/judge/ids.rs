//! No ID is issued twice, in whichever way, to whomever.

use std::collections::HashMap;

use super::{Verdict, require_some};
use crate::history::{Answer, Event, Record};

pub(super) fn check(history: &[Record]) -> Verdict {
    let mut issued = HashMap::new();
    for record in history {
        let Event::Ids { answer: Answer::Done(ids), .. } = &record.event else { continue };
        for id in ids {
            if let Some(earlier) = issued.insert(id, record) {
                return Err(format!("{id} is in {earlier:?} and in {record:?}"));
            }
        }
    }
    require_some(issued.len(), "IDs")
}

#[test]
fn one_repeat_fails_within_a_batch_or_between_two() {
    use super::samples::{fails, in_turn};

    let judge = |batches: [&[i64]; 2]| {
        check(&in_turn(batches.map(|ids| Event::Ids { way: "local IDs", answer: Answer::Done(ids.into()) })))
    };
    assert_eq!(judge([&[1, 2, 7], &[3, 4]]), Ok(()));
    fails(judge([&[1, 2, 7], &[3, 7]]), "7 is in");
    fails(judge([&[1, 2, 2], &[]]), "2 is in");
}
