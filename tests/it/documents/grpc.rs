//! Documents over plain gRPC, as a client in another language would use them.

use floodwall_client::documents::Kind;
use floodwall_client::{ErrorKind, Revision};
use floodwall_harness::{ADMIN_TOKEN, Backing, Server, eventually, on_both_stores};
use floodwall_proto::v1::documents_client::DocumentsClient;
use floodwall_proto::v1::{
    ClientInfo, DocumentKind, DocumentOutcome, DocumentPush, DocumentsApplied, WatchDocumentsRequest,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Streaming};

use super::put_bytes;
use crate::{sdk, start};

on_both_stores!(one_transaction_is_one_push, a_rollout_aborts_when_its_clients_fail_more_than_the_others);

async fn watch(server: &Server, id: &str) -> (mpsc::UnboundedSender<WatchDocumentsRequest>, Streaming<DocumentPush>) {
    let (requests, outgoing) = mpsc::unbounded_channel();
    let client = ClientInfo { id: id.into(), app: "raw".into(), labels: [("id".into(), id.into())].into() };
    requests.send(WatchDocumentsRequest { client: Some(client), ..Default::default() }).unwrap();
    let mut request = Request::new(UnboundedReceiverStream::new(outgoing));
    request.metadata_mut().insert("authorization", format!("Bearer {ADMIN_TOKEN}").parse().unwrap());
    let channel = tonic::transport::Endpoint::from_shared(server.url.clone()).unwrap().connect().await.unwrap();
    (requests, DocumentsClient::new(channel).watch(request).await.unwrap().into_inner())
}

async fn one_transaction_is_one_push(backing: Backing) {
    let server = start(&backing).await;
    let rule = json!({"kind": "timeout", "resource": "db", "after": "1s"});
    server.admin.put("/switches/old", json!({"degraded": true})).await.ok();
    server
        .admin
        .put("/plans/p", json!({"switches": {"new": {"degraded": true}, "old": null}, "rules": {"db": rule}}))
        .await
        .ok();
    // It goes on listening with its own half of the stream closed, as grpcurl does.
    let (_, mut pushes) = watch(&server, "a").await;
    let first = pushes.message().await.unwrap().unwrap();
    assert_eq!((first.complete, first.documents.len()), (true, 1));

    let applied = server.admin.post("/plans/p/apply", Value::Null).await.ok();
    let mut push = pushes.message().await.unwrap().unwrap();
    push.documents.sort_by_key(|document| document.name.clone());
    let told: Vec<_> = push.documents.iter().map(|document| (&*document.name, document.deleted)).collect();
    assert_eq!((told, push.complete), (vec![("db", false), ("new", false), ("old", true)], false));
    assert_eq!(
        (json!(push.revision), serde_json::from_slice(&push.documents[0].body).ok()),
        (applied["revision"].clone(), Some(rule))
    );
}

async fn a_rollout_aborts_when_its_clients_fail_more_than_the_others(backing: Backing) {
    let server = start(&backing).await;
    let (canary, other) = (watch(&server, "canary").await, watch(&server, "other").await);
    for (switch, margin) in [("tolerant", 0.5), ("strict", 0.1)] {
        let path = format!("/switches/{switch}?rollout_labels=id=canary&abort_on_errors={margin}");
        server.admin.put(&path, json!({"degraded": true})).await.ok();
    }
    let last = async |switch| server.admin.get(&format!("/switches/{switch}/history")).await.ok()["items"][0].clone();
    eventually("the strict one is aborted", async || {
        canary.0.send(WatchDocumentsRequest { calls: 100, errors: 70, ..Default::default() }).unwrap();
        other.0.send(WatchDocumentsRequest { calls: 100, errors: 30, ..Default::default() }).unwrap();
        last("strict").await["action"] == "abort"
    })
    .await;
    assert!(last("strict").await["detail"].as_str().unwrap().contains("70.0% of its clients' calls failed, and 30.0%"));
    assert_eq!(last("tolerant").await["action"], "stage");
}

#[tokio::test]
async fn the_sdk_writes_with_conditions_and_lists_more_than_one_message_holds() {
    let server = start(&Backing::Embedded).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    let create = async || client.edit(Kind::Config, "a").if_revision(Revision::ZERO).reason("first").put("1").await;
    let created = create().await.unwrap();
    assert_eq!(create().await.unwrap_err().kind, ErrorKind::Outdated);
    client.edit(Kind::Config, "a").if_revision(created).delete().await.unwrap();
    assert_eq!(client.document(Kind::Config, "a").await.unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(client.edit(Kind::Rule, "a").put("{}").await.unwrap_err().field.as_deref(), Some("kind"));
    for n in 0..5 {
        put_bytes(&server.admin, &format!("/configs/big/{n}"), vec![n; 1 << 20]).await.ok();
    }
    let listed = client.documents(Kind::Config, "big/").await.unwrap();
    assert_eq!(listed.iter().map(|document| document.body[0]).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn only_a_rejection_of_the_staged_version_aborts_its_rollout() {
    let server = start(&Backing::Embedded).await;
    let (requests, mut pushes) = watch(&server, "canary").await;
    let mut next = async || pushes.message().await.unwrap().unwrap();
    next().await;
    let mut staged_at = Vec::new();
    for (name, audience) in [("others", "other"), ("early", "canary"), ("staged", "canary")] {
        let path = format!("/switches/{name}?rollout_labels=id={audience}&abort_on_rejection=true");
        server.admin.put(&path, json!({"degraded": true})).await.ok();
        if audience == "canary" {
            staged_at.push(next().await.revision);
        }
    }
    let reject = |name: &str, revision, receipt| {
        let (kind, name, rejection) = (DocumentKind::Switch.into(), name.into(), "no".into());
        let outcomes = vec![DocumentOutcome { kind, name, rejection, ..Default::default() }];
        let applied = Some(DocumentsApplied { revision, outcomes });
        requests.send(WatchDocumentsRequest { applied, receipt, ..Default::default() }).unwrap();
    };
    reject("early", staged_at[0] - 1, 0);
    reject("others", staged_at[1], 0);
    reject("staged", staged_at[1], 7);
    assert_eq!(next().await, DocumentPush { receipt: 7, ..Default::default() });
    drop((requests, pushes));

    let is_staged =
        async |name| server.admin.get(&format!("/switches/{name}/history")).await.ok()["items"][0]["action"] == "stage";
    eventually("it is aborted", async || !is_staged("staged").await).await;
    assert!(is_staged("early").await && is_staged("others").await);
}
