//! Three times as many calls as a fleet-wide limit allows, from applications and from a gateway.

use fastrand::Rng;
use floodwall_client::traffic::Call;
use floodwall_client::{Error, ErrorKind};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Application, Load, STEADY, insist, status_of};
use crate::history::Event;

/// Calls a second.
pub(crate) const RATE: u64 = 30;
pub(crate) const BURST: u64 = 10;
const CALL_EVERY_MS: u64 = 30;
/// Each application fetches for 200 ms of its demand.
pub(crate) const MOST_PREFETCHED: u64 = STEADY.len() as u64 * 200_u64.div_ceil(CALL_EVERY_MS);

pub(crate) fn limit_rule(burst: u64) -> Value {
    json!({"kind": "rate", "resource": "limited", "limit": RATE, "per": "1s", "burst": burst, "scope": "fleet"})
}

impl Load<'_> {
    pub(super) async fn call_limited(&self, Application { name, client, .. }: &Application) {
        let guard = insist(async || client.guard().await).await;
        while self.after(CALL_EVERY_MS).await {
            let calling = async { Ok(guard.enter(Call::to("limited")).await.is_ok()) };
            self.history.call(name, calling, Event::Limited).await;
        }
    }

    pub(super) async fn check_at_gateway(&self, application: &Application, mut random: Rng) {
        let servers = application.rest();
        while self.after(100).await {
            let request = servers[random.usize(..servers.len())].request(Method::POST, "/check");
            let checking = async {
                match status_of(request.json(&json!({"resource": "limited"}))).await? {
                    status @ (200 | 429) => Ok(status == 200),
                    503 => Err(Error::new(ErrorKind::Unavailable, "503")),
                    status => panic!("a check got {status}"),
                }
            };
            self.history.call("gateway", checking, Event::Limited).await;
        }
    }
}
