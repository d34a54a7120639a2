//! What an operator can do to etcd, through its JSON gateway.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{Etcd, Rest, eventually, within};

/// `ballast` in base64. It lies outside Floodwall's prefix.
const BALLAST: &str = "YmFsbGFzdA==";

/// The reply, which may be an error's, or null if there is none.
async fn ask(url: &str, method: &str, body: &Value) -> Value {
    let request = Rest::anonymous(url).request(Method::POST, &format!("//v3/{method}"));
    let reply = async { request.timeout(Duration::from_secs(10)).json(body).send().await?.json().await };
    reply.await.unwrap_or_default()
}

/// Asks until it works, since an election may be under way.
async fn insist(url: &str, method: &str, body: Value) -> Value {
    let mut reply = Value::Null;
    eventually(method, async || {
        reply = ask(url, method, &body).await;
        reply.is_object() && reply.get("error").is_none() && reply.get("code").is_none()
    })
    .await;
    reply
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Etcd {
    /// Waits until every member serves reads through a leader. Unlike `/health`, that holds during an alarm too.
    pub async fn wait_for_quorum(&self) {
        for url in &self.urls {
            insist(url, "kv/range", json!({"key": "AA=="})).await;
        }
    }

    /// Which member leads.
    pub async fn leader(&self) -> usize {
        let mut found = None;
        eventually("etcd has a leader", async || {
            for (member, url) in self.urls.iter().enumerate() {
                let status = ask(url, "maintenance/status", &json!({})).await;
                found = found.or((status["leader"].is_string() && status["leader"] == status["header"]["member_id"])
                    .then_some(member));
            }
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    /// Ends every lease.
    pub async fn revoke_every_lease(&self) {
        let listed = insist(&self.urls[0], "lease/leases", json!({})).await;
        assert_ne!(items(&listed["leases"]).count(), 0);
        for lease in items(&listed["leases"]) {
            // It may have ended meanwhile.
            ask(&self.urls[0], "lease/revoke", lease).await;
        }
    }

    /// Writes until etcd raises its alarm, and takes no more. JSON would be too slow for this.
    pub async fn fill(&self) {
        let mut client = etcd_client::Client::connect(&self.urls[..1], None).await.unwrap();
        within(Duration::from_secs(120), "etcd is full", async || {
            let put = client.put("ballast", vec![0; 1 << 20], None).await;
            put.is_err_and(|cause| cause.to_string().contains("space exceeded"))
        })
        .await;
    }

    /// Makes etcd forget all revisions but the newest, and what [`Self::fill`] wrote.
    pub async fn compact(&self) {
        let now = insist(&self.urls[0], "kv/deleterange", json!({"key": BALLAST})).await;
        let request = json!({"revision": now["header"]["revision"], "physical": true});
        eventually("etcd is compacted", async || {
            let reply = ask(&self.urls[0], "kv/compaction", &request).await;
            reply.get("header").is_some() || reply.to_string().contains("has been compacted")
        })
        .await;
    }

    /// Recovers from [`Self::fill`], as etcd's manual says to.
    pub async fn make_space(&self) {
        eventually("etcd has space", async || {
            self.compact().await;
            for url in &self.urls {
                insist(url, "maintenance/defragment", json!({})).await;
            }
            let raised = insist(&self.urls[0], "maintenance/alarm", json!({"action": "GET"})).await;
            for alarm in items(&raised["alarms"]) {
                let disarm = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": alarm["alarm"]});
                insist(&self.urls[0], "maintenance/alarm", disarm).await;
            }
            for url in &self.urls {
                if ask(url, "kv/put", &json!({"key": BALLAST})).await.get("header").is_none() {
                    return false;
                }
            }
            true
        })
        .await;
        insist(&self.urls[0], "kv/deleterange", json!({"key": BALLAST})).await;
    }
}
