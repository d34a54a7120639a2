//! Large documents, read by many at once.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, Server, on_both_stores};
use floodwall_proto::v1::WatchDocumentsRequest;
use floodwall_proto::v1::documents_client::DocumentsClient;
use futures_util::future::join_all;
use futures_util::stream;
use reqwest::Method;
use serde_json::{Value, json};

use super::*;

const CONFIGS: usize = 16;

on_both_stores!(many_viewers_read_a_long_history);

/// 1 MiB, of which each line differs from that of any other `number`.
fn text(number: usize) -> String {
    format!("{number:02}{}\n", "x".repeat(MIB / 16 - 3)).repeat(16)
}

async fn put_config(server: &Server, name: &str, body: String) {
    Reply::to(server.admin.request(Method::PUT, &format!("/configs/{name}")).body(body)).await.ok();
}

async fn server_with_large_configs() -> Server {
    let server = capped(&Backing::Embedded, MEMORY_MIB).start().await;
    for number in 0..CONFIGS {
        put_config(&server, &format!("c{number:02}"), text(number)).await;
    }
    server
}

async fn many_viewers_read_a_long_history(backing: Backing) {
    let server = capped(&backing, MEMORY_MIB).start().await;
    for number in 0..20 {
        put_config(&server, "large", text(number)).await;
    }
    let viewer = server.admin.with_token(&server.token("viewer").await);
    for reply in join_all((0..10).map(|_| viewer.get("/configs/large/history"))).await {
        let history = reply.ok();
        let diffs: Vec<_> =
            history["items"].as_array().unwrap().iter().map(|it| it["diff"].as_str().unwrap()).collect();
        assert!(diffs.len() == 20 && diffs[0].contains("\n-18x") && diffs[19].contains("\n+00x"));
    }
    assert_unharmed(&server).await;
    assert_all_given_back(&server).await;
}

#[tokio::test]
async fn exports_and_listings_that_go_unread_share_one_copy() {
    let server = server_with_large_configs().await;
    let (viewer, mut unread) = (server.token("viewer").await, Vec::new());
    for path in ["/api/v1/export"; 7].into_iter().chain(["/v1/kv/?recurse"; 61]).chain(["/api/v1/configs/c00"; 300]) {
        let (status, socket) = leave_unread(&server, &viewer, path).await;
        assert_eq!(status, 200, "{path}");
        unread.push(socket);
    }
    assert_unharmed(&server).await;
    let pairs = server.admin.get("//v1/kv/?recurse").await.ok();
    assert!(pairs[CONFIGS - 1]["Value"] == BASE64_STANDARD.encode(text(CONFIGS - 1)));
    drop(unread);
    assert_all_given_back(&server).await;
}

#[tokio::test]
async fn an_export_shows_one_revision_and_can_be_applied_again() {
    let server = server_with_large_configs().await;
    let export = server.admin.request(Method::GET, "/export").send().await.unwrap();
    server.admin.delete(&format!("/configs/c{}", CONFIGS - 1)).await.ok();
    let apply = server.admin.request(Method::POST, "/apply").body(export.bytes().await.unwrap());
    let applied = Reply::to(apply).await.ok();
    assert_eq!((&applied["unchanged"], &applied["changes"][0]["change"]), (&json!(CONFIGS - 1), &json!("create")));
    assert!(server.admin.get(&format!("/configs/c{}", CONFIGS - 1)).await.text() == text(CONFIGS - 1));
    assert_all_given_back(&server).await;
}

#[tokio::test]
async fn a_fleet_gets_its_first_push_without_a_copy_for_each_client() {
    let server = server_with_large_configs().await;
    let mut documents = DocumentsClient::new(narrow_channel(&server).await).max_decoding_message_size(usize::MAX);
    let mut watch = async |configs: Vec<String>| {
        let first = WatchDocumentsRequest { configs, ..Default::default() };
        documents.watch(with_token(ADMIN_TOKEN, stream::iter([first]))).await.unwrap().into_inner()
    };
    let mut unread = Vec::new();
    for _ in 0..100 {
        unread.push(watch((0..CONFIGS).map(|number| format!("c{number:02}")).collect()).await);
    }
    let push = watch(vec!["c03".into(), "none".into()]).await.message().await.unwrap().unwrap();
    assert!(push.complete && push.documents[0].body == text(3) && push.documents[1].deleted);
    assert!((CONFIGS * MIB..2 * CONFIGS * MIB).contains(&memory_in_calls(&server.admin).await));
    assert_unharmed(&server).await;
}

#[tokio::test]
async fn a_list_of_large_rules_comes_in_short_pages() {
    let server = capped(&Backing::Embedded, MEMORY_MIB).start().await;
    let deny: Vec<_> = (0..3000).map(|number| format!("{number:0250}")).collect();
    for name in ["a", "b", "c"] {
        server
            .admin
            .put(&format!("/rules/{name}"), json!({"kind": "access", "resource": name, "deny": deny}))
            .await
            .ok();
    }
    let (first, second) = (server.admin.get("/rules").await.ok(), server.admin.get("/rules?page=b").await.ok());
    assert_eq!(
        [&first["next"], &second["items"][0]["name"], &second["next"]],
        [&json!("b"), &json!("c"), &Value::Null]
    );
}
