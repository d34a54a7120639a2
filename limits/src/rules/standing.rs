//! Who counts a namespace's limits, and who has fallen back to a share.

use std::sync::Arc;
use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_fleet::Question;
use floodwall_guard::fleet::RuleStanding;
use floodwall_model::{Alert, Namespace, NodeName, Problem};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Limits;
use super::set::RuleSet;

/// One late answer is not worth an alert.
const ALERT_AFTER: Duration = Duration::from_secs(1);

/// The state of one namespace's rate and concurrency rules on the servers.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct LimitStandings {
    /// The server that counts them, if one does and has answered.
    pub owner: Option<NodeName>,
    /// Each rule, as the owner sees it.
    pub items: Vec<RuleStanding>,
    /// The servers that cannot reach an owner, and judge checks by their shares.
    pub on_shares: Vec<CutOffServer>,
    /// Servers that did not answer.
    pub silent_servers: Vec<NodeName>,
}

/// A server that judges checks by its shares.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct CutOffServer {
    /// Its name.
    pub node: NodeName,
    /// For how many seconds it has done so.
    pub seconds: u64,
}

#[derive(Serialize, Deserialize)]
struct HowAreLimits(Namespace);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct OnOneServer {
    /// Only from the owner.
    pub(super) rules: Option<Vec<RuleStanding>>,
    pub(super) cut_off_for: Option<Duration>,
}

impl Question for HowAreLimits {
    const TOPIC: &'static str = "limits.standing";
    type Answer = OnOneServer;
}

impl Limits {
    /// Asks all servers how the namespace's limits stand.
    pub async fn standings(&self, caller: &Caller, namespace: &Namespace) -> Result<LimitStandings, Problem> {
        caller.require(Role::Viewer, namespace)?;
        let gathered = self.context.around.peers.gather(&HowAreLimits(namespace.clone())).await;
        let mut all =
            LimitStandings { owner: None, items: Vec::new(), on_shares: Vec::new(), silent_servers: gathered.silent };
        for (node, OnOneServer { rules, cut_off_for }) in gathered.answers {
            all.on_shares.extend(cut_off_for.map(|time| CutOffServer { node: node.clone(), seconds: time.as_secs() }));
            if let Some(rules) = rules {
                (all.owner, all.items) = (Some(node), rules);
            }
        }
        Ok(all)
    }

    /// What this server knows to be wrong.
    pub fn alerts(&self) -> Vec<Alert> {
        let node = self.context.around.servers.node();
        let mut alerts = Vec::new();
        for set in self.all_sets() {
            let OnOneServer { rules, cut_off_for } = set.standing();
            let mut raise = |kind: &str, subject: &str, message| {
                alerts.push(Alert {
                    kind: kind.into(),
                    namespace: Some(set.namespace.clone()),
                    subject: subject.into(),
                    message,
                });
            };
            if cut_off_for.is_some_and(|time| time > ALERT_AFTER) {
                let message = format!(
                    "Server {node} cannot reach the server that counts the limits, and enforces only its share of each. \
                     Check the store, and the network between the servers."
                );
                raise("limits_on_shares", node, message);
            }
            for RuleStanding { rule, members, silent, .. } in rules.into_iter().flatten().filter(|rule| rule.silent > 0)
            {
                let message = format!(
                    "{silent} of the {members} processes that share limit {rule:?} have gone silent. Their shares are \
                     kept for them for up to 15 seconds."
                );
                raise("limit_members_silent", &rule, message);
            }
        }
        alerts
    }

    pub(super) fn answer_standings(self: &Arc<Self>) {
        let limits = self.clone();
        let answer = move |HowAreLimits(namespace)| limits.current_set(&namespace).map(|set| set.standing());
        self.context.around.peers.on(move |question| answer(question).unwrap_or_default());
    }
}

impl RuleSet {
    pub(super) fn standing(&self) -> OnOneServer {
        let rules = self.owned_now().map(|owned| owned.pool.standings());
        OnOneServer { rules, cut_off_for: self.member.standing().cut_off_for }
    }
}
