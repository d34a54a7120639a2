//! One rule's saved counts, as a log of changes. It does no I/O, and is told the time in Unix milliseconds.
//!
//! Each save appends a segment to the newest generation. Once that is mostly out of date, a new one is started,
//! the counts still in use are copied into it over the next saves, and the older ones are deleted. A key's count is
//! that of the newest generation that has it, so the log is right after every single write.

mod segment;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use floodwall_guard::fleet::Changes;
use floodwall_guard::rate::Usage;

use self::segment::Segment;

/// The generation of a store's JSON pages, each a list of [`Usage`]. It is read, and never added to.
pub(super) const PAGES: u64 = 0;
/// About the most that a segment holds, and that one save copies from older generations.
const SEGMENT_BYTES: usize = 256 << 10;
/// A generation may be twice the size of its counts, and this much more.
const SLACK_BYTES: usize = 8 << 10;
/// The same, for the counts that are in use. It is large because a key that is dropped must be spelled out again.
const LAPSED_SLACK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentId {
    pub(super) generation: u64,
    pub(super) number: u64,
}

/// The writes of one save. They must be made in order, puts first, and may stop anywhere.
#[derive(Default)]
pub(super) struct Save {
    pub(super) puts: Vec<(SegmentId, Vec<u8>)>,
    pub(super) deletes: Vec<SegmentId>,
}

#[derive(Default)]
pub(super) struct Log(BTreeMap<u64, Generation>);

#[derive(Default)]
struct Generation {
    /// The stored size of each segment, by number.
    sizes: BTreeMap<u64, usize>,
    bytes: usize,
    /// How many segments have been applied. None is after a missing or damaged one.
    applied: u64,
    counts: Vec<Usage>,
    positions: HashMap<Option<String>, usize>,
    /// The positions that have changed since [`Log::take_unread`].
    unread: BTreeSet<usize>,
    /// No count before this position needs copying into a newer generation.
    copied: usize,
    /// The size at which to look again at how much of it is out of date.
    review_at: usize,
}

impl Generation {
    fn get(&self, key: &Option<String>) -> Option<(usize, &Usage)> {
        self.positions.get(key).map(|position| (*position, &self.counts[*position]))
    }

    fn apply(&mut self, id: SegmentId, value: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        let Self { counts, positions, unread, .. } = self;
        if id.generation == PAGES {
            for usage in serde_json::from_slice::<Vec<Usage>>(value)? {
                let position = *positions.entry(usage.key.clone()).or_insert(counts.len());
                counts.resize_with(positions.len(), Usage::default);
                counts[position] = usage;
                unread.insert(position);
            }
        } else if id.number == self.applied {
            segment::replay(value, counts, |position, usage| {
                if position >= positions.len() {
                    positions.insert(usage.key.clone(), position);
                }
                unread.insert(position);
            })
            .map_err(|cause| cause.to_string())?;
            self.applied += 1;
        }
        Ok(())
    }

    fn is_whole(&self) -> bool {
        self.sizes.len() as u64 == self.applied
            && self.sizes.keys().next_back().is_some_and(|last| last + 1 == self.applied)
    }

    /// It takes a pass over all counts, so it is worked out only each time that the generation has grown by a part.
    fn is_mostly_out_of_date(&mut self, now: u64) -> bool {
        if self.bytes < self.review_at.max(SLACK_BYTES) {
            return false;
        }
        let (mut in_use, mut lapsed) = (Segment::new(now), Segment::new(now));
        for usage in &self.counts {
            if usage.is_in_use(now) { &mut in_use } else { &mut lapsed }.push(usage, None);
        }
        let (in_use, all) = (in_use.bytes.len(), in_use.bytes.len() + lapsed.bytes.len());
        self.review_at = self.bytes + all / 4;
        self.bytes > (2 * all + SLACK_BYTES).min(2 * in_use + LAPSED_SLACK_BYTES)
    }
}

impl Log {
    /// Takes in a segment that takes `size` bytes of the store.
    pub(super) fn put(&mut self, id: SegmentId, value: &[u8], size: usize) {
        let generation = self.0.entry(id.generation).or_default();
        generation.bytes += size;
        generation.bytes -= generation.sizes.insert(id.number, size).unwrap_or_default();
        if let Err(cause) = generation.apply(id, value) {
            tracing::error!(%cause, ?id, "ignoring damaged saved counts");
        }
    }

    pub(super) fn delete(&mut self, id: SegmentId) {
        let Some(generation) = self.0.get_mut(&id.generation) else { return };
        generation.bytes -= generation.sizes.remove(&id.number).unwrap_or_default();
        if generation.sizes.is_empty() {
            self.0.remove(&id.generation);
        }
    }

    /// What it takes of the store.
    pub(super) fn bytes(&self) -> usize {
        self.0.values().map(|generation| generation.bytes).sum()
    }

    /// What `save` frees. A step of a compaction frees what the whole will, or a log at its quota could never shrink.
    pub(super) fn bytes_freed_by(&self, save: &Save) -> usize {
        let Some((SegmentId { generation, .. }, _)) = save.puts.first() else { return 0 };
        let older: usize = self.0.range(..generation).map(|(_, older)| older.bytes).sum();
        let copied = self.0.get(generation).filter(|_| save.deletes.is_empty()).map_or(0, |newest| newest.bytes);
        older.saturating_sub(copied)
    }

