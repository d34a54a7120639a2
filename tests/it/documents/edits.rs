//! Writing, reading, listing and going back, over REST.

use std::time::Duration;

use floodwall_harness::{Backing, Reply, eventually, on_both_stores, stays};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::{column, put_bytes, put_if, revision};
use crate::start;

on_both_stores!(
    the_second_edit_of_one_version_is_refused,
    creating_never_overwrites,
    a_rollback_is_a_new_version_even_after_a_delete,
    history_keeps_fifty_versions_and_the_one_to_revert_to,
    a_timed_change_is_undone_after_a_restart_but_never_over_a_later_edit,
    a_long_poll_ends_with_its_own_document_or_prefix,
    a_config_of_one_mebibyte_comes_back_byte_for_byte,
);

async fn the_second_edit_of_one_version_is_refused(backing: Backing) {
    let server = start(&backing).await;
    let (rest, path) = (&server.admin, "/rules/db");
    rest.put(path, json!({"kind": "concurrency", "resource": "db", "limit": 20})).await.ok();
    let read = rest.get(path).await;
    let (tag, mut document) = (read.header("etag").unwrap(), read.ok());
    assert_eq!((tag, &document["name"]), (&*format!("\"{}\"", document["revision"]), &json!("db")));

    document["limit"] = json!(5);
    assert_eq!(put_if(rest, path, ("if-match", tag), document.clone()).await.ok()["limit"], 5);
    document["limit"] = json!(6);
    put_if(rest, path, ("if-match", tag), document).await.problem(412);
    Reply::to(rest.request(Method::DELETE, path).header("if-match", tag)).await.problem(412);
    assert_eq!(rest.get(path).await.ok()["limit"], 5);
}

async fn creating_never_overwrites(backing: Backing) {
    let server = start(&backing).await;
    let create = async |degraded| {
        put_if(&server.admin, "/switches/a", ("if-none-match", "*"), json!({"degraded": degraded})).await
    };
    create(true).await.ok();
    create(false).await.problem(412);
    assert_eq!(server.admin.get("/switches/a").await.ok()["degraded"], true);
    server.admin.delete("/switches/a").await.ok();
    server.admin.delete("/switches/a").await.problem(404);
    create(false).await.ok();
    let wish = json!({"degraded": true, "rollout": {"percent": 10}});
    assert_eq!(server.admin.put("/switches/wished", wish).await.problem(400)["field"], "rollout");
    assert_eq!(server.admin.put("/switches/%20a", json!({"degraded": true})).await.problem(400)["field"], "name");
}

async fn a_rollback_is_a_new_version_even_after_a_delete(backing: Backing) {
    let mut server = start(&backing).await;
    let (rest, path) = (server.admin.clone(), "/configs/team/app.yaml");
    let first = revision(put_bytes(&rest, path, "size: 1\n").await);
    put_bytes(&rest, &format!("{path}?reason=more%20room"), "size: 2\n").await.ok();
    let third = revision(put_bytes(&rest, path, "size: 3\n").await);
    assert!(revision(rest.post(&format!("{path}/rollback"), json!({"revision": first})).await) > third);
    assert_eq!(rest.get(path).await.text(), "size: 1\n");
    rest.delete(path).await.ok();
    rest.get(path).await.problem(404);

    server.restart().await;
    rest.post(&format!("{path}/rollback"), json!({"revision": third})).await.ok();
    assert_eq!(rest.get("/configs/team%2Fapp.yaml").await.text(), "size: 3\n");
    assert_eq!(rest.get(&format!("{path}?revision={first}")).await.text(), "size: 1\n");
    rest.post(&format!("{path}/rollback"), json!({"revision": 1})).await.problem(404);

    let history = &rest.get(&format!("{path}/history")).await.ok()["items"];
    assert_eq!(column(history, "action"), ["rollback", "delete", "rollback", "put", "put", "put"]);
    assert_eq!([&history[4]["actor"], &history[4]["reason"]], ["admin", "more room"]);
    assert_eq!(history[4]["diff"], "@@ -1 +1 @@\n-size: 1\n+size: 2\n");
    let page = rest.get(&format!("{path}/history?limit=2&page={third}")).await.ok();
    assert_eq!((&page["items"][0], page.get("next")), (&history[4], None));
    let trail = rest.get("/audit?action=config").await.ok();
    assert_eq!(column(&trail["items"], "revision"), column(history, "revision"));
}

