//! Tokens, roles and the audit trail.

use floodwall_client::{ErrorKind, Status};
use floodwall_harness::{Backing, Rest, eventually, on_both_stores};
use serde_json::json;

use crate::{sdk, start};

on_both_stores!(
    a_token_works_until_it_is_revoked,
    a_bound_admin_stays_in_its_namespace,
    the_audit_trail_says_who_did_what,
    an_expired_token_loses_its_streams,
    a_rotated_secret_works_through_its_grace_only,
    whoever_holds_the_store_can_have_an_admin_token,
);

async fn a_token_works_until_it_is_revoked(backing: Backing) {
    let mut server = start(&backing).await;
    let token = server.token("viewer").await;
    server.restart().await;
    let viewer = server.admin.with_token(&token);
    viewer.get("/servers").await.ok();
    viewer.post("/tokens", json!({"name": "mine", "role": "admin"})).await.problem(403);
    assert!(!server.admin.get("/tokens").await.text().contains(&token));

    let client = sdk([&server.url]).token(&token).connect().await.unwrap();
    assert_eq!(server.admin.get("/clients").await.ok()["items"][0]["id"], client.id());
    server.admin.delete("/tokens/viewer").await.ok();
    viewer.get("/servers").await.problem(401);
    eventually("its stream has ended", async || {
        matches!(client.status(), Status::Disconnected { cause: Some(cause), .. } if cause.kind == ErrorKind::Unauthenticated)
    })
    .await;
    assert!(!server.process.log().contains(&token));
}

async fn a_bound_admin_stays_in_its_namespace(backing: Backing) {
    let server = start(&backing).await;
    let created = server.admin.post("/tokens", json!({"name": "team", "role": "admin", "namespace": "a"})).await.ok();
    let team = server.admin.with_token(created["token"].as_str().unwrap());
    team.post("/tokens", json!({"name": "inside", "role": "operator", "namespace": "a"})).await.ok();
    team.post("/tokens", json!({"name": "beside", "role": "viewer", "namespace": "b"})).await.problem(403);
    team.post("/tokens", json!({"name": "above", "role": "viewer"})).await.problem(403);
    team.delete("/tokens/admin").await.problem(403);
    team.get("//metrics").await.problem(403);
    assert_eq!(team.get("/tokens").await.ok()["items"].as_array().unwrap().len(), 2);
    assert_eq!(team.get("/audit").await.ok()["items"].as_array().unwrap().len(), 2);
    server.admin.delete("/tokens/admin").await.problem(409);
}

async fn the_audit_trail_says_who_did_what(backing: Backing) {
    let server = start(&backing).await;
    for name in ["a", "b", "c"] {
        server.run(&["token", "create", name, "--role", "viewer"]).await.ok();
    }
    server.run(&["token", "revoke", "b"]).await.ok();

    let first = server.admin.get("/audit?action=token.create&actor=admin&limit=2").await.ok();
    assert_eq!([&first["items"][0]["subject"], &first["items"][1]["subject"]], ["c", "b"]);
    let rest = server.admin.get(&format!("/audit?actor=admin&page={}", first["next"].as_str().unwrap())).await.ok();
    assert_eq!((&rest["items"][0]["subject"], rest.get("next")), (&json!("a"), None));
    let table = server.run(&["audit", "--subject", "b", "--since", "1h"]).await.ok();
    assert!(table.lines().nth(1).unwrap().contains("token.revoke"), "{table}");
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field() {
    let server = start(&Backing::Embedded).await;
    for (body, field) in [
        (json!({"name": "a", "role": "root"}), "role"),
        (json!({"name": " a", "role": "viewer"}), "name"),
        (json!({"name": "a", "role": "viewer", "namepsace": "x"}), "namepsace"),
        (json!({"name": "floodwall", "role": "viewer"}), "name"),
        (json!({"role": "viewer"}), "name"),
    ] {
        assert_eq!(server.admin.post("/tokens", body).await.problem(400)["field"], field);
    }
    let viewer = json!({"name": "a", "role": "viewer"});
    assert_eq!(server.admin.post("/tokens?namespace=x", viewer).await.problem(400)["field"], "namespace");
    assert_eq!(server.admin.delete("/tokens/%20a").await.problem(400)["field"], "name");
    server.admin.post("/tokens", json!({"name": "admin", "role": "viewer"})).await.problem(409);
    server.admin.post("/tokens", json!({"name": "x".repeat(300_000)})).await.problem(413);
    server.admin.put("/tokens", json!({})).await.problem(405);
    server.admin.get("/nothing").await.problem(404);
    Rest::anonymous(&server.url).get("/nothing").await.problem(401);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_token_is_known_to_every_server_at_once() {
    let backing = Backing::etcd().await;
    let (first, second) = (start(&backing).await, start(&backing).await);
    let viewer = second.admin.with_token(&first.token("viewer").await);
    assert_eq!(viewer.get("/servers").await.ok()["items"].as_array().unwrap().len(), 2);
    first.admin.delete("/tokens/viewer").await.ok();
    eventually("the second server refuses it", async || viewer.get("/servers").await.status == 401).await;
}

async fn an_expired_token_loses_its_streams(backing: Backing) {
    let server = start(&backing).await;
    let token = server.run(&["token", "create", "brief", "--role", "viewer", "--expires-in", "3s"]).await.ok();
    let client = sdk([&server.url]).token(&token).connect().await.unwrap();
    eventually("its stream has ended", async || matches!(client.status(), Status::Disconnected { .. })).await;
    server.admin.with_token(token.trim()).get("/servers").await.problem(401);

    server.admin.post("/tokens", json!({"name": "guest", "role": "admin", "expires_in": "1h"})).await.ok();
    server.admin.delete("/tokens/admin").await.problem(409);
}

async fn a_rotated_secret_works_through_its_grace_only(backing: Backing) {
    let server = start(&backing).await;
    let works = async |secret: &str| server.admin.with_token(secret.trim()).get("/servers").await.status == 200;
    let first = server.token("service").await;
    let client = sdk([&server.url]).token(&first).connect().await.unwrap();

    let second = server.run(&["token", "rotate", "service"]).await.ok();
    assert!(works(&first).await && works(&second).await);
    assert!(matches!(client.status(), Status::Connected { .. }));

    let third = server.run(&["token", "rotate", "service", "--grace", "0s"]).await.ok();
    assert_eq!([works(&first).await, works(&second).await, works(&third).await], [false, false, true]);
    eventually("the first one's stream has ended", async || matches!(client.status(), Status::Disconnected { .. }))
        .await;
}

async fn whoever_holds_the_store_can_have_an_admin_token(backing: Backing) {
    let mut server = start(&backing).await;
    server.stop().await;
    let token = crate::on_store(&server, &backing, &["recover-admin"]).await.ok();
    server.restart().await;
    server.admin.with_token(token.trim()).delete("/tokens/admin").await.ok();
}
