//! What a restore must not take back: revocations, rotations and the audit trail.

use std::collections::BTreeMap;

use bytes::Bytes;
use floodwall_store::{Key, Op};

use crate::AuditEntry;
use crate::credentials::TOKENS;

type Values = BTreeMap<Key, Bytes>;

/// The writes that keep the tokens and the trail of the `replaced` store, after those of its `backup` are restored.
pub fn keep_through_restore(backup: &Values, replaced: &Values) -> Vec<Op> {
    let put = |(key, value): (&Key, &Bytes)| Op::Put { key: key.clone(), value: value.clone(), lease: None };
    let is_token = |key: &Key| key.below::<1>(TOKENS).is_some();
    let mut ops: Vec<_> = trail(replaced).rev().filter(|(key, _)| !backup.contains_key(key)).map(put).collect();
    // The replaced store may itself be an old copy. Keys of the trail count down.
    let known_until = last_token_event(replaced).or(trail(replaced).next_back().map(|(key, _)| key));
    if last_token_event(backup).is_none_or(|event| known_until.is_some_and(|known| known <= event)) {
        let revoked = backup.keys().filter(|key| is_token(key) && !replaced.contains_key(key));
        ops.extend(revoked.cloned().map(Op::Delete));
        ops.extend(replaced.iter().filter(|(key, _)| is_token(key)).map(put));
    }
    ops
}

/// Newest first.
fn trail(values: &Values) -> impl DoubleEndedIterator<Item = (&Key, &Bytes)> {
    values.iter().filter(|(key, _)| key.root() == "audit")
}

fn last_token_event(values: &Values) -> Option<&Key> {
    let is_of_token = |entry: AuditEntry| entry.act.action.starts_with("token.");
    trail(values).find(|(_, value)| serde_json::from_slice(value).is_ok_and(is_of_token)).map(|(key, _)| key)
}