async fn history_keeps_fifty_versions_and_the_one_to_revert_to(backing: Backing) {
    let server = start(&backing).await;
    put_bytes(&server.admin, "/configs/a", "settled").await.ok();
    for round in 0..55 {
        put_bytes(&server.admin, "/configs/a?revert_after=1h", format!("timed {round}")).await.ok();
    }
    put_bytes(&server.admin, "/configs/a?revert_after=1ms", "last").await.ok();
    eventually("it is as before all of them", async || server.admin.get("/configs/a").await.text() == "settled").await;
    put_bytes(&server.admin, "/configs/a", "plain").await.ok();
    assert_eq!(column(&server.admin.get("/configs/a/history").await.ok()["items"], "revision").len(), 50);
}

async fn a_timed_change_is_undone_after_a_restart_but_never_over_a_later_edit(backing: Backing) {
    let mut server = start(&backing).await;
    let (rest, degraded) = (server.admin.clone(), json!({"degraded": true}));
    rest.put("/switches/kept?revert_after=3s", degraded.clone()).await.ok();
    assert_eq!(rest.put("/switches/kept", degraded.clone()).await.ok().get("revert_at"), None);
    rest.put("/switches/old", json!({"degraded": false, "owner": "search"})).await.ok();
    assert!(rest.put("/switches/old?revert_after=3s", degraded.clone()).await.ok()["revert_at"].is_string());
    rest.put("/switches/new?revert_after=3s", degraded).await.ok();
    server.restart().await;

    eventually("the new one is gone", async || rest.get("/switches/new").await.status == 404).await;
    eventually("the old one is back", async || rest.get("/switches/old").await.ok()["owner"] == "search").await;
    stays(Duration::from_millis(400), "the edited one stays", async || rest.get("/switches/kept").await.status == 200)
        .await;
    let last = &rest.get("/switches/old/history").await.ok()["items"][0];
    assert_eq!([&last["action"], &last["actor"]], ["revert", "floodwall"]);
}

async fn a_long_poll_ends_with_its_own_document_or_prefix(backing: Backing) {
    let server = start(&backing).await;
    let rest = &server.admin;
    let seen = revision(put_bytes(rest, "/configs/app/a", "1").await);
    assert_eq!(rest.get(&format!("/configs/app/a?after={seen}&wait=50ms")).await.text(), "1");
    let polls = [
        format!("/configs/app/a?after={seen}"),
        format!("/configs?prefix=app/&after={seen}"),
        "/configs/new?after=0".into(),
    ];
    let changing = async {
        for (path, body) in [("/configs/apple", "other"), ("/configs/app/a", "2"), ("/configs/new", "made")] {
            // The result is the same either way, but a poll that is already open shows more.
            tokio::time::sleep(Duration::from_millis(60)).await;
            put_bytes(rest, path, body).await.ok();
        }
    };
    let (replies, ()) = tokio::join!(join_all(polls.iter().map(|path| rest.get(path))), changing);
    assert_eq!([replies[0].text(), replies[2].text()], ["2", "made"]);
    assert_eq!(replies[1].header("etag"), replies[0].header("etag"));

    let deleted = revision(rest.delete("/configs/app/a").await);
    let gone = rest.get(&format!("/configs/app/a?after={seen}")).await;
    assert_eq!((gone.status, gone.header("etag")), (404, Some(&*format!("\"{deleted}\""))));
}

async fn a_config_of_one_mebibyte_comes_back_byte_for_byte(backing: Backing) {
    let mut server = start(&backing).await;
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<_> = (0..1 << 20).map(|_| random.u8(..)).collect();
    assert_eq!(put_bytes(&server.admin, "/configs/page.html", &*bytes).await.ok()["size"], 1 << 20);
    put_bytes(&server.admin, "/configs/page.html", vec![0; (1 << 20) + 1]).await.problem(413);
    server.restart().await;
    let read = server.admin.get("/configs/page.html").await;
    assert!(read.body == bytes);
    assert_eq!(read.header("content-type"), Some("application/octet-stream"));
    assert_eq!(read.header("x-content-type-options"), Some("nosniff"));
    let tag = read.header("etag").unwrap();
    for (held, status) in [(tag, 304), (&format!("\"0\", W/{tag}"), 304), ("*", 304), ("\"0\", \"x\"", 200)] {
        let again = server.admin.request(Method::GET, "/configs/page.html").header("if-none-match", held);
        assert_eq!(Reply::to(again).await.status, status, "{held}");
    }
}

