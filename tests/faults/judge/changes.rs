//! An acknowledged change is never lost, and two edits of one version never both succeed.
//!
//! Each edit names the version that it replaces, so the versions make a tree. An edit with no answer counts as having
//! happened once anyone has seen its mark. An audit's version must descend from every edit acknowledged before it.

use std::collections::{HashMap, HashSet};

use super::{Verdict, must_show, require, require_some, restores};
use crate::history::{Answer, Audit, Event, Record, Version};
use crate::load::FIRST_MARK;

struct Edit<'a> {
    record: &'a Record,
    base: &'a Version,
    answer: &'a Answer<u64>,
}

pub(super) fn check(history: &[Record]) -> Verdict {
    let (mut edits, mut happened, mut audits) = (HashMap::new(), HashSet::new(), Vec::new());
    for record in history {
        match &record.event {
            Event::Edit { base, mark, answer } => {
                edits.insert(mark.as_str(), Edit { record, base, answer });
                happened.extend(answer.done().map(|_| mark.as_str()));
            }
            Event::Read(Answer::Done(version)) => _ = happened.insert(&version.mark),
            Event::Audit(audit) => {
                happened.insert(&audit.contested);
                audits.push((record, audit.contested.as_str()));
            }
            _ => {}
        }
    }
    happened.remove(FIRST_MARK);

    let mut successors = HashMap::new();
    for mark in happened {
        let Edit { record, base, answer } = edits.get(mark).ok_or_else(|| format!("nobody wrote {mark:?}"))?;
        require(!matches!(answer, Answer::Refused(_)), || format!("this was refused, and yet written: {record:?}"))?;
        if let Some(rival) = successors.insert(base.revision, record) {
            return Err(format!("both edits of one version happened: {rival:?} and {record:?}"));
        }
    }

    let restores = restores(history);
    for (audit, mark) in &audits {
        let parent = |mark: &&str| edits.get(mark).map(|edit| edit.base.mark.as_str());
        let ancestors: HashSet<_> = std::iter::successors(Some(*mark), parent).take(edits.len() + 1).collect();
        for (mark, Edit { record, answer, .. }) in &edits {
            let is_due = answer.done().is_some() && must_show(&restores, record, audit);
            require(!is_due || ancestors.contains(mark), || format!("{record:?} is lost at {:.3}", audit.start))?;
        }
    }
    check_twins(history, &restores)?;
    require_some(successors.len().min(audits.len()), "audited edits")
}

/// These are written without a condition, so one with no answer may land on top of a later one.
fn check_twins(history: &[Record], restores: &[&Record]) -> Verdict {
    let acknowledged = || {
        history.iter().filter_map(|record| match record.event {
            Event::Change { path: "/apply", turn, answer: Answer::Done(200) } => Some((turn, record)),
            _ => None,
        })
    };
    for audit in history {
        let Event::Audit(Audit { twin, .. }) = audit.event else { continue };
        let is_certain = twin == 0 || acknowledged().any(|(turn, _)| turn == twin);
        let lost =
            acknowledged().find(|(turn, record)| is_certain && *turn > twin && must_show(restores, record, audit));
        require(lost.is_none(), || format!("{lost:?} is lost at {:.3}", audit.start))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::samples::{fails, in_turn, restored};
    use super::*;

    fn edit((revision, base): (u64, &str), mark: &str, answer: Answer<u64>) -> Event {
        Event::Edit { base: Version { revision, mark: base.into() }, mark: mark.into(), answer }
    }

    fn audit(mark: &str) -> Event {
        Event::Audit(Audit { contested: mark.into(), ..Audit::default() })
    }

    /// `a` is acknowledged, `b` replaces it and gets `answer`, and an audit finds `found`.
    fn two_edits(answer: Answer<u64>, found: &str) -> Vec<Record> {
        in_turn([edit((1, FIRST_MARK), "a", Answer::Done(2)), edit((2, "a"), "b", answer), audit(found)])
    }

    #[test]
    fn an_edit_with_no_answer_may_or_may_not_have_happened() {
        for found in ["a", "b"] {
            assert_eq!(check(&two_edits(Answer::Unknown(String::new()), found)), Ok(()));
        }
    }

    #[test]
    fn a_lost_edit_fails_unless_it_came_after_the_backup() {
        let history = two_edits(Answer::Done(3), "a");
        fails(check(&history), "is lost");
        assert_eq!(check(&restored(history.clone(), 0.5, 1.5)), Ok(()));
        fails(check(&restored(history, 1.2, 1.5)), "is lost");
    }

    #[test]
    fn a_lost_apply_fails_unless_one_with_no_answer_has_overtaken_it() {
        let apply = |turn, status| Event::Change { path: "/apply", turn, answer: Answer::Done(status) };
        let history =
            |first| in_turn([apply(1, first), apply(2, 200), Event::Audit(Audit { twin: 1, ..Audit::default() })]);
        fails(check_twins(&history(200), &[]), "is lost");
        assert_eq!(check_twins(&history(503), &[]), Ok(()));
    }

    #[test]
    fn a_refused_edit_that_shows_fails_and_so_does_one_that_nobody_made() {
        fails(check(&two_edits(Answer::Refused(String::new()), "b")), "refused, and yet written");
        fails(check(&two_edits(Answer::Done(3), "c")), "nobody wrote");
    }

    #[test]
    fn two_winners_fail_even_if_one_got_no_answer() {
        for answer in [Answer::Done(3), Answer::Unknown(String::new())] {
            let rivals = [edit((1, FIRST_MARK), "a", Answer::Done(2)), edit((1, FIRST_MARK), "b", answer), audit("b")];
            fails(check(&in_turn(rivals)), "both edits");
        }
    }
}
