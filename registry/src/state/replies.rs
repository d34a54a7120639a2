//! A service's encoded replies, kept until it changes, so that each is encoded once however many ask.
//! One that the cache cannot take is shared for as long as someone is being sent it.

use std::collections::VecDeque;

use floodwall_access::{Account, Buffer, Buffered, WeakBuffered};
use floodwall_model::{InstanceFilter, Problem, Revision};
use parking_lot::Mutex;

/// Enough for a few formats, zones and lagging watchers at once.
const MOST_KEPT: usize = 32;

/// What tells one reply from another.
pub(crate) struct Asked<'a> {
    pub(crate) format: &'a str,
    pub(crate) filter: &'a InstanceFilter,
    /// The revision that an update starts from, and the one that the reply states.
    pub(crate) span: (Option<Revision>, Revision),
}

#[derive(Clone)]
pub(crate) struct Encoded {
    pub(crate) bytes: Buffered,
    pub(crate) effect: Effect,
}

/// What a reply does to the one who applies it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    Nothing,
    Adds,
    /// It may stop calls to some instance.
    TakesAway,
}

struct Kept {
    format: Box<str>,
    filter: InstanceFilter,
    span: (Option<Revision>, Revision),
    effect: Effect,
    reply: WeakBuffered,
    cached: Option<Buffered>,
}

#[derive(Default)]
pub(crate) struct Replies(Mutex<VecDeque<Kept>>);

impl Replies {
    /// The lock is held while encoding, so that those who ask meanwhile do not repeat the work.
    pub(crate) fn get_or_encode(
        &self,
        Asked { format, filter, span }: Asked,
        account: &Account,
        encode: impl FnOnce(&mut Buffer) -> Result<Effect, Problem>,
    ) -> Result<Encoded, Problem> {
        let mut kept = self.0.lock();
        let mut same = kept.iter().filter(|it| it.span == span && *it.format == *format && it.filter == *filter);
        if let Some(found) = same.find_map(|it| Some(Encoded { bytes: it.reply.upgrade()?, effect: it.effect })) {
            return Ok(found);
        }
        kept.retain(|it| it.cached.is_some() || it.reply.upgrade().is_some());
        if kept.len() == MOST_KEPT {
            kept.pop_front();
        }
        let mut buffer = account.buffer();
        let effect = encode(&mut buffer)?;
        let (bytes, is_cached) = buffer.finish_for_cache(size_of::<Kept>() + format.len() + filter_bytes(filter));
        if is_cached || bytes.as_small().is_none() {
            let (reply, cached) = (bytes.downgrade(), is_cached.then(|| bytes.clone()));
            kept.push_back(Kept { format: format.into(), filter: filter.clone(), span, effect, reply, cached });
        }
        Ok(Encoded { bytes, effect })
    }

    pub(super) fn clear(&mut self) {
        self.0.get_mut().clear();
    }
}

/// About what a copy of `filter` takes.
pub(crate) fn filter_bytes(filter: &InstanceFilter) -> usize {
    filter.metadata.iter().map(|(key, value)| 2 * size_of::<(String, String)>() + key.len() + value.len()).sum()
}
