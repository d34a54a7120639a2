//! Authority rules.

use std::collections::BTreeSet;

use super::Siblings;
use super::draft::{Draft, Omission};
use crate::sentinel::file::Entry;

pub fn java(siblings: &Siblings) -> Vec<Result<Draft, Omission>> {
    let mut taken = false;
    let convert = |entry: &&Entry| {
        let listed = entry.name("limitApp")?.ok_or_else(|| Omission::invalid("`limitApp` lists no caller"))?;
        if std::mem::replace(&mut taken, true) {
            return Err(Omission::no_effect("Sentinel keeps only the first authority rule of a resource"));
        }
        access(entry, &listed)
    };
    siblings.iter().map(convert).collect()
}

fn access(entry: &Entry, listed: &str) -> Result<Draft, Omission> {
    let names = listed.split(',').filter(|name| !name.trim().is_empty());
    let (callers, padded): (BTreeSet<_>, BTreeSet<_>) = names.partition(|name| name.trim() == *name);
    let callers = Vec::from_iter(callers);
    let draft = match entry.choice("strategy", 1, 0)? {
        0 => Draft::new("access").with("allow", callers).with("allow_anonymous", true),
        _ => Draft::new("access").with("deny", callers),
    };
    let unmatched = format!(
        "not listed: {:?}. Sentinel does not trim spaces, so no caller matches there either; remove them if one should",
        Vec::from_iter(&padded)
    );
    Ok(draft.note_if(!padded.is_empty(), unmatched))
}
