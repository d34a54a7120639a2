//! The registries that are compared, and the same calls in the protocol of each.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use floodwall_harness::{Backing, Process, Server};
use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{BeatOutcome, DiscoverRequest, HeartbeatRequest, InstanceBeat, RegisterRequest};
use http::{Method, Request};
use http_body_util::Full;

use crate::load::{Http, Workload, request, with_token};
use crate::peers::{Peer, form};
use crate::stage::{Side, Stage};

const PER_SERVICE: u64 = 100;
/// A long run starts over before it reaches the registry's limit.
const MOST_INSTANCES: u64 = 450_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Embedded,
    OnEtcd,
    Nacos,
    Consul,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Embedded => "Floodwall",
            Self::OnEtcd => "Floodwall on etcd",
            Self::Nacos => "r-nacos",
            Self::Consul => "Consul",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Rest,
    Grpc,
    Nacos,
    Consul,
}

pub(super) enum Contender {
    Floodwall(Box<Server>, Backing),
    Nacos(Peer),
    Consul(Peer),
}

/// An instance's service, ID and host. Nothing dials the host.
pub(super) struct Numbered(String, String, Ipv4Addr);

impl Numbered {
    pub(super) fn new(n: u64, per_service: u64) -> Self {
        let host = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + n as u32);
        Self(format!("s{}", n / per_service), format!("i{n}"), host)
    }
}

impl Dialect {
    pub(super) fn register(self, Numbered(service, id, host): Numbered) -> Request<Full<Bytes>> {
        match self {
            Self::Nacos => {
                form(Method::POST, "/nacos/v1/ns/instance", format!("serviceName={service}&ip={host}&port=21999"))
            }
            Self::Consul => {
                let check = r#""Check":{"TTL":"3600s","Status":"passing"}"#;
                let body = format!(r#"{{"ID":"{id}","Name":"{service}","Address":"{host}","Port":21999,{check}}}"#);
                request(Method::PUT, "/v1/agent/service/register", body)
            }
            Self::Rest | Self::Grpc => {
                let body = format!(r#"{{"address":"{host}:21999","ttl":"1h"}}"#);
                request(Method::PUT, &format!("/api/v1/services/{service}/instances/{id}"), body)
            }
        }
    }

    fn heartbeat(self, Numbered(service, id, host): Numbered) -> Request<Full<Bytes>> {
        match self {
            Self::Nacos => {
                form(Method::PUT, "/nacos/v1/ns/instance/beat", format!("serviceName={service}&ip={host}&port=21999"))
            }
            Self::Consul => request(Method::PUT, &format!("/v1/agent/check/pass/service:{id}"), ""),
            Self::Rest | Self::Grpc => {
                request(Method::PUT, &format!("/api/v1/services/{service}/instances/{id}/heartbeat"), "")
            }
        }
    }

    /// The path that lists the first service.
    pub(super) fn discover(self) -> &'static str {
        match self {
            Self::Nacos => "/nacos/v1/ns/instance/list?serviceName=s0&healthyOnly=true",
            Self::Consul => "/v1/health/service/s0?passing",
            Self::Rest | Self::Grpc => "/api/v1/services/s0",
        }
    }

    /// How many instances a reply to [`Self::discover`] holds.
    pub(super) fn count(self, reply: &[u8]) -> usize {
        let marker = match self {
            Self::Nacos => r#""instanceId""#,
            Self::Consul => r#""Checks""#,
            Self::Rest | Self::Grpc => r#""address""#,
        };
        str::from_utf8(reply).map_or(0, |reply| reply.matches(marker).count())
    }
}

impl Contender {
    pub(super) async fn start(stage: &Stage, kind: Kind) -> Result<Self> {
        let backing = match kind {
            Kind::Nacos => return Ok(Self::Nacos(Peer::rnacos().await?)),
            Kind::Consul => return Ok(Self::Consul(Peer::consul().await?)),
            Kind::Embedded => Backing::Embedded,
            Kind::OnEtcd => Backing::Etcd(stage.etcd().await),
        };
        Ok(Self::Floodwall(Box::new(stage.floodwall(&backing).await?), backing))
    }

    pub(super) fn url(&self) -> &str {
        match self {
            Self::Floodwall(server, _) => &server.url,
            Self::Nacos(peer) | Self::Consul(peer) => &peer.url,
        }
    }

