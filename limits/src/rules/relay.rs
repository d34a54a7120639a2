//! Takes a member's request to the namespace's owner, and answers it there.

use std::sync::Arc;
use std::time::Duration;

use floodwall_access::{Caller, Role};
use floodwall_fleet::{Question, Tenure};
use floodwall_guard::fleet::{MAX_ASKS, Reply, Request, RuleReply};
use floodwall_guard::rule::MAX_NAME_BYTES;
use floodwall_model::{Name, Namespace, Problem, ProblemKind};
use serde::{Deserialize, Serialize};

use super::Limits;
use super::set::RuleSet;

const ANSWER_WITHIN: Duration = Duration::from_secs(1);
const MOST_RULES: usize = 50_000;

#[derive(Serialize, Deserialize)]
struct Exchange(Namespace, Request);

impl Question for Exchange {
    const TOPIC: &'static str = "limits.exchange";
    type Answer = Reply;
}

impl Limits {
    /// Answers a client that asks for permits or places under fleet-wide rules.
    pub async fn exchange(&self, caller: &Caller, namespace: &Namespace, request: Request) -> Result<Reply, Problem> {
        caller.require(Role::Service, namespace)?;
        validate(&request)?;
        let judged_alone = request.judged_alone;
        let request = Request { member: format!("client {}", request.member), servers: 0, ..request };
        let reply = match self.current_set(namespace) {
            Some(set) => set.ask_owner(request).await?,
            None => no_such_rules(&request),
        };
        self.context.metrics.count_exchange(judged_alone);
        Ok(reply)
    }

    pub(super) fn answer_members(self: &Arc<Self>) {
        let limits = self.clone();
        self.context.around.peers.on_owned(move |tenure, Exchange(namespace, request)| {
            std::future::ready(limits.answer(tenure, &namespace, &request))
        });
    }

    fn answer(&self, tenure: Tenure, namespace: &Namespace, request: &Request) -> Result<Reply, Problem> {
        let reply = self.current_set(namespace).and_then(|set| set.pool(tenure).answer(request));
        reply.ok_or_else(|| Problem::new(ProblemKind::Unavailable, "the server that counts these limits is leaving"))
    }
}

impl RuleSet {
    pub(super) async fn ask_owner(&self, request: Request) -> Result<Reply, Problem> {
        // An owner takes a key in the store, so a namespace that has nothing to count gets none.
        if self.counted().is_empty() {
            return Ok(no_such_rules(&request));
        }
        self.context
            .around
            .peers
            .ask_owner(&self.subject, Exchange(self.namespace.clone(), request), ANSWER_WITHIN)
            .await
    }
}

fn no_such_rules(request: &Request) -> Reply {
    Reply { rules: vec![RuleReply::default(); request.rules.len()], ..Reply::default() }
}

fn validate(request: &Request) -> Result<(), Problem> {
    Name::in_field("member", &request.member)?;
    let keys = request
        .rules
        .iter()
        .flat_map(|rule| rule.permits.iter().map(|ask| &ask.key).chain(rule.places.iter().map(|ask| &ask.key)));
    if request.rules.len() > MOST_RULES || keys.clone().count() > MAX_ASKS {
        let detail = format!("a request holds at most {MOST_RULES} rules and {MAX_ASKS} asks");
        Err(Problem::new(ProblemKind::TooLarge, detail).in_field("rules"))
    } else if keys.flatten().any(|key| key.len() > MAX_NAME_BYTES) {
        Err(Problem::invalid("key", format!("may be at most {MAX_NAME_BYTES} bytes long; send a hash of a longer one")))
    } else if request.rules.iter().any(|rule| !(0.0..=1.0).contains(&rule.share)) {
        Err(Problem::invalid("share", "must be from 0 to 1"))
    } else {
        Ok(())
    }
}
