//! Asking a server whether a call may pass, through each door.

use std::net::Ipv4Addr;

use anyhow::Result;
use floodwall_harness::{Backing, eventually};
use floodwall_proto::v1::{CheckRequest, CheckResponse};
use http::Method;
use serde_json::json;

use crate::cast::{Cast, Door, GRPC, GRPC_ON_ETCD, Protocol, REST, REST_ON_ETCD, Work};
use crate::load::{CPU_PER_CALL, Workload, put_all, request, scattered};
use crate::report::{Goal, Role, Row};
use crate::side::Side;
use crate::stage::Stage;

const GATEWAY: Door = Door { name: "gateway", ..REST };
const ENVOY: Door = Door { name: "Envoy", ..GRPC };

/// Rate rules that let every call through, each on a resource of its own. Calls go to each in turn.
#[derive(Clone, Copy)]
struct Rules {
    name: &'static str,
    count: u64,
    /// How many callers are counted apart, if any.
    keys: Option<u64>,
}

const TEN: Rules = Rules { name: "plain", count: 10, keys: None };
const KEYED: Rules = Rules { name: "keyed", count: 1, keys: Some(50_000) };
const MANY: Rules = Rules { count: 10_000, ..TEN };

pub(super) async fn run(stage: &Stage) {
    let (cast, large) = (Cast::new(stage), Cast::new(stage));
    for (title, rules, doors) in [
        ("Check", TEN, &[REST, GRPC, GATEWAY, ENVOY, REST_ON_ETCD, GRPC_ON_ETCD][..]),
        ("Check, over 50,000 keys", KEYED, &[REST, GRPC, GATEWAY, ENVOY]),
    ] {
        stage.row(title, cast.compare(doors, Work::Read, async |door| rules.ready(&cast, door).await)).await;
    }
    let (many, few) = (async |door| MANY.ready(&large, door).await, async |door| TEN.ready(&cast, door).await);
    let flat = large.compare_sizes(&[REST, GRPC], Work::Read, many, (&cast, "10", few));
    stage.row("Check, cold, among 10,000 rules", flat).await;
    drop((cast, large));
    stage.row("Check, through another server", forwarded(stage)).await;
}

impl Rules {
    async fn ready(self, cast: &Cast<'_>, door: Door) -> Result<Workload> {
        let url = cast.url(door).await?;
        cast.once(door, self.name, self.put(url)).await?;
        Ok(self.check(door, url))
    }

    async fn put(self, url: &str) -> Result<()> {
        let (limit, per_key) = if self.keys.is_some() { (1000.0, true) } else { (1e9, false) };
        let rule = move |n| {
            let name = self.resource(n);
            (format!("rules/{name}"), json!({"kind": "rate", "resource": name, "limit": limit, "per_key": per_key}))
        };
        put_all(url, self.count, rule).await?;
        // A resource's first check sets up its statistics.
        self.check(REST, url).fill(self.count).await
    }

    fn resource(self, n: u64) -> String {
        format!("{}-{}", self.name, scattered(n, self.count))
    }

    /// An address, which is what a gateway counts by.
    fn key(self, n: u64) -> Option<String> {
        self.keys.map(|keys| Ipv4Addr::from_bits(0x0a00_0000 + scattered(n, keys) as u32).to_string())
    }

    fn check(self, door: Door, url: &str) -> Workload {
        if door == GATEWAY {
            let call = move |n| {
                let token = floodwall_harness::ADMIN_TOKEN;
                let path = format!("/api/v1/gateway/check?resource={}&token={token}", self.resource(n));
                let (mut call, address) = (request(Method::GET, &path, ""), self.key(n).unwrap_or("10.0.0.1".into()));
                call.headers_mut().insert("x-forwarded-for", address.parse().expect("it is ASCII"));
                call
            };
            Workload::http(url, call, <[u8]>::is_empty)
        } else if door == ENVOY {
            let call = move |n| {
                let entries = [("resource", Some(self.resource(n))), ("remote_address", self.key(n))].into_iter();
                let entries = entries.filter_map(|(key, value)| Some(envoy::Entry { key: key.into(), value: value? }));
                envoy::Request {
                    domain: "edge".into(),
                    descriptors: vec![envoy::Descriptor { entries: entries.collect() }],
                }
            };
            Workload::grpc(url, envoy::PATH, call, |reply: &envoy::Response| reply.overall_code == envoy::OK)
        } else if door.protocol == Protocol::Grpc {
            let call = move |n| CheckRequest { resource: self.resource(n), key: self.key(n), ..Default::default() };
            Workload::grpc(url, "/floodwall.v1.Traffic/Check", call, |reply: &CheckResponse| reply.allowed)
        } else {
            let call = move |n| {
                let key = self.key(n).map(|key| format!(r#","key":"{key}""#)).unwrap_or_default();
                request(Method::POST, "/api/v1/check", format!(r#"{{"resource":"{}"{key}}}"#, self.resource(n)))
            };
            Workload::http(url, call, |body| body == br#"{"allowed":true}"#)
        }
    }
}

async fn forwarded(stage: &Stage) -> Result<Row> {
    let backing = Backing::Etcd(stage.etcd().await);
    let mut servers = [stage.floodwall(&backing).await?, stage.floodwall(&backing).await?];
    TEN.put(&servers[0].url).await?;
    KEYED.put(&servers[0].url).await?;
    eventually("the owner is the first", async || {
        servers.swap(0, 1);
        servers[0].admin.metric("floodwall_limits_owned").await == 1.0
    })
    .await;
    let [owner, other] = &servers;
    let forwarding = |name, rules: Rules| {
        Side::loaded(
            name,
            Role::Ours(Goal::None),
            vec![&other.process, &owner.process],
            rules.check(REST, &other.url).into(),
        )
    };
    let direct =
        Side::loaded("at the owner", Role::Yardstick, vec![&owner.process], TEN.check(REST, &owner.url).into());
    let sides = vec![forwarding(REST_ON_ETCD.name, TEN), forwarding("REST, 50,000 keys", KEYED), direct];
    let row = stage.compare(CPU_PER_CALL, sides).await?;
    let on_shares = other.admin.metric("floodwall_limits_checks_on_shares").await;
    Ok(row.note(format!("The second share is the owning server's. {on_shares} checks were judged by a share instead.")))
}

/// The fields of Envoy's rate limit protocol that these calls use.
mod envoy {
    pub(super) const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
    pub(super) const OK: i32 = 1;

    #[derive(prost::Message)]
    pub(super) struct Request {
        #[prost(string, tag = "1")]
        pub(super) domain: String,
        #[prost(message, repeated, tag = "2")]
        pub(super) descriptors: Vec<Descriptor>,
    }

    #[derive(prost::Message)]
    pub(super) struct Descriptor {
        #[prost(message, repeated, tag = "1")]
        pub(super) entries: Vec<Entry>,
    }

    #[derive(prost::Message)]
    pub(super) struct Entry {
        #[prost(string, tag = "1")]
        pub(super) key: String,
        #[prost(string, tag = "2")]
        pub(super) value: String,
    }

    #[derive(prost::Message)]
    pub(super) struct Response {
        #[prost(int32, tag = "1")]
        pub(super) overall_code: i32,
        /// Left encoded. It only counts toward the reply's length.
        #[prost(bytes = "bytes", repeated, tag = "2")]
        statuses: Vec<bytes::Bytes>,
    }
}
