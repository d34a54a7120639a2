//! Aborts a rollout that a client has rejected.
//!
//! The server that hears a rejection keeps it until the abort is written, so the client need not stay, and the
//! leader need not ask.

use std::collections::HashMap;

use floodwall_model::{Namespace, Problem, Revision};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::rollout::under_way;
use crate::sessions::Session;
use crate::{Address, Documents};

/// For each document, the staged revision to withdraw, and why.
#[derive(Default)]
pub(crate) struct Rejections(Mutex<HashMap<Address, (Revision, String)>>);

impl Documents {
    /// Keeps those rejections in the last acknowledgement of `session` that end a rollout.
    pub(crate) fn note_rejections(&self, namespace: &Namespace, session: &Session) {
        if !session.is_trusted {
            return;
        }
        let (acknowledged, rejected) = session.rejections();
        for ((kind, name), reason) in rejected {
            let document = self.current(&Address { namespace: namespace.clone(), kind, name });
            let Ok((rollout, staged)) = under_way(&document) else { continue };
            // An earlier acknowledgement may be about the live version.
            let is_of_staged = acknowledged >= document.changed && document.staged_for(Some(&session.client)).is_some();
            if rollout.abort_on_rejection && is_of_staged {
                let mut kept = self.rejections.0.lock();
                if kept.get(&document.address).is_none_or(|(revision, _)| *revision < staged.revision) {
                    let fault = format!("client {} rejected it: {reason}", session.client.id);
                    kept.insert(document.address.clone(), (staged.revision, fault));
                }
            }
        }
    }

    /// An abort that cannot be written now is tried again at the next call.
    pub(crate) async fn abort_rejected(&self) -> Result<(), Problem> {
        let due = self.rejections.0.lock().clone();
        let aborts = due.into_iter().map(|(address, (staged, fault))| async move {
            self.abort_for(&address, staged, &fault).await?;
            self.rejections.0.lock().retain(|other, (revision, _)| (other, *revision) != (&address, staged));
            Ok(())
        });
        join_all(aborts).await.into_iter().collect()
    }
}
