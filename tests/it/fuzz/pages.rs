//! What the running server parses outside its OpenAPI document: the dashboard's forms, and the bridges' calls.
//!
//! No call here can register an instance, so none can give the server an address to probe.

use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, fuzz_text};
use reqwest::Method;
use serde_json::json;

use super::runtime;
use crate::start;

/// A method, a path, and the query to mutate.
const QUERIES: [&str; 19] = [
    "GET rules rules=p&rules_page=1",
    "GET search results=a&results_page=2",
    "GET history kind=rule&name=pay&before=9007199254740991",
    "GET traffic/resource name=pay&window=5m",
    "GET traffic/limit name=pay&kind=breaker",
    "GET generator name=default&id=636507967185264641",
    "GET audit action=rule&subject=pay&actor=admin",
    "GET rule/edit kind=rate&limit=5&key_limits=a%3D1",
    "GET sign-in next=/rules%3Fa%3D1",
    "POST rule/preview revision=0&kind=rate&resource=r&limit=5&per=1s&per_key=true&key_limits=a%3D1%0Ab%3D2",
    "POST config/preview name=a.yaml&revision=1&format=yaml&body=a:+1%0D%0Ab:+2",
    "POST switch/edit name=a&degraded=true&percent=12.5&revert_after=10m&reason=slow",
    "POST stock/set name=shoes&total=10&hold=15m&is_new=false",
    "GET v1/kv/a keys&separator=/&index=1&wait=1ms",
    "GET v1/kv/floodwall/sentinel/ keys&separator=a",
    "PUT v1/kv/b cas=0&flags=0",
    "GET v1/health/service/web passing=1&tag=a&ns=default",
    "GET api/v1/prometheus/targets service=web&service=a1",
    "GET api/v1/gateway/check resource=r&key=header:x-user&cost=2&proxies=1&resource=s&caller=none&for=nginx",
];

#[test]
fn no_query_or_form_makes_the_server_fail() {
    let runtime = runtime();
    let (server, cookie) = runtime.block_on(async {
        let server = start(&Backing::Embedded).await;
        server.admin.put("/rules/pay", json!({"kind": "rate", "resource": "pay", "limit": 1})).await.ok();
        server.admin.put("/configs/a.yaml", json!({"a": 1})).await.ok();
        let sign_in = server.admin.request(Method::POST, &format!("//sign-in?token={ADMIN_TOKEN}"));
        let signed_in = Reply::to(sign_in.header("floodwall-script", "1")).await;
        (server, signed_in.header("set-cookie").unwrap().split(';').next().unwrap().to_owned())
    });
    let request = |method: &str, target: &str| {
        let request = server.admin.request(method.parse().unwrap(), &format!("//{target}"));
        request.header("cookie", &cookie).header("floodwall-script", "1").header("floodwall-token", ADMIN_TOKEN)
    };
    let is_accepted = |request| {
        let reply = runtime.block_on(Reply::to(request));
        assert!(reply.status < 500, "{}: {}", reply.status, reply.text());
        reply.status == 200
    };
    for call in QUERIES {
        let [method, path, query] = Vec::from_iter(call.split(' ')).try_into().unwrap();
        // The first value of a parameter counts for Consul's clients, and it keeps a blocking query short.
        let start = if path.starts_with("v1/") { "wait=1ms&" } else { "" };
        fuzz_text(40, &[query], |query| is_accepted(request(method, &format!("{path}?{start}{query:.5000}"))));
    }
    fuzz_text(100, &[r#"{"context": {"targetingKey": "7", "plan": 1}}"#], |body| {
        is_accepted(request("POST", "ofrep/v1/evaluate/flags").body(body.to_owned()))
    });
    assert!(!server.process.log().contains("panicked"));
}
