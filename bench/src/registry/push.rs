//! How soon one change in a service of 1,000 instances reaches all of its watchers.

use anyhow::Result;
use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{ServiceSubscription, WatchServicesRequest};
use prost::Message;

use super::population::{Instance, Service};
use super::{THOUSAND, calls, fill};
use crate::cast::{CONSUL, Cast, Door, ETCD, GRPC, GRPC_ON_ETCD, Protocol, REST};
use crate::load::{channel, with_token};
use crate::push::{self, Marker, Watcher};

pub(super) async fn run(cast: &Cast<'_>) {
    for (title, watchers, doors, note) in [
        ("Push an instance to 100 watchers", 100, &[GRPC, REST, CONSUL, ETCD][..], ""),
        (
            "Push an instance to 1,000 watchers",
            1000,
            &[GRPC, GRPC_ON_ETCD, ETCD],
            "Consul is left out, since one push takes it half a minute.",
        ),
    ] {
        let write = async |door: Door, marker: Marker| {
            let all = fill(cast, door, THOUSAND).await?;
            let changed = move |_| Instance {
                metadata: [("change".into(), marker.text())].into(),
                lease: fastrand::i64(1..),
                ..all.instance(0)
            };
            Ok(calls::register(door.protocol, cast.url(door).await?, changed))
        };
        let row = async { Ok(push::compare(cast, doors, watchers, None, write, watch).await?.note(note)) };
        cast.stage.row(title, row).await;
    }
}

async fn watch(door: Door, url: String, mut watcher: Watcher) -> Result<()> {
    let service = THOUSAND.service(0);
    let Service { name, .. } = &service;
    match door.protocol {
        Protocol::Grpc => {
            let subscribe = vec![ServiceSubscription { id: 1, service: name.clone(), ..Default::default() }];
            let requests = tokio_stream::once(WatchServicesRequest { subscribe, ..Default::default() });
            let mut updates = RegistryClient::new(channel(&url).await?).watch(with_token(requests)).await?.into_inner();
            while let Some(update) = updates.message().await? {
                watcher.see(&update.encode_to_vec());
            }
            Ok(())
        }
        Protocol::Consul => watcher.long_poll(&url, &format!("/v1/health/service/{name}?passing&wait=5m&index=")).await,
        Protocol::Etcd => watcher.follow_etcd(&url, &service.etcd_prefix()).await,
        _ => watcher.long_poll(&url, &format!("/api/v1/services/{name}?wait=5m&after=")).await,
    }
}
