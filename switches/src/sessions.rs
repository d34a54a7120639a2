//! What this server's clients have reported. It is held in memory only, and other servers ask for it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_fleet::{Peers, Question};
use floodwall_model::{Alert, ClientInfo, DocumentName, Namespace, Revision};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Address, Documents, Kind};

/// A rollout is judged by the calls of this last stretch.
const CALLS_KEPT_FOR: Duration = Duration::from_secs(60);
const MOST_CALL_REPORTS: usize = 128;
const MOST_SWITCHES_READ: usize = 10_000;

/// What a client made of a document.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The revision that it uses.
    pub revision: Revision,
    /// Why it does not use the version that it got last.
    pub rejection: Option<String>,
    /// Whether a local file decides instead.
    pub overridden: bool,
    /// Whether it has let go of the document.
    pub unused: bool,
}

/// A client's code has read a switch.
#[derive(Clone, Debug)]
pub struct SwitchRead {
    /// The switch.
    pub name: DocumentName,
    /// If it was told to degrade, the revision that said so.
    pub exercised: Option<Revision>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Calls {
    pub(crate) total: u64,
    pub(crate) failed: u64,
}

impl Calls {
    pub(crate) fn add(&mut self, more: Self) {
        *self = Self { total: self.total.saturating_add(more.total), failed: self.failed.saturating_add(more.failed) };
    }
}

/// One client's stream.
pub(crate) struct Session {
    pub(crate) client: ClientInfo,
    pub(crate) since: DateTime<Utc>,
    pub(crate) gets_broadcast: bool,
    /// A viewer's word starts no write, so it neither aborts a rollout nor adds a switch.
    pub(crate) is_trusted: bool,
    pub(crate) reported: Mutex<Reported>,
}

#[derive(Default)]
pub(crate) struct Reported {
    pub(crate) acknowledged: Revision,
    pub(crate) configs: Vec<DocumentName>,
    pub(crate) outcomes: HashMap<(Kind, DocumentName), Outcome>,
    /// By the hash of each switch's name, since every client of an application repeats the same names.
    pub(crate) reads: HashMap<u64, Option<Revision>>,
    calls: VecDeque<(Instant, Calls)>,
}

impl Reported {
    pub(crate) fn add_read(&mut self, read: &SwitchRead) {
        let hash = xxh3_64(read.name.as_bytes());
        if self.reads.len() < MOST_SWITCHES_READ || self.reads.contains_key(&hash) {
            let exercised = self.reads.entry(hash).or_default();
            *exercised = read.exercised.max(*exercised);
        }
    }

    pub(crate) fn add_calls(&mut self, calls: Calls) {
        while self.calls.len() >= MOST_CALL_REPORTS
            || self.calls.front().is_some_and(|(at, ..)| at.elapsed() > CALLS_KEPT_FOR)
        {
            self.calls.pop_front();
        }
        self.calls.push_back((Instant::now(), calls));
    }
}

/// Asks each server what its clients say about one document.
#[derive(Serialize, Deserialize)]
pub(crate) struct WhoHas {
    pub(crate) address: Address,
    /// Count the calls of this last stretch.
    pub(crate) calls_within: Duration,
}

impl Question for WhoHas {
    const TOPIC: &'static str = "documents.clients";
    type Answer = Vec<Witness>;
}

/// What one client says about one document.
#[derive(Serialize, Deserialize)]
pub(crate) struct Witness {
    pub(crate) client: ClientInfo,
    pub(crate) since: DateTime<Utc>,
    pub(crate) is_trusted: bool,
    pub(crate) acknowledged: Revision,
    pub(crate) outcome: Option<Outcome>,
    /// Whether its code reads the switch.
    pub(crate) reads: bool,
    /// The last revision that its code read as degraded.
    pub(crate) exercised: Option<Revision>,
    pub(crate) calls: Calls,
}

impl Session {
    fn follows(&self, reported: &Reported, kind: Kind, name: &DocumentName) -> bool {
        if kind == Kind::Config { reported.configs.contains(name) } else { kind.is_broadcast() && self.gets_broadcast }
    }

    /// The revision that it has acknowledged, and why it rejects each document that it would otherwise use.
    pub(crate) fn rejections(&self) -> (Revision, HashMap<(Kind, DocumentName), String>) {
        let reported = self.reported.lock();
        let rejected = reported.outcomes.iter().filter_map(|((kind, name), outcome)| {
            let reason = outcome.rejection.as_ref()?;
            let counts = !outcome.overridden && !outcome.unused && self.follows(&reported, *kind, name);
            counts.then(|| ((*kind, name.clone()), reason.clone()))
        });
        (reported.acknowledged, rejected.collect())
    }

    fn witness(&self, WhoHas { address: Address { kind, name, .. }, calls_within }: &WhoHas) -> Option<Witness> {
        let reported = self.reported.lock();
        let follows = self.follows(&reported, *kind, name);
        let read = reported.reads.get(&xxh3_64(name.as_bytes())).filter(|_| *kind == Kind::Switch);
        let mut calls = Calls::default();
        let recent = reported.calls.iter().filter(|(at, _)| at.elapsed() < CALLS_KEPT_FOR.min(*calls_within));
        recent.for_each(|(_, more)| calls.add(*more));
        let outcome = reported.outcomes.get(&(*kind, name.clone()));
        (follows && outcome.is_none_or(|outcome| !outcome.unused)).then(|| Witness {
            client: self.client.clone(),
            since: self.since,
            is_trusted: self.is_trusted,
            acknowledged: reported.acknowledged,
            outcome: outcome.cloned(),
            reads: read.is_some(),
            exercised: read.copied().flatten(),
            calls,
        })
    }
}

#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<usize, (Namespace, Arc<Session>)>>);

impl Sessions {
    pub(crate) fn answering(peers: &Peers) -> Arc<Self> {
        let sessions = Arc::<Self>::default();
        let asked = sessions.clone();
        peers.on(move |question: WhoHas| {
            let here = asked.all().into_iter().filter(|(namespace, _)| *namespace == question.address.namespace);
            here.filter_map(|(_, session)| session.witness(&question)).collect()
        });
        sessions
    }

    pub(crate) fn add(&self, namespace: &Namespace, session: &Arc<Session>) {
        self.0.lock().insert(Arc::as_ptr(session).addr(), (namespace.clone(), session.clone()));
    }

    pub(crate) fn remove(&self, session: &Arc<Session>) {
        self.0.lock().remove(&Arc::as_ptr(session).addr());
    }

    fn all(&self) -> Vec<(Namespace, Arc<Session>)> {
        self.0.lock().values().cloned().collect()
    }
}

impl Documents {
    /// One alert for each document that a client of this server rejects, or overrides.
    pub fn alerts(&self) -> Vec<Alert> {
        let mut alerts = HashMap::new();
        for (namespace, session) in self.sessions.all() {
            for ((kind, name), outcome) in &session.reported.lock().outcomes {
                let (trouble, deed) = match &outcome.rejection {
                    _ if outcome.overridden => ("document_overridden", "overrides it from a local file".into()),
                    Some(reason) => ("document_rejected", format!("rejects it: {reason}")),
                    None => continue,
                };
                alerts.entry((trouble, Address::new(&namespace, *kind, name))).or_insert_with(|| Alert {
                    kind: trouble.into(),
                    namespace: Some(namespace.clone()),
                    subject: format!("{}/{name}", kind.plural()),
                    message: format!(
                        "The {kind} \"{name}\" is not in force everywhere. Client {} {deed}",
                        session.client.id
                    ),
                });
            }
        }
        alerts.into_values().collect()
    }
}
