//! The registry's operations in each protocol. In etcd alone, an instance is a key with a lease of its own.

use anyhow::{Context, ensure};
use bytes::Bytes;
use etcd_client::{GetOptions, LeaseGrantOptions, PutOptions};
use floodwall_proto::v1::{
    BeatOutcome, DeregisterRequest, DeregisterResponse, DiscoverRequest, HeartbeatRequest, HeartbeatResponse,
    InstanceBeat, RegisterRequest, RegisterResponse,
};
use http::{Method, Request};
use http_body_util::Full;
use serde_json::json;
use tokio::sync::Mutex;

use super::population::{Instance, PORT, Population, Service};
use crate::cast::Protocol;
use crate::load::{Workload, occurrences, request, scattered};
use crate::peers::form;

const TTL_SECONDS: u32 = 3600;

/// A `DiscoverResponse` with its instances left encoded, so that the load keeps up with the server.
#[derive(prost::Message)]
struct Listed {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    instances: Vec<Bytes>,
}

fn rest(method: Method, Instance { service, id, .. }: &Instance, below: &str, body: String) -> Request<Full<Bytes>> {
    let path = format!("/api/v1/services/{}/instances/{id}{below}{}", service.name, service.query("?namespace"));
    request(method, &path, body)
}

fn nacos(method: Method, below: &str, Instance { service, host, metadata, .. }: &Instance) -> Request<Full<Bytes>> {
    let mut body = format!("serviceName={}&ip={host}&port={PORT}{}", service.name, service.query("&namespaceId"));
    if !metadata.is_empty() {
        body += "&";
        body +=
            &serde_urlencoded::to_string([("metadata", json!(metadata).to_string())]).expect("it is a pair of texts");
    }
    form(method, &format!("/nacos/v1/ns/instance{below}"), body)
}

fn consul(below: &str, body: String) -> Request<Full<Bytes>> {
    request(Method::PUT, &format!("/v1/agent/{below}"), body)
}

