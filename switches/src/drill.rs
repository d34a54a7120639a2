//! Drills: a switch is degraded on a few clients for a short time, to learn whether its fallback still runs.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_access::{Caller, Reason, Role};
use floodwall_model::{Name, Problem, clock};
use serde::{Deserialize, Serialize};

use crate::document::Pending;
use crate::rollout::{check_at_rest, has_labels};
use crate::{Action, Address, ClientState, Content, Document, Documents, Kind, Percent, Switch};

const MOST_CLIENTS: usize = 20;
/// Clients report their reads each second, so a shorter drill could end before its evidence is in.
const SHORTEST: Duration = Duration::from_secs(3);
const LONGEST: Duration = Duration::from_secs(3600);

/// A drill to run.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DrillRequest {
    /// On how many of the clients that read the switch: 1 by default, 20 at most.
    pub clients: usize,
    /// For how long: 30s by default, from 3s to 1h.
    #[serde(with = "floodwall_model::duration")]
    #[schema(value_type = String)]
    pub duration: Duration,
    /// Only on clients that have all these labels.
    pub labels: BTreeMap<Name, Name>,
}

impl Default for DrillRequest {
    fn default() -> Self {
        Self { clients: 1, duration: Duration::from_secs(30), labels: BTreeMap::new() }
    }
}

/// A drill that is under way or over.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Drill {
    /// When it began.
    pub started: DateTime<Utc>,
    /// When it ends or ended.
    pub until: DateTime<Utc>,
    /// How it went on each client, by ID.
    pub clients: BTreeMap<Name, DrillVerdict>,
    /// Once it is over: whether the fallback ran on every one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed: Option<bool>,
}

/// How a drill went on one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DrillVerdict {
    /// The drill is not over.
    Running,
    /// Its code read the switch as degraded.
    Exercised,
    /// Its code never did.
    NotExercised,
    /// It was no longer connected at the end.
    Gone,
}

impl Documents {
    /// Starts a drill on clients chosen at random among those that read the switch.
    pub async fn start_drill(
        &self,
        caller: &Caller,
        address: &Address,
        request: &DrillRequest,
        reason: Option<&Reason>,
    ) -> Result<Document, Problem> {
        caller.require(Role::Operator, &address.namespace)?;
        if address.kind != Kind::Switch {
            return Err(Problem::invalid("kind", "only a switch can be drilled"));
        } else if !(1..=MOST_CLIENTS).contains(&request.clients) {
            return Err(Problem::invalid("clients", format!("must be from 1 to {MOST_CLIENTS}")));
        } else if !(SHORTEST..=LONGEST).contains(&request.duration) {
            return Err(Problem::invalid("duration", "must be from 3s to 1h"));
        }
        let (mut readers, _) = self.question_clients(&self.current(address)).await;
        readers.retain(|(proof, witness)| {
            witness.reads && proof.state != ClientState::Overridden && has_labels(&proof.client, &request.labels)
        });
        if readers.is_empty() {
            return Err(address.conflict("is read by no connected client that the drill could use"));
        }
        let chosen = fastrand::choose_multiple(readers, request.clients);
        let clients: BTreeMap<_, _> =
            chosen.into_iter().map(|(proof, _)| (proof.client.id, DrillVerdict::Running)).collect();
        self.commit_one(caller, address, reason, |batch, before| {
            check_at_rest(before)?;
            let live: Switch = before.live.content.as_ref().map(Content::parse).transpose()?.unwrap_or_default();
            if live.share() > Percent::NONE {
                return Err(address.conflict("is degraded already"));
            }
            let drill = Drill {
                started: batch.now,
                until: batch.now + request.duration,
                clients: clients.clone(),
                passed: None,
            };
            // With `until`, a client that loses the servers ends the drill by itself.
            let content = Content::json(&serde_json::json!({"degraded": true, "until": drill.until}));
            let detail = format!("on {} clients for {}", clients.len(), humantime::format_duration(request.duration));
            batch
                .write(before, Action::Drill, Some(content))
                .detail(detail)
                .then(Pending::Drill { live: before.live.id, drill });
            Ok(())
        })
        .await
    }

    /// Ends the drill now, and records how it went.
    pub async fn end_drill(
        &self,
        caller: &Caller,
        address: &Address,
        reason: Option<&Reason>,
    ) -> Result<Document, Problem> {
        caller.require(Role::Operator, &address.namespace)?;
        self.catch_up().await?;
        self.conclude_drill(caller, &self.current(address), reason).await
    }

    pub(crate) async fn conclude_drill(
        &self,
        caller: &Caller,
        document: &Document,
        reason: Option<&Reason>,
    ) -> Result<Document, Problem> {
        let none = || document.address.conflict("has no drill under way");
        let Some(Pending::Drill { drill, .. }) = document.pending() else { return Err(none()) };
        let (connected, _) = self.question_clients(document).await;
        let verdict = |id: &Name| match connected.iter().find(|(proof, _)| proof.client.id == *id) {
            Some((_, witness)) if witness.exercised == Some(document.changed) => DrillVerdict::Exercised,
            Some(_) => DrillVerdict::NotExercised,
            None => DrillVerdict::Gone,
        };
        let clients: BTreeMap<_, _> = drill.clients.keys().map(|id| (id.clone(), verdict(id))).collect();
        let exercised = clients.values().filter(|verdict| **verdict == DrillVerdict::Exercised).count();
        let detail = format!("the fallback ran on {exercised} of {} clients", clients.len());
        let result =
            Drill { started: drill.started, until: clock::now(), passed: Some(exercised == clients.len()), clients };
        self.commit_one(caller, &document.address, reason, |batch, before| {
            if before.changed != document.changed {
                return Err(none());
            }
            let step = batch.write(before, Action::DrillEnd, before.live.content.clone()).detail(&*detail);
            step.head.last_drill = Some(result.clone().into());
            Ok(())
        })
        .await
    }
}