    pub(super) fn processes(&self) -> Vec<&Process> {
        match self {
            Self::Floodwall(server, Backing::Embedded) => vec![&server.process],
            Self::Floodwall(server, Backing::Etcd(etcd)) => vec![&server.process, &etcd.members[0]],
            Self::Nacos(peer) | Self::Consul(peer) => vec![&peer.process],
        }
    }

    /// Those that it speaks, HTTP first, each with the name of its line.
    pub(super) fn dialects(&self) -> &'static [(&'static str, Dialect)] {
        match self {
            Self::Floodwall(_, Backing::Embedded) => {
                &[("Floodwall REST", Dialect::Rest), ("Floodwall gRPC", Dialect::Grpc)]
            }
            Self::Floodwall(..) => {
                &[("Floodwall REST + etcd", Dialect::Rest), ("Floodwall gRPC + etcd", Dialect::Grpc)]
            }
            Self::Nacos(_) => &[("r-nacos", Dialect::Nacos)],
            Self::Consul(_) => &[("Consul", Dialect::Consul)],
        }
    }

    pub(super) fn http(&self) -> Dialect {
        self.dialects()[0].1
    }

    pub(super) fn side<'a>(&'a self, name: &'a str, workload: Workload) -> Side<'a> {
        Side { name, processes: self.processes(), workload }
    }

    pub(super) async fn fill(&self, count: u64) -> Result<()> {
        self.fill_services(count, PER_SERVICE).await
    }

    /// Registers `count` instances, and waits until the first service lists its share.
    pub(super) async fn fill_services(&self, count: u64, per_service: u64) -> Result<()> {
        let dialect = self.http();
        Workload::http(self.url(), move |n| dialect.register(Numbered::new(n, per_service)), |_| true)
            .fill(count)
            .await?;
        let is_listed =
            async || self.first_service().await.is_ok_and(|it| dialect.count(&it) as u64 == count.min(per_service));
        floodwall_harness::eventually("the instances are listed", is_listed).await;
        Ok(())
    }

    pub(super) async fn first_service(&self) -> Result<Bytes> {
        Ok(Http::connect(self.url()).await?.send(request(Method::GET, self.http().discover(), "")).await?.into_body())
    }

    /// Each call adds an instance.
    pub(super) fn register(&self, dialect: Dialect) -> Workload {
        if dialect != Dialect::Grpc {
            let call = move |n| dialect.register(Numbered::new(n % MOST_INSTANCES, PER_SERVICE));
            return Workload::http(self.url(), call, move |reply| dialect != Dialect::Nacos || reply == b"ok");
        }
        Workload::grpc(self.url(), async |channel, n| {
            // The REST calls go to the same server.
            let Numbered(service, id, host) = Numbered::new(MOST_INSTANCES + n % MOST_INSTANCES, PER_SERVICE);
            let address = format!("{host}:21999");
            let call = RegisterRequest { service, id, address, ttl_ms: 3_600_000, ..Default::default() };
            ensure!(RegistryClient::new(channel).register(with_token(call)).await?.get_ref().revision > 0);
            Ok(())
        })
    }

    pub(super) fn heartbeat(&self, dialect: Dialect, instances: u64) -> Workload {
        let nth = move |n| Numbered::new(n % instances, PER_SERVICE);
        if dialect != Dialect::Grpc {
            return Workload::http(self.url(), move |n| dialect.heartbeat(nth(n)), |_| true);
        }
        Workload::grpc(self.url(), async move |channel, n| {
            let Numbered(service, id, _) = nth(n);
            let instances = vec![InstanceBeat { service, id, session: String::new() }];
            let call = with_token(HeartbeatRequest { instances, ..Default::default() });
            let reply = RegistryClient::new(channel).heartbeat(call).await?;
            ensure!(reply.get_ref().outcomes == [BeatOutcome::Renewed as i32]);
            Ok(())
        })
    }

    pub(super) fn discover(&self, dialect: Dialect, size: u64) -> Workload {
        if dialect != Dialect::Grpc {
            let call = move |_| request(Method::GET, dialect.discover(), "");
            return Workload::http(self.url(), call, move |reply| dialect.count(reply) as u64 == size);
        }
        Workload::grpc(self.url(), async move |channel, _| {
            let call = with_token(DiscoverRequest { service: "s0".into(), ..Default::default() });
            ensure!(RegistryClient::new(channel).discover(call).await?.get_ref().instances.len() as u64 == size);
            Ok(())
        })
    }
}
