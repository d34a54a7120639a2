//! What a restore must not take back: generators, and how far each machine ID is reserved.

use std::collections::BTreeMap;

use bytes::Bytes;
use floodwall_store::{Key, Op};
use serde::Deserialize;

use super::records::Place;
use crate::time::Millis;

/// What reservations and the block have in common.
#[derive(Deserialize)]
struct Reach {
    until: Millis,
}

fn until(value: &Bytes) -> Option<Millis> {
    serde_json::from_slice(value).ok().map(|reach: Reach| reach.until)
}

/// Whether a restore has paused IDs and no server has reserved any since. Such a store, a standby for example, knows
/// no more than the backup that it was filled from.
pub fn is_unused_since_a_pause(values: &BTreeMap<Key, Bytes>) -> bool {
    let mut reaches = values.iter().filter(|(key, _)| Place::of(key).is_some()).filter_map(|(_, value)| until(value));
    values.get(&Place::Block.key()).and_then(until).is_some_and(|paused| reaches.all(|reserved| reserved <= paused))
}

/// The writes that keep all that the `replaced` store knows of IDs, after its `backup` is restored. If that was the
/// store's last state, no claim then needs to be blocked.
pub fn keep_through_restore(backup: &BTreeMap<Key, Bytes>, replaced: &BTreeMap<Key, Bytes>) -> Vec<Op> {
    // The replaced store may be the older of the two.
    let kept = replaced.iter().filter(|(key, value)| {
        Place::of(key).is_some() && backup.get(key).is_none_or(|old| old != *value && until(old) <= until(value))
    });
    kept.map(|(key, value)| Op::Put { key: key.clone(), value: value.clone(), lease: None }).collect()
}
