//! Which connected clients have a document, over all servers.

use std::cmp::Reverse;
use std::time::Duration;

use floodwall_access::Caller;
use floodwall_model::{ClientInfo, NodeName, Problem, Revision, clock};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::sessions::{WhoHas, Witness};
use crate::{Address, Document, Documents, Kind};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Where a document stands on the clients that are connected and follow it.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Proof {
    /// The live revision.
    pub revision: Revision,
    /// Whether every server answered, and every client has applied the version meant for it.
    pub complete: bool,
    /// How many clients have.
    pub applied: usize,
    /// All of them, those in trouble first.
    pub clients: Vec<ClientProof>,
    /// Servers that did not answer, whose clients are missing here.
    pub silent_servers: Vec<NodeName>,
}

/// Where a document stands on one client.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ClientProof {
    /// Which client.
    #[serde(flatten)]
    pub client: ClientInfo,
    /// The server that it is connected to.
    pub server: NodeName,
    /// What it made of the version meant for it.
    pub state: ClientState,
    /// The revision that it has, or 0 for none.
    pub revision: Revision,
    /// Whether it is in the rollout or the drill.
    pub staged: bool,
    /// Why it rejected the version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What a client made of a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientState {
    /// It cannot use it, and keeps an earlier one.
    Rejected,
    /// It has not confirmed it yet.
    Lagging,
    /// A local file decides instead.
    Overridden,
    /// It uses it.
    Applied,
}

fn judge(document: &Document, server: NodeName, witness: &Witness) -> ClientProof {
    let staged = document.staged_for(Some(&witness.client));
    // A client joins a rollout when that is widened, which is later than the version was written.
    let (meant, sent_at) = staged.map_or((&document.live, document.live.revision), |staged| (staged, document.changed));
    let is_current = witness.acknowledged >= sent_at;
    let (state, revision, reason) = match &witness.outcome {
        Some(outcome) if outcome.overridden => (ClientState::Overridden, outcome.revision, None),
        Some(outcome) if !is_current => (ClientState::Lagging, outcome.revision, None),
        Some(outcome) if outcome.rejection.is_some() => {
            (ClientState::Rejected, outcome.revision, outcome.rejection.clone())
        }
        Some(outcome) => (ClientState::Applied, outcome.revision, None),
        None if document.address.kind == Kind::Config => (ClientState::Lagging, Revision::ZERO, None),
        None if is_current => (ClientState::Applied, meant.revision, None),
        None => {
            let mut earlier = document.kept.iter().rev().map(|kept| kept.revision);
            let last_seen = earlier.find(|revision| *revision <= witness.acknowledged && *revision < meant.revision);
            (ClientState::Lagging, last_seen.unwrap_or_default(), None)
        }
    };
    ClientProof { client: witness.client.clone(), server, state, revision, staged: staged.is_some(), reason }
}

impl Documents {
    /// Where the document stands, once no client lags or `wait` is over.
    pub async fn proof(&self, caller: &Caller, address: &Address, wait: Duration) -> Result<Proof, Problem> {
        let (deadline, mut pause) = (Instant::now() + wait, FIRST_PAUSE);
        loop {
            let document = self.get(caller, address)?;
            let (clients, silent_servers) = self.question_clients(&document).await;
            let mut clients: Vec<_> = clients.into_iter().map(|(proof, _)| proof).collect();
            if document.kept.is_empty() && clients.is_empty() {
                return Err(address.not_found());
            }
            let is_settled =
                silent_servers.is_empty() && clients.iter().all(|client| client.state != ClientState::Lagging);
            if is_settled || Instant::now() >= deadline {
                clients.sort_by_key(|client| client.state);
                let applied = clients.iter().filter(|client| client.state == ClientState::Applied).count();
                let complete = is_settled && applied == clients.len();
                return Ok(Proof { revision: document.live.revision, complete, applied, clients, silent_servers });
            }
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// The clients that follow `document`, by ID, and the servers that did not answer.
    pub(crate) async fn question_clients(&self, document: &Document) -> (Vec<(ClientProof, Witness)>, Vec<NodeName>) {
        let staged_for = document.staged.as_ref().and_then(|staged| (clock::now() - staged.time).to_std().ok());
        let question = WhoHas { address: document.address.clone(), calls_within: staged_for.unwrap_or_default() };
        let gathered = self.peers.gather(&question).await;
        let mut clients = Vec::new();
        for (server, witnesses) in gathered.answers {
            clients.extend(witnesses.into_iter().map(|witness| (judge(document, server.clone(), &witness), witness)));
        }
        // A client that has moved may linger on its old server.
        clients.sort_by(|(_, a), (_, b)| (&a.client.id, Reverse(a.since)).cmp(&(&b.client.id, Reverse(b.since))));
        clients.dedup_by(|(_, a), (_, b)| a.client.id == b.client.id);
        (clients, gathered.silent)
    }
}
