//! What is done between rounds, straight to the servers: setting up, opening sales, and auditing.

use floodwall_harness::{Rest, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::history::{Audit, Event, History};
use crate::load::{self, GREEDY, GREEDY_QUOTA, status_of};

pub(crate) struct Tokens {
    pub(crate) revoked: String,
    pub(crate) greedy: String,
}

/// Makes the documents and tokens that the load works with.
pub(crate) async fn set_up(admin: &Rest) -> Tokens {
    let (on, off) = (json!({"degraded": true}), json!({"degraded": false}));
    let mut documents = load::twins(0);
    documents["configs"]["contested"] = json!({"text": load::FIRST_MARK});
    documents["switches"] = json!({"always": on, "planned-a": off, "planned-b": off});
    documents["plans"] = json!({"both": {"switches": {"planned-a": on, "planned-b": on}}});
    documents["rules"] = json!({"shut": {"kind": "rate", "resource": "shut", "limit": 0, "per": "1s"}});
    documents["rules"]["limited"] = load::limit_rule(load::BURST);
    admin.post("/apply", documents).await.ok();
    admin.put(&format!("/quotas/{GREEDY}"), json!({"limit": format!("{GREEDY_QUOTA}B")})).await.ok();
    let make = async |token| admin.post("/tokens", token).await.ok()["token"].as_str().unwrap().to_owned();
    let revoked = make(json!({"name": "revoked", "role": "admin"})).await;
    admin.delete("/tokens/revoked").await.ok();
    Tokens { revoked, greedy: make(json!({"name": GREEDY, "role": "admin", "namespace": GREEDY})).await }
}

/// Repeats a `PUT` until it is acknowledged, and returns the reply.
async fn put(admin: &Rest, path: &str, body: Value) -> Value {
    let mut written = None;
    eventually(&format!("PUT {path} is acknowledged"), async || {
        let reply = admin.put(path, body.clone()).await;
        written = (reply.status != 503).then(|| reply.ok());
        written.is_some()
    })
    .await;
    written.unwrap()
}

/// Writes through a server, which then shows every earlier change. Returns the revision.
pub(crate) async fn barrier(admin: &Rest) -> u64 {
    put(admin, "/switches/barrier", json!({"degraded": false})).await["revision"].as_u64().unwrap()
}

pub(crate) async fn open_sale(cluster: &Cluster, history: &History, sale: &str, total: u64) {
    let start = history.now();
    put(&cluster.nodes[0].server.admin, &format!("/stock/{sale}"), json!({"total": total})).await;
    history.note("operator", start, Event::Offer { sale: sale.into(), total });
}

/// A server that ran with its clock ahead, and has restarted since, issues no IDs until this is done.
pub(crate) async fn clear_clock_reports(cluster: &Cluster) {
    for node in &cluster.nodes {
        let admin = &node.server.admin;
        if admin.post("/ids", Value::Null).await.text().contains("clock clear") {
            drop(status_of(admin.request(Method::DELETE, &format!("/clock-reports/{}", node.name))).await);
        }
    }
}

/// Records what each server holds.
pub(crate) async fn audit(cluster: &Cluster, history: &History, sale: &str) {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    for admin in cluster.nodes.iter().map(|node| &node.server.admin) {
        let start = history.now();
        barrier(admin).await;
        let visitors = admin.get("/services/visitors").await.ok();
        let winners = admin.get(&format!("/stock/{sale}/winners?after=0&limit=1000")).await.ok();
        let greedy = admin.get(&format!("/configs?namespace={GREEDY}")).await.ok();
        let ticket = |winner: &Value| (winner["ticket"].as_u64().unwrap(), text(&winner["buyer"]));
        let audit = Audit {
            contested: admin.get("/configs/contested").await.text(),
            twin: admin.get("/configs/twin-a.json").await.ok().as_u64().unwrap(),
            visitors: visitors["instances"].as_array().unwrap().iter().map(|one| text(&one["id"])).collect(),
            sale: sale.into(),
            tickets: winners["items"].as_array().unwrap().iter().map(ticket).collect(),
            greedy_configs: greedy["items"].as_array().unwrap().len(),
        };
        history.note("operator", start, Event::Audit(audit));
    }
}
