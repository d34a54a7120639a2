//! Every route of the OpenAPI document, with no token, with each role, and from another namespace.

use floodwall_harness::{Backing, Reply, Rest};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::start;

const ROLES: [&str; 4] = ["viewer", "service", "operator", "admin"];

/// The least role, as the manual gives it.
fn least_role(method: &Method, route: &str) -> &'static str {
    let for_applications = ["/ids", "/check", "/{id}", "/heartbeat", "/take", "/confirm", "/acknowledge"];
    if route.starts_with("/tokens") || route == "/backup" {
        "admin"
    } else if method == Method::GET {
        "viewer"
    } else if for_applications.iter().any(|end| route.ends_with(end)) || route == "/stock/{name}/release" {
        "service"
    } else {
        "operator"
    }
}

/// Whether a bound token is served whatever its namespace: with what all share, or with only its own part.
fn serves_any_namespace(method: &Method, route: &str) -> bool {
    let lists =
        ["/alerts", "/audit", "/servers", "/tokens", "/generators", "/generators/{name}", "/generators/{name}/range"];
    route.starts_with("/ids") || route.starts_with("/tokens/") || (method == Method::GET && lists.contains(&route))
}

fn sample(field: &str) -> Option<Value> {
    Some(match field {
        "revision" | "percent" | "total" | "ticket" | "left" => json!(1),
        "resource" | "buyer" | "name" => json!("sample"),
        "from" | "to" => json!("2026-01-01T00:00:00Z"),
        "address" => json!("127.0.0.1:8080"),
        "ttl" => json!("10s"),
        "role" => json!("viewer"),
        _ => return None,
    })
}

/// Input is read before the permission is checked, so this adds each field that the server misses.
async fn status(rest: &Rest, method: &Method, route: &str) -> u16 {
    let path: Vec<_> = route.split('/').map(|part| if part.starts_with('{') { "1" } else { part }).collect();
    let mut fields = Map::new();
    loop {
        let request = rest.request(method.clone(), &path.join("/"));
        let reply = Reply::to(if method == Method::GET { request.query(&fields) } else { request.json(&fields) }).await;
        let field = (reply.status == 400).then(|| reply.json()["field"].as_str().map(String::from)).flatten();
        match field.filter(|field| !fields.contains_key(field)).and_then(|field| Some((sample(&field)?, field))) {
            Some((value, field)) => drop(fields.insert(field, value)),
            None => return reply.status,
        }
    }
}

#[tokio::test]
async fn every_route_refuses_just_those_whom_it_should() {
    let server = start(&Backing::Embedded).await;
    let mut holders = Vec::new();
    for role in &ROLES[..3] {
        holders.push(server.admin.with_token(&server.token(role).await));
    }
    holders.push(server.admin.clone());
    let bound =
        server.admin.post("/tokens", json!({"name": "bound", "role": "admin", "namespace": "other"})).await.ok();
    let bound = server.admin.with_token(bound["token"].as_str().unwrap());

    let (document, mut walked, mut wrong) = (server.admin.get("/openapi.json").await.ok(), 0, Vec::new());
    for (path, operations) in document["paths"].as_object().unwrap() {
        let route = path.strip_prefix("/api/v1").unwrap();
        for method in operations.as_object().unwrap().keys().map(|name| name.to_uppercase().parse().unwrap()) {
            let least = ROLES.iter().position(|role| *role == least_role(&method, route)).unwrap();
            let by_role = holders.iter().zip(ROLES).enumerate().map(|(rank, (rest, role))| (role, rest, rank >= least));
            for (who, rest, may) in by_role.chain([("bound", &bound, serves_any_namespace(&method, route))]) {
                let status = status(rest, &method, route).await;
                if may == (status == 403) || status == 401 || status >= 500 {
                    wrong.push(format!("{method} {route} gave {who} {status}"));
                }
            }
            assert_eq!(status(&Rest::anonymous(&server.url), &method, route).await, 401, "{method} {route}");
            walked += 1;
        }
    }
    assert!(wrong.is_empty() && walked > 80, "of {walked} calls: {wrong:#?}");
}
