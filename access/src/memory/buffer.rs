//! A reply that is charged as it is written. It grows a segment at a time, so it never needs twice its size.

use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use floodwall_model::{Problem, ProblemKind};
use serde::Serialize;

use super::{Account, Charge, Pool, SMALL_BYTES, holding};

const LARGEST_SEGMENT: usize = 1 << 20;

/// A reply that is being encoded.
pub struct Buffer {
    full: Vec<Bytes>,
    full_bytes: usize,
    open: Vec<u8>,
    /// How much `open` may hold.
    segment_bytes: usize,
    charge: Charge,
}

impl Account {
    /// An empty reply.
    pub fn buffer(&self) -> Buffer {
        let charge = self.charge(0).expect("nothing is free");
        Buffer { full: Vec::new(), full_bytes: 0, open: Vec::new(), segment_bytes: SMALL_BYTES, charge }
    }

    /// `value` as a JSON reply.
    pub fn json(&self, value: &impl Serialize) -> Result<Buffered, Problem> {
        let mut buffer = self.buffer();
        buffer.json(value).map(|()| buffer.finish())
    }
}

impl Buffer {
    /// Appends `bytes`.
    #[inline]
    pub fn push(&mut self, bytes: impl AsRef<[u8]>) -> Result<(), Problem> {
        let bytes = bytes.as_ref();
        if self.open.len() + bytes.len() > self.segment_bytes {
            self.next_segment(bytes.len())?;
        }
        self.open.extend_from_slice(bytes);
        Ok(())
    }

    #[cold]
    fn next_segment(&mut self, at_least: usize) -> Result<(), Problem> {
        let segment_bytes = (4 * self.segment_bytes).min(LARGEST_SEGMENT).max(at_least);
        self.charge.resize(self.full_bytes + self.open.len() + segment_bytes)?;
        self.close_segment();
        (self.open, self.segment_bytes) = (Vec::with_capacity(segment_bytes), segment_bytes);
        Ok(())
    }

    fn close_segment(&mut self) {
        self.full_bytes += self.open.len();
        self.full.push(std::mem::take(&mut self.open).into_boxed_slice().into());
    }

    /// Appends `value` as JSON.
    pub fn json(&mut self, value: &impl Serialize) -> Result<(), Problem> {
        serde_json::to_writer(Writer(self), value).map_err(|cause| {
            let refusal = io::Error::from(cause).downcast::<Problem>();
            refusal.unwrap_or_else(|cause| Problem::new(ProblemKind::Internal, cause.to_string()))
        })
    }

    /// Appends an item of a JSON list, or a key of an object, after a comma unless it is the first.
    pub fn item(&mut self, value: &impl Serialize) -> Result<(), Problem> {
        if !matches!(self.open.last(), Some(b'[' | b'{')) {
            self.push(",")?;
        }
        self.json(value)
    }

    /// The reply.
    pub fn finish(self) -> Buffered {
        Buffered(self.into_segments().into())
    }

    /// The reply, and whether it may be kept for later callers. If so it counts against the cache, with `key_bytes`
    /// for what it is found by, and no longer against its first caller's calls.
    pub fn finish_for_cache(self, key_bytes: usize) -> (Buffered, bool) {
        let Segments { parts, bytes, charge } = self.into_segments();
        let cached = charge.account().reserve(Pool::Cache, bytes + key_bytes);
        let may_be_kept = cached.is_ok();
        (Buffered(Segments { parts, bytes, charge: cached.unwrap_or(charge) }.into()), may_be_kept)
    }

    fn into_segments(mut self) -> Segments {
        self.close_segment();
        self.charge.settle(self.full_bytes);
        Segments { parts: self.full, bytes: self.full_bytes, charge: self.charge }
    }
}

struct Writer<'a>(&'a mut Buffer);

impl io::Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.push(bytes).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
struct Segments {
    parts: Vec<Bytes>,
    bytes: usize,
    charge: Charge,
}

/// An encoded reply. Clones share it, and it is charged until the last of them has been sent.
#[derive(Clone, Debug)]
pub struct Buffered(Arc<Segments>);

/// Finds a reply for as long as someone is being sent it.
pub struct WeakBuffered(Weak<Segments>);

impl Buffered {
    /// Its length.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// Its bytes, if it is [small](SMALL_BYTES).
    pub fn as_small(&self) -> Option<&Bytes> {
        if let [only] = &self.0.parts[..] { Some(only) } else { None }
    }

    /// Its bytes in order. Each large part keeps the charge.
    pub fn into_parts(self) -> impl Iterator<Item = Bytes> {
        (0..self.0.parts.len()).map(move |at| match self.0.parts[at].clone() {
            small if small.len() <= SMALL_BYTES => small,
            large => holding(large, self.clone()),
        })
    }

    /// A reference that does not keep it.
    pub fn downgrade(&self) -> WeakBuffered {
        WeakBuffered(Arc::downgrade(&self.0))
    }
}

impl WeakBuffered {
    /// The reply, if it is still there.
    pub fn upgrade(&self) -> Option<Buffered> {
        self.0.upgrade().map(Buffered)
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{accounts, used};
    use super::*;

    #[test]
    fn a_reply_is_charged_until_its_last_part_is_dropped() {
        let [account, _] = accounts();
        let items = vec!["[{"; 300_000];
        let mut buffer = account.buffer();
        buffer.push("[").unwrap();
        items.iter().try_for_each(|item| buffer.item(item)).unwrap();
        buffer.push("]").unwrap();
        let (mut parts, whole) = (Vec::from_iter(buffer.finish().into_parts()), serde_json::to_vec(&items).unwrap());
        assert!(parts.concat() == whole);
        parts.truncate(2);
        assert_eq!(used(&account), whole.len());
        drop(parts);
        assert_eq!(used(&account), 0);
    }

    #[test]
    fn encoding_stops_at_the_end_of_the_share() {
        let [account, _] = accounts();
        let _most = account.charge(79 << 20).unwrap();
        assert_eq!(account.json(&vec!["x".repeat(1000); 2000]).unwrap_err().kind, ProblemKind::Exhausted);
    }
}
