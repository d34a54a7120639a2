//! The stored form of a batch of changes to one rule's counts.
//!
//! A segment is a time followed by records, in postcard. A record spells its key out only the first time that its
//! generation has it, and gives only the part of a window that has changed, so it takes about 12 bytes.

use floodwall_guard::rate::Usage;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Subject {
    /// A key that is new to the generation, and takes the next position in it.
    New(Option<String>),
    /// The key at this position.
    Known(usize),
}

/// Times are relative to the segment's, and in `appended` each to the one before.
#[derive(Serialize, Deserialize)]
struct Record {
    subject: Subject,
    full_at: Option<i64>,
    /// How many of the window's stored entries to drop from the front, and how many of the rest to keep.
    dropped: usize,
    kept: usize,
    appended: Vec<(i64, u64)>,
}

/// A segment that is being written.
pub(super) struct Segment {
    time: u64,
    pub(super) bytes: Vec<u8>,
}

impl Segment {
    pub(super) fn new(time: u64) -> Self {
        let mut segment = Self { time, bytes: Vec::new() };
        segment.write(&time);
        segment
    }

    /// Records `usage`. If the generation has its key, `stored` is its position and what it holds.
    pub(super) fn push(&mut self, usage: &Usage, stored: Option<(usize, &Usage)>) {
        let (subject, old) = match stored {
            Some((position, stored)) => (Subject::Known(position), &stored.lapses[..]),
            None => (Subject::New(usage.key.clone()), &[][..]),
        };
        let dropped = old.iter().take_while(|old| usage.lapses.first().is_none_or(|first| old.0 < first.0)).count();
        let kept = old[dropped..].iter().zip(&usage.lapses).take_while(|(old, new)| old == new).count();
        let mut last = self.time;
        let relative =
            |&(at, permits): &(u64, u64)| (at.wrapping_sub(std::mem::replace(&mut last, at)).cast_signed(), permits);
        let appended = usage.lapses[kept..].iter().map(relative).collect();
        let full_at = usage.full_at.map(|at| at.wrapping_sub(self.time).cast_signed());
        self.write(&Record { subject, full_at, dropped, kept, appended });
    }

    fn write(&mut self, value: &impl Serialize) {
        self.bytes =
            postcard::to_extend(value, std::mem::take(&mut self.bytes)).expect("writing to memory cannot fail");
    }
}

/// Applies a segment to its generation's `counts`, and reports each that it changes with its position.
pub(super) fn replay(
    segment: &[u8],
    counts: &mut Vec<Usage>,
    mut changed: impl FnMut(usize, &Usage),
) -> postcard::Result<()> {
    let (time, mut rest): (u64, _) = postcard::take_from_bytes(segment)?;
    while !rest.is_empty() {
        let record: Record;
        (record, rest) = postcard::take_from_bytes(rest)?;
        let position = match record.subject {
            Subject::Known(position) => position,
            Subject::New(key) => {
                counts.push(Usage { key, ..Usage::default() });
                counts.len() - 1
            }
        };
        let usage = counts.get_mut(position).filter(|usage| record.dropped <= usage.lapses.len());
        let usage = usage.ok_or(postcard::Error::DeserializeBadEncoding)?;
        usage.full_at = record.full_at.map(|after| time.wrapping_add_signed(after));
        usage.lapses.drain(..record.dropped);
        usage.lapses.truncate(record.kept);
        let mut last = time;
        for (after, permits) in record.appended {
            last = last.wrapping_add_signed(after);
            usage.lapses.push((last, permits));
        }
        changed(position, usage);
    }
    Ok(())
}