#[tokio::test]
async fn lists_come_in_pages_by_prefix_and_namespace() {
    let server = start(&Backing::Embedded).await;
    for name in ["a", "b/", "b/1", "b/2/x", "b%2Fhistory", "b/%E7%BB%93", "c", "b/elsewhere?namespace=other"] {
        put_bytes(&server.admin, &format!("/configs/{name}"), "x").await.ok();
    }
    server.admin.delete("/configs/b/1").await.ok();
    let first = server.admin.get("/configs?prefix=b/&limit=2").await.ok();
    assert_eq!(column(&first["items"], "name"), ["b/", "b/2/x"]);
    let rest =
        server.admin.get(&format!("/configs?prefix=b/&limit=2&page={}", first["next"].as_str().unwrap())).await.ok();
    assert_eq!((column(&rest["items"], "name"), rest.get("next")), (vec![json!("b/history"), json!("b/结")], None));
    put_bytes(&server.admin, "/configs/x/y/history", "x").await.problem(405);
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field() {
    let server = start(&Backing::Embedded).await;
    let degraded = r#"{"degraded": true}"#;
    for (path, body, field) in [
        ("/switches/a", r#"{"degrade": true}"#, "degrade"),
        ("/switches/a", r#"{"degraded": "yes"}"#, "degraded"),
        ("/switches/a", r#"{"degraded": true, "percent": 101}"#, "percent"),
        ("/switches/a", "[true]", "body"),
        ("/switches/a?revert=1m", degraded, "revert"),
        ("/switches/a?revert_after=0s", degraded, "revert_after"),
        ("/switches/a?revert_after=999999999years", degraded, "revert_after"),
        ("/switches/a?revert_after=1m&rollout_percent=5", degraded, "revert_after"),
        ("/switches/a?abort_on_rejection=true", degraded, "rollout_percent"),
        ("/switches/a?rollout_labels=zone", degraded, "rollout_labels"),
        ("/rules/a", r#"{"kind": "concurrency", "resource": "db", "limt": 1}"#, "limt"),
        ("/plans/a", r#"{"rules": {"r": {"kind": "timeout", "resource": "db"}}}"#, "rules.r.after"),
        ("/plans/a", "{}", "body"),
        ("/configs/a?format=xml", "", "format"),
    ] {
        assert_eq!(put_bytes(&server.admin, path, body).await.problem(400)["field"], field, "{path} {body}");
    }
    assert_eq!(server.admin.get("/switches").await.ok(), json!({"items": []}));
}

#[tokio::test]
async fn a_broken_file_is_refused_by_its_name_or_its_lasting_setting() {
    let server = start(&Backing::Embedded).await;
    put_bytes(&server.admin, "/configs/plain?format=json", "{}").await.ok();
    for path in ["/configs/a.json", "/configs/plain"] {
        let problem = put_bytes(&server.admin, path, "{\n  \"a\": ,\n}").await.problem(400);
        assert!(problem["detail"].as_str().unwrap().contains("line 2 column 8"), "{problem}");
    }
    put_bytes(&server.admin, "/configs/a.json?format=raw", "{ // a comment").await.ok();
}

#[tokio::test]
async fn only_operators_write_and_only_in_their_namespace() {
    let server = start(&Backing::Embedded).await;
    server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
    server.admin.put("/plans/a", json!({"switches": {"a": null}})).await.ok();
    let service = server.admin.with_token(&server.token("service").await);
    let made = server.admin.post("/tokens", json!({"name": "b", "role": "operator", "namespace": "b"})).await.ok();
    let neighbour = server.admin.with_token(made["token"].as_str().unwrap());
    for path in ["/switches", "/switches/a", "/switches/a/history", "/switches/a/proof", "/export"] {
        assert_eq!(service.get(path).await.status, 200, "{path}");
        neighbour.get(path).await.problem(403);
    }
    for rest in [service, neighbour] {
        rest.put("/switches/a", json!({"degraded": false})).await.problem(403);
        rest.delete("/switches/a").await.problem(403);
        rest.delete("/switches/a/drill").await.problem(403);
        rest.post("/switches/a/rollback", json!({"revision": 1})).await.problem(403);
        for path in [
            "/switches/a/promote",
            "/switches/a/abort",
            "/switches/a/drill",
            "/plans/a/apply",
            "/plans/a/undo",
            "/apply",
        ] {
            rest.post(path, Value::Null).await.problem(403);
        }
    }
}