fn definition(instance: &Instance) -> String {
    format!(r#"{{"address":"{}","ttl":"1h","metadata":{}}}"#, instance.address(), json!(instance.metadata))
}

fn is_ok(reply: &[u8]) -> bool {
    reply == b"ok"
}

pub(super) fn register(protocol: Protocol, url: &str, nth: impl Fn(u64) -> Instance + 'static) -> Workload {
    match protocol {
        Protocol::Grpc => {
            let call = move |n| {
                let instance = nth(n);
                RegisterRequest {
                    address: instance.address(),
                    namespace: instance.service.namespace.unwrap_or_default(),
                    service: instance.service.name,
                    id: instance.id,
                    ttl_ms: u64::from(TTL_SECONDS) * 1000,
                    metadata: instance.metadata.into_iter().collect(),
                    ..Default::default()
                }
            };
            Workload::grpc(url, "/floodwall.v1.Registry/Register", call, |reply: &RegisterResponse| reply.revision > 0)
        }
        Protocol::Consul => {
            let call = move |n| {
                let Instance { service, id, host, metadata, .. } = nth(n);
                let body = json!({"ID": id, "Name": service.name, "Address": host, "Port": PORT, "Meta": metadata,
                    "Check": {"TTL": "1h", "Status": "passing"}});
                consul("service/register", body.to_string())
            };
            Workload::http(url, call, <[u8]>::is_empty)
        }
        Protocol::Nacos => Workload::http(url, move |n| nacos(Method::POST, "", &nth(n)), is_ok),
        Protocol::Etcd => Workload::etcd(url, async move |etcd, n| {
            let instance = nth(n);
            let (key, lease) = (instance.service.etcd_prefix() + &instance.id, instance.lease);
            etcd.lease_client().grant(TTL_SECONDS.into(), Some(LeaseGrantOptions::new().with_id(lease))).await?;
            etcd.kv_client().put(key, definition(&instance), Some(PutOptions::new().with_lease(lease))).await?;
            Ok(())
        }),
        _ => {
            let put = |instance| rest(Method::PUT, &instance, "", definition(&instance));
            Workload::http(url, move |n| put(nth(n)), |reply| occurrences(reply, r#""session""#) == 1)
        }
    }
}

/// Call `n` removes instance `n`.
pub(super) fn deregister(protocol: Protocol, url: &str, all: Population) -> Workload {
    match protocol {
        Protocol::Grpc => {
            let call = move |n| {
                let Instance { service, id, .. } = all.instance(n);
                let (namespace, service) = (service.namespace.unwrap_or_default(), service.name);
                DeregisterRequest { namespace, service, id, ..Default::default() }
            };
            let is_right = |reply: &DeregisterResponse| reply.revision > 0;
            Workload::grpc(url, "/floodwall.v1.Registry/Deregister", call, is_right)
        }
        Protocol::Consul => {
            let call = move |n| consul(&format!("service/deregister/{}", all.instance(n).id), String::new());
            Workload::http(url, call, <[u8]>::is_empty)
        }
        Protocol::Nacos => Workload::http(url, move |n| nacos(Method::DELETE, "", &all.instance(n)), is_ok),
        Protocol::Etcd => Workload::etcd(url, async move |etcd, n| {
            Ok(etcd.lease_client().revoke(all.instance(n).lease).await.map(drop)?)
        }),
        _ => {
            let call = move |n| rest(Method::DELETE, &all.instance(n), "", String::new());
            Workload::http(url, call, |reply| reply.starts_with(br#"{"revision""#))
        }
    }
}

pub(super) fn heartbeat(protocol: Protocol, url: &str, all: Population) -> Workload {
    let nth = move |n| all.instance(scattered(n, all.count));
    match protocol {
        Protocol::Grpc => {
            let call = move |n| {
                let Instance { service, id, .. } = nth(n);
                let instances = vec![InstanceBeat { service: service.name, id, session: String::new() }];
                HeartbeatRequest { namespace: service.namespace.unwrap_or_default(), instances }
            };
            let is_right = |reply: &HeartbeatResponse| reply.outcomes == [BeatOutcome::Renewed as i32];
            Workload::grpc(url, "/floodwall.v1.Registry/Heartbeat", call, is_right)
        }
        Protocol::Consul => {
            let call = move |n| consul(&format!("check/pass/service:{}", nth(n).id), String::new());
            Workload::http(url, call, <[u8]>::is_empty)
        }
        Protocol::Nacos => {
            let is_right = |reply: &[u8]| is_ok(reply) || occurrences(reply, "10200") == 1;
            Workload::http(url, move |n| nacos(Method::PUT, "/beat", &nth(n)), is_right)
        }
        // Each connection keeps one stream open for all its leases, which is etcd's cheapest way.
        Protocol::Etcd => {
            let url = url.to_owned();
            let open = async move || {
                let mut etcd = etcd_client::Client::connect([&url], None).await?;
                Ok(Mutex::new(etcd.lease_keep_alive(nth(0).lease).await?))
            };
            Workload::new(open, async move |stream, n| {
                let (requests, replies) = &mut *stream.lock().await;
                requests.id = nth(n).lease;
                requests.keep_alive().await?;
                ensure!(replies.message().await?.context("the stream has ended")?.ttl() > 0, "the lease is gone");
                Ok(())
            })
        }
        _ => Workload::http(url, move |n| rest(Method::PUT, &nth(n), "/heartbeat", String::new()), <[u8]>::is_empty),
    }
}

/// Lists each service in turn, and expects `count` instances in it.
pub(super) fn discover(protocol: Protocol, url: &str, all: Population, count: u64) -> Workload {
    let nth = move |n| all.service(scattered(n, all.services()));
    let http = |path: fn(Service) -> String, marker| {
        Workload::http(
            url,
            move |n| request(Method::GET, &path(nth(n)), ""),
            move |reply| occurrences(reply, marker) == count,
        )
    };
    match protocol {
        Protocol::Grpc => {
            let call = move |n| {
                let Service { namespace, name } = nth(n);
                DiscoverRequest { namespace: namespace.unwrap_or_default(), service: name, filter: None }
            };
            let is_right = move |reply: &Listed| reply.instances.len() as u64 == count;
            Workload::grpc(url, "/floodwall.v1.Registry/Discover", call, is_right)
        }
        Protocol::Consul => http(|one| format!("/v1/health/service/{}?passing", one.name), r#""Checks""#),
        Protocol::Nacos => http(
            |one| {
                format!(
                    "/nacos/v1/ns/instance/list?serviceName={}&healthyOnly=true{}",
                    one.name,
                    one.query("&namespaceId")
                )
            },
            r#""instanceId""#,
        ),
        Protocol::Etcd => Workload::etcd(url, async move |etcd, n| {
            let listed = etcd.kv_client().get(nth(n).etcd_prefix(), Some(GetOptions::new().with_prefix())).await?;
            ensure!(listed.kvs().len() as u64 == count, "{} instances instead of {count}", listed.kvs().len());
            Ok(())
        }),
        _ => http(|one| format!("/api/v1/services/{}{}", one.name, one.query("?namespace")), r#""address""#),
    }
}

/// Prometheus's list of the first service.
pub(super) fn targets(url: &str, all: Population) -> Workload {
    let path = format!("/api/v1/prometheus/targets?service={}", all.service(0).name);
    let is_right = move |reply: &[u8]| occurrences(reply, r#""targets""#) == all.per_service;
    Workload::http(url, move |_| request(Method::GET, &path, ""), is_right)
}
