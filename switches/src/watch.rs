//! One client's stream of changes. It holds a position, never a queue, and reads each push under one lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use floodwall_access::{Caller, Charge, Pool, Role};
use floodwall_model::documents::MAX_FOLLOWED_CONFIGS;
use floodwall_model::{ClientInfo, DocumentName, Namespace, Problem, ProblemKind, Revision, clock};

use crate::bells::Bell;
use crate::content::shortened;
use crate::sessions::{Calls, Session};
use crate::{Address, Document, Documents, Kind, Outcome, Selection, SwitchRead, Version};

const MOST_OUTCOMES: usize = 2 * MAX_FOLLOWED_CONFIGS;
/// What is kept for each followed config, each outcome and each switch that is read, beside their texts.
const BYTES_PER_CONFIG: usize = 256;
const BYTES_PER_OUTCOME: usize = 192;
const BYTES_PER_READ: usize = 32;

/// All that has changed for one client since its last push.
#[derive(Debug)]
pub struct Push {
    /// The revision that this brings it to.
    pub revision: Revision,
    /// Whether this is the first push, which holds every switch and rule.
    pub complete: bool,
    /// The version of each changed document that is meant for this client.
    pub versions: Vec<Arc<Version>>,
}

/// Follows the documents of one namespace.
pub struct Watch {
    room: Arc<Documents>,
    namespace: Namespace,
    session: Option<Arc<Session>>,
    bell: Bell,
    gets_broadcast: bool,
    configs: BTreeSet<DocumentName>,
    unanswered: BTreeSet<DocumentName>,
    position: Revision,
    /// Which load of the shelves the pushes so far came from.
    load: Option<u64>,
    config_bytes: usize,
    outcome_bytes: usize,
    charge: Charge,
}

impl Documents {
    /// Follows all switches and rules if `gets_broadcast`. With a `client`, it is part of proofs and rollouts.
    pub fn watch(
        self: &Arc<Self>,
        caller: &Caller,
        namespace: Namespace,
        client: Option<ClientInfo>,
        gets_broadcast: bool,
    ) -> Result<Watch, Problem> {
        caller.require(Role::Viewer, &namespace)?;
        let charge = caller.memory().reserve(Pool::Calls, 0)?;
        let mut bell = Bell::new(&self.shelves.bells);
        for kind in Kind::ALL.into_iter().filter(|kind| gets_broadcast && kind.is_broadcast()) {
            bell.listen(&namespace, kind, Selection::Prefix(""));
        }
        let is_trusted = caller.role() >= Role::Service;
        let session = client.map(|client| Session {
            client,
            since: clock::now(),
            gets_broadcast,
            is_trusted,
            reported: Default::default(),
        });
        let session = session.map(Arc::new).inspect(|session| self.sessions.add(&namespace, session));
        self.metrics.watchers.inc();
        let (room, position, (configs, unanswered, load)) = (self.clone(), self.mirror.revision(), Default::default());
        Ok(Watch {
            room,
            namespace,
            session,
            bell,
            gets_broadcast,
            configs,
            unanswered,
            position,
            load,
            config_bytes: 0,
            outcome_bytes: 0,
            charge,
        })
    }
}

impl Watch {
    /// Follows a config too. The next push holds it, or says that it does not exist.
    pub fn follow(&mut self, name: DocumentName) -> Result<(), Problem> {
        if self.configs.contains(&name) {
            return Ok(());
        } else if self.configs.len() == MAX_FOLLOWED_CONFIGS {
            return Err(Problem::invalid("configs", format!("a client may follow at most {MAX_FOLLOWED_CONFIGS}")));
        }
        // The name is kept in three places.
        self.config_bytes += BYTES_PER_CONFIG + 3 * name.len();
        self.bell.listen(&self.namespace, Kind::Config, Selection::Name(&name));
        self.session.iter().for_each(|session| session.reported.lock().configs.push(name.clone()));
        self.configs.insert(name.clone());
        self.unanswered.insert(name);
        Ok(())
    }

