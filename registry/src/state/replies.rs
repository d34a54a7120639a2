//! A service's encoded replies, kept until it changes, so that each is encoded once however many ask.

use std::collections::VecDeque;

use bytes::Bytes;
use floodwall_model::{InstanceFilter, Revision};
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
    pub(crate) bytes: Bytes,
    pub(crate) effect: Effect,
}

/// What a reply does to the one who applies it.
#[derive(Clone, Copy, PartialEq, Eq)]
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
    reply: Encoded,
}

#[derive(Default)]
pub(crate) struct Replies(Mutex<VecDeque<Kept>>);

impl Replies {
    /// The lock is held while encoding, so that those who ask meanwhile do not repeat the work.
    pub(crate) fn get_or_encode(
        &self,
        Asked { format, filter, span }: Asked,
        encode: impl FnOnce() -> Encoded,
    ) -> Encoded {
        let mut kept = self.0.lock();
        if let Some(found) = kept.iter().find(|it| it.span == span && *it.format == *format && it.filter == *filter) {
            return found.reply.clone();
        }
        if kept.len() == MOST_KEPT {
            kept.pop_front();
        }
        let reply = encode();
        kept.push_back(Kept { format: format.into(), filter: filter.clone(), span, reply: reply.clone() });
        reply
    }

    pub(super) fn clear(&mut self) {
        self.0.get_mut().clear();
    }
}
