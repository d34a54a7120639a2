//! Reading and writing a config on Floodwall and on each peer, in its own protocol.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use floodwall_harness::{Backing, Etcd, Process, Server};
use floodwall_proto::v1::documents_client::DocumentsClient;
use floodwall_proto::v1::{DocumentKind, GetDocumentRequest, PutDocumentRequest};
use http::Method;
use tonic::transport::{Channel, Endpoint};

use crate::load::{self, Http, Workload, with_token};
use crate::peers::{Peer, form};
use crate::stage::Stage;

pub(super) const SIZE: usize = 1024;
const NAMES: u64 = 1000;

/// The `n`th value. Each differs, since some servers skip a write that changes nothing.
pub(super) fn value(n: u64) -> String {
    format!("{n:x>SIZE$}")
}

pub(super) struct Keepers {
    floodwall: Server,
    rnacos: Peer,
    consul: Peer,
    etcd: Etcd,
}

#[derive(Clone, Copy)]
enum Protocol {
    Rest,
    Grpc,
    Nacos,
    Consul,
    Etcd,
}

/// A server, and one way to talk to it.
#[derive(Clone)]
pub(super) struct Keeper {
    pub(super) name: &'static str,
    url: String,
    protocol: Protocol,
}

pub(super) enum Connection {
    Rest(Http),
    Grpc(DocumentsClient<Channel>),
    Nacos(Http),
    Consul(Http),
    Etcd(Box<etcd_client::Client>),
}

impl Keepers {
    pub(super) async fn start(stage: &Stage) -> Result<Self> {
        let (floodwall, rnacos, consul, etcd) =
            tokio::join!(stage.floodwall(&Backing::Embedded), Peer::rnacos(), Peer::consul(), stage.etcd());
        Ok(Self { floodwall: floodwall?, rnacos: rnacos?, consul: consul?, etcd })
    }

    /// Floodwall's two come first.
    pub(super) fn all(&self) -> [(Keeper, &Process); 5] {
        let Self { floodwall, rnacos, consul, etcd } = self;
        let keeper = |name, url: &str, protocol| Keeper { name, url: url.into(), protocol };
        [
            (keeper("Floodwall, REST", &floodwall.url, Protocol::Rest), &floodwall.process),
            (keeper("Floodwall, gRPC", &floodwall.url, Protocol::Grpc), &floodwall.process),
            (keeper("r-nacos, which never syncs", &rnacos.url, Protocol::Nacos), &rnacos.process),
            (keeper(consul.name, &consul.url, Protocol::Consul), &consul.process),
            (keeper("etcd, gRPC", &etcd.urls[0], Protocol::Etcd), &etcd.members[0]),
        ]
    }
}

impl Keeper {
    pub(super) async fn connect(&self) -> Result<Connection> {
        Ok(match self.protocol {
            Protocol::Rest => Connection::Rest(Http::connect(&self.url).await?),
            Protocol::Nacos => Connection::Nacos(Http::connect(&self.url).await?),
            Protocol::Consul => Connection::Consul(Http::connect(&self.url).await?),
            Protocol::Grpc => {
                Connection::Grpc(DocumentsClient::new(Endpoint::from_shared(self.url.clone())?.connect().await?))
            }
            Protocol::Etcd => Connection::Etcd(etcd_client::Client::connect([&self.url], None).await?.into()),
        })
    }

    fn workload(&self, call: impl AsyncFn(&Connection, u64) -> Result<()> + 'static) -> Workload {
        let keeper = self.clone();
        Workload::new(async move || keeper.connect().await, call)
    }

    pub(super) async fn reads(&self) -> Result<Workload> {
        let expected = value(0);
        self.connect().await?.write("read", expected.clone()).await?;
        Ok(self.workload(async move |connection, _| {
            ensure!(connection.read("read").await? == expected, "a wrong reply");
            Ok(())
        }))
    }

    pub(super) fn writes(&self) -> Workload {
        self.workload(async |connection, n| connection.write(&format!("name-{}", n % NAMES), value(n)).await)
    }
}

pub(super) async fn get(http: &Http, path: String) -> Result<http::Response<Bytes>> {
    http.send(load::request(Method::GET, &path, "")).await
}

pub(super) fn nacos_path(name: &str) -> String {
    format!("/nacos/v1/cs/configs?dataId={name}&group=g")
}

impl Connection {
    async fn read(&self, name: &str) -> Result<Bytes> {
        Ok(match self {
            Self::Rest(http) => get(http, format!("/api/v1/configs/{name}")).await?.into_body(),
            Self::Nacos(http) => get(http, nacos_path(name)).await?.into_body(),
            Self::Consul(http) => get(http, format!("/v1/kv/{name}?raw")).await?.into_body(),
            Self::Grpc(client) => {
                let request =
                    GetDocumentRequest { kind: DocumentKind::Config.into(), name: name.into(), ..Default::default() };
                client.clone().get(with_token(request)).await?.into_inner().body
            }
            Self::Etcd(client) => client
                .kv_client()
                .get(name, None)
                .await?
                .take_kvs()
                .pop()
                .context("no such key")?
                .into_key_value()
                .1
                .into(),
        })
    }

    pub(super) async fn write(&self, name: &str, value: String) -> Result<()> {
        let (http, request) = match self {
            Self::Rest(http) => {
                return http
                    .send(load::request(Method::PUT, &format!("/api/v1/configs/{name}"), value))
                    .await
                    .map(drop);
            }
            Self::Nacos(http) => {
                (http, form(Method::POST, "/nacos/v1/cs/configs", format!("dataId={name}&group=g&content={value}")))
            }
            Self::Consul(http) => (http, load::request(Method::PUT, &format!("/v1/kv/{name}"), value)),
            Self::Grpc(client) => {
                let request = PutDocumentRequest {
                    kind: DocumentKind::Config.into(),
                    name: name.into(),
                    body: value.into(),
                    ..Default::default()
                };
                return Ok(client.clone().put(with_token(request)).await.map(drop)?);
            }
            Self::Etcd(client) => return Ok(client.kv_client().put(name, value, None).await.map(drop)?),
        };
        ensure!(http.send(request).await?.body().starts_with(b"true"), "the write was refused");
        Ok(())
    }
}
