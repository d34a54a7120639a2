//! The latest changes, kept in memory for watches to read and resume from.

use std::collections::VecDeque;

use floodwall_model::Revision;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use crate::{Change, Changes, Error, Event};

/// A watch that falls further behind than this must list again.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Log(watch::Sender<Recent>);

#[derive(Default)]
struct Recent {
    changes: VecDeque<Change>,
    bytes: usize,
    /// Every change after this revision is kept.
    horizon: Revision,
    closed: bool,
}

fn size(change: &Change) -> usize {
    let value = |event: &Event| if let Event::Put(entry) = event { entry.value.len() } else { 0 };
    change.events.iter().map(|event| size_of::<Event>() + event.key().as_str().len() + value(event)).sum()
}

impl Log {
    /// Forgets everything up to `revision`, where the store has just been opened.
    pub(super) fn restart(&self, revision: Revision) {
        self.0.send_replace(Recent { horizon: revision, ..Recent::default() });
    }

    pub(super) fn close(&self) {
        self.0.send_modify(|recent| recent.closed = true);
    }

    pub(super) fn append(&self, changes: Vec<Change>) {
        if changes.is_empty() {
            return;
        }
        self.0.send_modify(|recent| {
            // Trimming first lets a watch that keeps up read a batch of any size.
            while recent.bytes > KEPT_BYTES
                && let Some(oldest) = recent.changes.pop_front()
            {
                recent.bytes -= size(&oldest);
                recent.horizon = oldest.revision;
            }
            recent.bytes += changes.iter().map(size).sum::<usize>();
            recent.changes.extend(changes);
        });
    }

    pub(super) fn follow(&self, after: Revision) -> Changes {
        stream::try_unfold((self.0.subscribe(), after), |(mut recent, after)| async move {
            loop {
                let batch = recent.borrow_and_update().after(after)?;
                if let Some(newest) = batch.last().map(|change| change.revision) {
                    return Ok(Some((batch, (recent, newest))));
                }
                recent.changed().await.map_err(|_| super::closed())?;
            }
        })
        .boxed()
    }
}

impl Recent {
    fn after(&self, revision: Revision) -> Result<Vec<Change>, Error> {
        if self.closed {
            return Err(super::closed());
        }
        if revision < self.horizon {
            return Err(Error::Compacted);
        }
        let first = self.changes.partition_point(|change| change.revision <= revision);
        Ok(self.changes.range(first..).cloned().collect())
    }
}