    /// Charges for all that the client has had it keep. Call it after each of the client's messages.
    pub fn charge(&mut self) -> Result<(), Problem> {
        let reads = self.session.as_ref().map_or(0, |session| session.reported.lock().reads.capacity());
        self.charge.resize(self.config_bytes + self.outcome_bytes + reads * BYTES_PER_READ)
    }

    /// Waits for the next push. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Push, Problem> {
        loop {
            let push = self.collect()?;
            if push.complete || !push.versions.is_empty() {
                self.room.metrics.pushes.inc();
                return Ok(push);
            }
            self.bell.rung().await;
        }
    }

    fn collect(&mut self) -> Result<Push, Problem> {
        let state = self.room.shelves.state.read();
        let complete = self.load.is_none();
        if *self.load.get_or_insert(state.loads) != state.loads {
            return Err(Problem::new(ProblemKind::Unavailable, "this server has missed changes; watch again"));
        }
        let (shelf, client) = (state.shelf(&self.namespace), self.session.as_ref().map(|session| &session.client));
        let since = if complete { Revision::ZERO } else { self.position };
        let news = |document: &Arc<Document>| {
            let staged = document.staged_for(client).filter(|_| document.changed > since);
            staged.or(Some(&document.live).filter(|live| live.revision > since)).cloned()
        };
        let mut versions = Vec::new();
        if self.gets_broadcast {
            let changed = shelf.broadcast.iter().rev().take_while(|(changed, ..)| *changed > since);
            let changed = changed.filter_map(|(_, kind, name)| shelf.row(*kind).documents.get(name).and_then(news));
            versions.extend(changed.filter(|version| !complete || version.content.is_some()));
        }
        let answered = self.configs.iter().filter(|name| !self.unanswered.contains(*name));
        versions.extend(answered.filter_map(|name| shelf.row(Kind::Config).documents.get(name).and_then(news)));
        for name in std::mem::take(&mut self.unanswered) {
            let document = state.document(&Address { namespace: self.namespace.clone(), kind: Kind::Config, name });
            versions.push(document.staged_for(client).unwrap_or(&document.live).clone());
        }
        self.position = self.position.max(shelf.revision);
        Ok(Push { revision: self.position, complete, versions })
    }

    /// The client has dealt with the push of `revision`. `outcomes` replace all that it has reported before.
    pub fn acknowledge(&mut self, revision: Revision, outcomes: impl Iterator<Item = ((Kind, DocumentName), Outcome)>) {
        let Some(session) = &self.session else { return };
        let shorten = |(document, outcome): (_, Outcome)| {
            (document, Outcome { rejection: outcome.rejection.map(shortened), ..outcome })
        };
        self.outcome_bytes = 0;
        let count = |((_, name), outcome): &((Kind, DocumentName), Outcome)| {
            self.outcome_bytes +=
                BYTES_PER_OUTCOME + name.len() + outcome.rejection.as_ref().map_or(0, String::capacity);
        };
        let outcomes = outcomes.take(MOST_OUTCOMES).map(shorten).inspect(count).collect();
        let mut reported = session.reported.lock();
        (reported.acknowledged, reported.outcomes) = (revision.min(self.position), outcomes);
        drop(reported);
        self.room.note_rejections(&self.namespace, session);
    }

    /// The client's code has read a switch.
    pub fn note_read(&self, read: SwitchRead) {
        let Some(session) = self.session.as_ref().filter(|session| session.is_trusted) else { return };
        session.reported.lock().add_read(&read);
        self.room.sightings.add(&self.namespace, read, clock::now());
    }

    /// The client has finished `total` calls since it last said, of which `failed` failed.
    pub fn note_calls(&self, total: u64, failed: u64) {
        if let Some(session) = self.session.as_ref().filter(|_| total > 0) {
            session.reported.lock().add_calls(Calls { total, failed: failed.min(total) });
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.session.iter().for_each(|session| self.room.sessions.remove(session));
        self.room.metrics.watchers.dec();
    }
}
