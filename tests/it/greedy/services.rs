//! A service whose instances are large, read in many ways at once.

use floodwall_harness::{ADMIN_TOKEN, Backing, Server};
use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{DiscoverRequest, ServiceSubscription, WatchServicesRequest};
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::*;

const INSTANCES: usize = 600;

/// Its one service holds 9 MiB. Each instance has the keys `k0` to `k59`, so that many filters match them all.
async fn server_with_a_large_service() -> Server {
    let server = capped(&Backing::Embedded, MEMORY_MIB).start().await;
    let keys = (0..60).map(|number| (format!("k{number}"), json!("v")));
    let metadata = serde_json::Map::from_iter(keys.chain([("filler".into(), json!("x".repeat(15_000)))]));
    let instance = json!({"address": "127.0.0.1:1", "ttl": "1h", "metadata": metadata});
    let register =
        async |number| server.admin.put(&format!("/services/big/instances/i{number}"), instance.clone()).await;
    stream::iter(0..INSTANCES).for_each_concurrent(16, async |number| drop(register(number).await.ok())).await;
    server
}

#[tokio::test]
async fn listings_past_a_tokens_share_are_refused() {
    let server = server_with_a_large_service().await;
    let (viewer, mut unread) = (server.token("viewer").await, Vec::new());
    for number in 0..30 {
        unread.push(leave_unread(&server, &viewer, &format!("/api/v1/services/big?metadata=k{number}=v")).await);
    }
    assert_eq!([unread[0].0, unread[29].0], [200, 429]);
    let others =
        ["/v1/health/service/big", "/v1/catalog/service/big", "/v1/agent/services", "/api/v1/prometheus/targets"];
    for path in others {
        assert_eq!(leave_unread(&server, &viewer, path).await.0, 429, "{path}");
    }
    assert_eq!(leave_unread(&server, &viewer, "/api/v1/services/big?metadata=k0=v").await.0, 200);
    assert_eq!(server.admin.get("/services/big").await.ok()["instances"].as_array().unwrap().len(), INSTANCES);
    assert_unharmed(&server).await;
    drop(unread);
    assert_all_given_back(&server).await;
}

#[tokio::test]
async fn watchers_share_one_snapshot() {
    let server = server_with_a_large_service().await;
    let (mut registry, mut unread) = (RegistryClient::new(narrow_channel(&server).await), Vec::new());
    let subscribe = vec![ServiceSubscription { id: 7, service: "big".into(), ..Default::default() }];
    let watch = || {
        let first = WatchServicesRequest { subscribe: subscribe.clone(), ..Default::default() };
        with_token(ADMIN_TOKEN, stream::iter([first]))
    };
    let discover = || with_token(ADMIN_TOKEN, DiscoverRequest { service: "big".into(), ..Default::default() });
    for _ in 0..100 {
        unread.push(registry.watch(watch()).await.unwrap());
    }
    let channel = Endpoint::from_shared(server.url.clone()).unwrap().connect().await.unwrap();
    let mut registry = RegistryClient::new(channel).max_decoding_message_size(usize::MAX);
    let update = registry.watch(watch()).await.unwrap().into_inner().message().await.unwrap().unwrap();
    assert_eq!((update.subscription, update.snapshot, update.instances.len()), (7, true, INSTANCES));
    assert_eq!(registry.discover(discover()).await.unwrap().into_inner().instances, update.instances);
    assert!(memory_in_calls(&server.admin).await < 24 * MIB);
    assert_unharmed(&server).await;
}
