//! How soon a config's new value reaches all of its watchers.

use anyhow::{Context, Result};
use floodwall_proto::v1::WatchDocumentsRequest;
use floodwall_proto::v1::documents_client::DocumentsClient;
use http::{HeaderValue, Method};

use super::{Configs, KIB};
use crate::cast::{Cast, Door, EVERY_DOOR, GRPC, Protocol, REST};
use crate::load::{Http, channel, with_token};
use crate::peers::form;
use crate::push::{self, Marker, Watcher};

const WATCHED: Configs = Configs::new("watched", 1, KIB);

pub(super) async fn run(cast: &Cast<'_>) {
    let write = async |door: Door, marker: Marker| {
        Ok(WATCHED.write_holding(door.protocol, cast.url(door).await?, move || marker.text()))
    };
    for (title, doors, watchers, fewer) in [
        ("Push a config to 1,000 watchers", EVERY_DOOR, 1000, None),
        ("Push a config to 10,000 watchers", &[REST, GRPC], 10_000, Some(1000)),
    ] {
        cast.stage.row(title, push::compare(cast, doors, watchers, fewer, &write, watch)).await;
    }
}

async fn watch(door: Door, url: String, mut watcher: Watcher) -> Result<()> {
    let address = WATCHED.address(0);
    let name = &address.name;
    match door.protocol {
        Protocol::Grpc => {
            let first = WatchDocumentsRequest { configs: vec![name.clone()], configs_only: true, ..Default::default() };
            let mut client = DocumentsClient::new(channel(&url).await?);
            let mut pushes = client.watch(with_token(tokio_stream::once(first))).await?.into_inner();
            while let Some(push) = pushes.message().await? {
                push.documents.iter().for_each(|document| watcher.see(&document.body));
            }
            Ok(())
        }
        Protocol::Consul => watcher.long_poll(&url, &format!("/v1/kv/{name}?raw&wait=5m&index=")).await,
        // Its listener gives only the name, so a read follows.
        Protocol::Nacos => {
            let http = Http::connect(&url).await?;
            loop {
                let read = http.get(&format!("/nacos/v1/cs/configs?{}", address.nacos())).await?;
                watcher.see(read.body());
                let hash = read.headers().get("content-md5").context("a reply without a hash")?.to_str()?;
                let listening = format!("Listening-Configs={name}%02g%02{hash}%01");
                let mut listen = form(Method::POST, "/nacos/v1/cs/configs/listener", listening);
                listen.headers_mut().insert("long-pulling-timeout", HeaderValue::from_static("60000"));
                http.send(listen).await?;
            }
        }
        Protocol::Etcd => watcher.follow_etcd(&url, name).await,
        _ => watcher.long_poll(&url, &format!("{}?wait=5m&after=", address.rest())).await,
    }
}
