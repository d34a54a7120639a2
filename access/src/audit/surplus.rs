//! Which entries go when the trail is full: the oldest of whoever has written the most.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use super::index::{Owner, Position, State};

/// One part in this many of the trail is for administrative entries, and for nothing else.
const ADMINISTRATIVE_ONE_IN: usize = 8;
/// A full part is trimmed by this much of its size. A round looks at the whole index, so it must be worth it.
const TRIMMED_ONE_IN: usize = 32;
/// A round chooses whose entries go this many times.
const STEPS: usize = 256;

impl State {
    /// The entries to delete from a trail that may have `most_bytes`, oldest first.
    pub(super) fn surplus(&self, most_bytes: usize) -> Vec<Position> {
        let administrative = most_bytes / ADMINISTRATIVE_ONE_IN;
        let mut owed = HashMap::<_, _, foldhash::fast::FixedState>::default();
        for (is_administrative, most) in [(false, most_bytes - administrative), (true, administrative)] {
            let bytes = self.bytes[usize::from(is_administrative)];
            if bytes > most {
                let owners = self.owners.iter().filter(|(owner, _)| owner.is_administrative == is_administrative);
                owed.extend(apportion(owners.collect(), bytes - most + most / TRIMMED_ONE_IN));
            }
        }
        let mut surplus = Vec::new();
        for (position, entry) in self.entries.iter().rev() {
            if owed.is_empty() {
                break;
            }
            let owner = Arc::as_ptr(&entry.owner);
            let Some(bytes) = owed.get_mut(&owner) else { continue };
            surplus.push(*position);
            *bytes = bytes.saturating_sub(entry.bytes as usize);
            if *bytes == 0 {
                owed.remove(&owner);
            }
        }
        surplus
    }
}

/// The owners, grouped by namespace or by actor.
struct Groups {
    of_owner: Vec<usize>,
    bytes: Vec<usize>,
}

impl Groups {
    fn new<K: Eq + Hash>(owners: impl Iterator<Item = (K, usize)>) -> Self {
        let (mut numbers, mut groups) = (HashMap::new(), Self { of_owner: Vec::new(), bytes: Vec::new() });
        for (key, bytes) in owners {
            let next = numbers.len();
            let group = *numbers.entry(key).or_insert(next);
            groups.bytes.resize(numbers.len(), 0);
            groups.bytes[group] += bytes;
            groups.of_owner.push(group);
        }
        groups
    }

    /// The bytes of the largest group, and the largest owner in it.
    fn largest(&self, held: &[usize]) -> Option<(usize, usize)> {
        let (group, bytes) = self.bytes.iter().enumerate().max_by_key(|(_, bytes)| **bytes)?;
        let members = (0..held.len()).filter(|owner| self.of_owner[*owner] == group);
        Some((*bytes, members.max_by_key(|owner| held[*owner])?))
    }
}

/// How many of `excess` bytes each owner gives up. They come from the largest actor of the largest namespace, unless
/// one actor has more than that namespace: spreading a flood over many namespaces must not hide it.
fn apportion(owners: Vec<(&Arc<Owner>, &usize)>, excess: usize) -> impl Iterator<Item = (*const Owner, usize)> {
    let mut held: Vec<_> = owners.iter().map(|(_, bytes)| **bytes).collect();
    let mut groups = [
        Groups::new(owners.iter().map(|(owner, bytes)| (&owner.namespace, **bytes))),
        Groups::new(owners.iter().map(|(owner, bytes)| (&owner.actor, **bytes))),
    ];
    for _ in 0..STEPS {
        let Some((_, owner)) = groups.iter().filter_map(|groups| groups.largest(&held)).max() else { break };
        let bytes = held[owner].min(excess.div_ceil(STEPS));
        held[owner] -= bytes;
        groups.iter_mut().for_each(|groups| groups.bytes[groups.of_owner[owner]] -= bytes);
    }
    let owed = owners.into_iter().zip(held).map(|((owner, before), after)| (Arc::as_ptr(owner), before - after));
    owed.filter(|(_, bytes)| *bytes > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST_BYTES: usize = 80_000;

    #[derive(Default)]
    struct Trail(State, u128);

    impl Trail {
        /// Writes entries of 100 bytes, and trims after each. No namespace stands for an administrative one.
        fn write(&mut self, count: usize, namespace: impl Fn(usize) -> Option<String>, actor: &str) {
            for n in 0..count {
                let (namespace, actor) = (namespace(n).map(|name| name.parse().unwrap()), actor.parse().unwrap());
                self.1 += 1;
                let owner = Owner { is_administrative: Option::is_none(&namespace), namespace, actor };
                self.0.add(Position(!self.1), owner, 100, "switch.put", "a");
                self.0.surplus(MOST_BYTES).into_iter().for_each(|position| self.0.remove(position));
                assert!(self.0.bytes[0] <= 70_000 && self.0.bytes[1] <= 10_000);
            }
        }

        fn of(&self, actor: &str) -> Vec<u128> {
            self.0.entries.iter().filter(|(_, it)| &*it.owner.actor == actor).map(|(at, _)| !at.0).collect()
        }
    }

    #[test]
    fn a_flood_pushes_out_only_its_own_oldest_entries() {
        let (mut trail, named) = (Trail::default(), |name: &'static str| move |_| Some(name.to_owned()));
        trail.write(20, |_| None, "admin");
        trail.write(200, named("prod"), "ops");
        trail.write(100, named("dev"), "colleague");
        trail.write(2000, named("dev"), "flood");
        let kept = trail.of("flood");
        assert!(kept.len() > 350 && kept.iter().copied().eq((0..=trail.1).rev().take(kept.len())));
        trail.write(2000, |n| Some(format!("spread-{}", n % 500)), "flood");
        trail.write(2000, |_| None, "backups");
        assert_eq!(["admin", "ops", "colleague"].map(|actor| trail.of(actor).len()), [20, 200, 100]);
    }

    #[test]
    fn many_tokens_of_one_namespace_count_together() {
        let mut trail = Trail::default();
        trail.write(300, |_| Some("prod".into()), "ops");
        (0..50).for_each(|n| trail.write(40, |_| Some("dev".into()), &format!("flood-{n}")));
        assert_eq!(trail.of("ops").len(), 300);
    }
}