    /// The counts that are in use.
    pub(super) fn usage(&self, now: u64) -> Vec<Usage> {
        self.in_use(now).cloned().collect()
    }

    /// The counts that have changed since the last call, the newest last.
    pub(super) fn take_unread(&mut self) -> Vec<Usage> {
        let mut changed = Vec::new();
        for Generation { counts, unread, .. } in self.0.values_mut() {
            changed.extend(std::mem::take(unread).into_iter().map(|position| counts[position].clone()));
        }
        changed
    }

    /// The writes that remove it.
    pub(super) fn plan_removal(&self) -> Save {
        Save { puts: Vec::new(), deletes: self.segments_before(u64::MAX) }
    }

    /// The writes that save `changes`, and take the next step of any compaction.
    pub(super) fn plan(&mut self, Changes { mut usage, is_complete }: Changes, now: u64) -> Save {
        if is_complete {
            let listed: HashSet<_> = usage.iter().map(|usage| &usage.key).collect();
            let unlisted = self.in_use(now).filter(|stored| !listed.contains(&stored.key));
            let freed: Vec<_> = unlisted.map(|stored| Usage { key: stored.key.clone(), ..Usage::default() }).collect();
            usage.extend(freed);
            // The last save may have been refused for a quota. A log that cannot grow must still be looked at.
            self.0.values_mut().for_each(|generation| generation.review_at = 0);
        }
        let unused = Usage::default();
        usage.retain(|usage| !usage.is_same_as(self.newest(&usage.key).map_or(&unused, |(_, stored)| stored), now));

        let target = self.target(now);
        let is_all_copied = self.copy_into(target, &mut usage, now);
        let (generation, mut segments) = (self.0.get(&target), Vec::<Segment>::new());
        for usage in &usage {
            if segments.last().is_none_or(|last| last.bytes.len() >= SEGMENT_BYTES) {
                segments.push(Segment::new(now));
            }
            let last = segments.last_mut().expect("one has just been added");
            last.push(usage, generation.and_then(|generation| generation.get(&usage.key)));
        }
        let ids = (generation.map_or(0, |it| it.applied)..).map(|number| SegmentId { generation: target, number });
        Save {
            puts: ids.zip(segments.into_iter().map(|segment| segment.bytes)).collect(),
            deletes: if is_all_copied { self.segments_before(target) } else { Vec::new() },
        }
    }

    /// The generation to write to.
    fn target(&mut self, now: u64) -> u64 {
        let is_compacting = self.0.len() > 1;
        let Some((&id, newest)) = self.0.iter_mut().next_back() else { return PAGES + 1 };
        let goes_on = newest.is_whole() && (is_compacting || !newest.is_mostly_out_of_date(now));
        if goes_on { id } else { id + 1 }
    }

    /// Adds to `usage` some of the counts that only older generations have, and returns whether that was all.
    fn copy_into(&mut self, target: u64, usage: &mut Vec<Usage>, now: u64) -> bool {
        let older: Vec<_> = self.0.range(..target).map(|(id, _)| *id).collect();
        let changed: HashSet<_> = usage.iter().filter(|_| !older.is_empty()).map(|usage| usage.key.clone()).collect();
        let mut copies = Segment::new(now);
        for id in older {
            let Generation { counts, copied, .. } = &self.0[&id];
            let is_needed = |count: &Usage| self.is_current(id, count, now);
            // The mark passes only what the store has already, since this save may fail.
            let copied = copied + counts[*copied..].iter().take_while(|count| !is_needed(count)).count();
            for count in counts[copied..].iter().filter(|count| is_needed(count) && !changed.contains(&count.key)) {
                if copies.bytes.len() >= SEGMENT_BYTES {
                    break;
                }
                copies.push(count, None);
                usage.push(count.clone());
            }
            self.0.entry(id).and_modify(|generation| generation.copied = copied);
        }
        copies.bytes.len() < SEGMENT_BYTES
    }

    fn in_use(&self, now: u64) -> impl Iterator<Item = &Usage> {
        self.0.iter().flat_map(move |(id, it)| it.counts.iter().filter(move |count| self.is_current(*id, count, now)))
    }

    /// Whether `count`, which is of `generation`, is in use and not replaced by a newer one.
    fn is_current(&self, generation: u64, count: &Usage, now: u64) -> bool {
        count.is_in_use(now) && self.newest(&count.key).is_some_and(|(newest, _)| newest == generation)
    }

    fn newest(&self, key: &Option<String>) -> Option<(u64, &Usage)> {
        self.0.iter().rev().find_map(|(id, generation)| Some((*id, generation.get(key)?.1)))
    }

    /// The oldest generation first, so that none outlasts one that overrides it.
    fn segments_before(&self, generation: u64) -> Vec<SegmentId> {
        let older = self.0.range(..generation);
        older
            .flat_map(|(&generation, it)| it.sizes.keys().map(move |&number| SegmentId { generation, number }))
            .collect()
    }
}
