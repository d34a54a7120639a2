//! Walks every route of the OpenAPI document and every RPC of the descriptors, with no token and with each role.
//!
//! Reading takes a viewer and anything else an operator, unless a list here says otherwise. So a new
//! route or RPC is held to the stricter rule until someone lists it.

use std::time::Duration;

use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, Rest, Server, on_both_stores};
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorSet};
use serde_json::{Value, json};
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::start;

const ROLES: [&str; 4] = ["viewer", "service", "operator", "admin"];

#[rustfmt::skip]
const FOR_VIEWERS: &[&str] = &[
    "Documents/Get", "Documents/List", "Documents/Watch", "Fleet/Attend", "Ids/Decode", "Ids/Range", "Ids/GetLayout",
    "Registry/Discover", "Registry/Watch", "Registry/AwaitCallers", "Registry/ListServices",
    "Stock/Get", "Stock/GetStanding", "Stock/Winners",
];
#[rustfmt::skip]
const FOR_SERVICES: &[&str] = &[
    "POST /ids", "Ids/Next", "MachineIds/Claim", "MachineIds/Extend", "MachineIds/Release",
    "POST /check", "Traffic/Check", "Traffic/Report", "FleetLimits/Ask",
    "PUT /services/{service}/instances/{id}", "PUT /services/{service}/instances/{id}/heartbeat",
    "DELETE /services/{service}/instances/{id}", "Registry/Register", "Registry/Heartbeat", "Registry/Deregister",
    "POST /stock/{name}/take", "POST /stock/{name}/confirm", "POST /stock/{name}/release", "POST /stock/{name}/acknowledge",
    "Stock/Take", "Stock/Confirm", "Stock/Release", "Stock/Acknowledge", "Stock/WatchSellOut",
];
const FOR_ADMINS: &[&str] = &["/tokens", "/backup", "PUT /quotas"];
/// What lies in no namespace, so that a token bound to one may use it too.
#[rustfmt::skip]
const SHARED_BY_NAMESPACES: &[&str] = &[
    " /ids", "GET /generators", "GET /servers", "GET /alerts", "GET /audit", "GET /quotas",
    "GET /tokens", "DELETE /tokens", "/rotate", "Ids/",
];

fn least_role(call: &str) -> usize {
    match call {
        _ if FOR_ADMINS.iter().any(|route| call.contains(route)) => 3,
        _ if FOR_SERVICES.contains(&call) => 1,
        _ if FOR_VIEWERS.contains(&call) || call.starts_with("GET ") => 0,
        _ => 2,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Unauthenticated,
    Forbidden,
    /// It may have failed for any other reason.
    Admitted,
}

/// A body that is good enough to get as far as the permission check.
fn body_for(call: &str) -> Value {
    match call.rsplit('/').next().unwrap() {
        "tokens" => json!({"name": "x", "role": "viewer"}),
        "quotas" | "{namespace}" => json!({"limit": "default"}),
        "check" => json!({"resource": "x"}),
        "rollback" => json!({"revision": 1}),
        "widen" => json!({"percent": 50}),
        "settings" => json!({"isolated": true}),
        "acknowledge" => json!({"ticket": 1}),
        "recount" => json!({"left": 1}),
        "take" | "confirm" | "release" if call.contains("/stock/") => json!({"buyer": "x"}),
        "{id}" => json!({"address": "127.0.0.1:1"}),
        "{name}" if call.contains("/stock/") => json!({"total": 1}),
        "{name}" if call.contains("/switches/") => json!({"degraded": true}),
        "{name}" if call.contains("/rules/") => json!({"kind": "concurrency", "resource": "x", "limit": 1}),
        _ => json!({}),
    }
}

async fn call_route(rest: &Rest, call: &str) -> Answer {
    let (method, template) = call.split_once(' ').unwrap();
    let path: Vec<_> = template.split('/').map(|part| if part.starts_with('{') { "8" } else { part }).collect();
    let query = match template.rsplit('/').next().unwrap() {
        "range" => "?from=2026-01-01T00:00:00Z&to=2026-01-02T00:00:00Z",
        "confirmations" => "?revision=1",
        "targets" => "?namespace=default",
        _ => "",
    };
    let request = rest.request(method.parse().unwrap(), &(path.join("/") + query));
    match Reply::to(if method == "GET" { request } else { request.json(&body_for(call)) }).await.status {
        401 => Answer::Unauthenticated,
        403 => Answer::Forbidden,
        _ => Answer::Admitted,
    }
}

/// A message with a plausible value in each text, enum and nested field.
fn sample(messages: &[DescriptorProto], type_name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let Some(message) = messages.iter().find(|message| type_name == format!(".floodwall.v1.{}", message.name())) else {
        return bytes;
    };
    for field in message.field.iter().filter(|field| !field.proto3_optional()) {
        let tag = field.number().cast_unsigned();
        let text = match (field.r#type(), field.name()) {
            (_, "format" | "session" | "check" | "options" | "metadata" | "zone") => continue,
            (Type::Enum, _) => {
                prost::encoding::int32::encode(tag, &1, &mut bytes);
                continue;
            }
            (Type::Message, _) => sample(messages, field.type_name()),
            (Type::String, "namespace" | "generator") => b"default".to_vec(),
            (Type::String, "address") => b"127.0.0.1:1".to_vec(),
            (Type::String, "from" | "to") => b"2026-01-01T00:00:00Z".to_vec(),
            (Type::String, _) if field.label() != Label::Repeated => b"7".to_vec(),
            _ => continue,
        };
        if !text.is_empty() {
            encode_key(tag, WireType::LengthDelimited, &mut bytes);
            encode_varint(text.len() as u64, &mut bytes);
            bytes.extend(text);
        }
    }
    bytes
}

async fn call_rpc(channel: &Channel, token: Option<&str>, path: &str, message: &[u8]) -> Answer {
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let mut request = http::Request::post(path).header("content-type", "application/grpc");
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    let request = request.body(tonic::body::Body::new(Full::new(bytes::Bytes::from(frame)))).unwrap();
    let (head, mut body) = channel.clone().oneshot(request).await.unwrap().into_parts();
    // A stream that stays open, or sends a message, has been admitted.
    let first = tokio::time::timeout(Duration::from_secs(3), body.frame()).await.ok().flatten();
    let trailers = first.and_then(|frame| frame.unwrap().into_trailers().ok());
    match tonic::Status::from_header_map(&trailers.unwrap_or(head.headers)).map(|status| status.code()) {
        Some(tonic::Code::Unauthenticated) => Answer::Unauthenticated,
        Some(tonic::Code::PermissionDenied) => Answer::Forbidden,
        _ => Answer::Admitted,
    }
}

/// Makes every call with `token`.
async fn walk(server: &Server, token: Option<&str>) -> Vec<(String, Answer)> {
    let description = server.admin.get("/openapi.json").await.ok();
    let rest = token.map_or_else(|| Rest::anonymous(&server.url), |token| server.admin.with_token(token));
    let routes = description["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let template = path.strip_prefix("/api/v1").unwrap();
        methods.as_object().unwrap().keys().map(move |method| format!("{} {template}", method.to_uppercase()))
    });
    // It takes its token and words its refusals as gateways need; `bridges::tokens` has it.
    let routes = routes.filter(|call| call != "GET /gateway/check");
    let mut answers = join_all(routes.map(async |call| (call.clone(), call_route(&rest, &call).await))).await;

    let channel = Endpoint::from_shared(server.url.clone()).unwrap().connect().await.unwrap();
    let files = FileDescriptorSet::decode(floodwall_proto::DESCRIPTORS).unwrap().file;
    let files: Vec<_> = files.into_iter().filter(|file| file.package() == "floodwall.v1").collect();
    let messages: Vec<_> = files.iter().flat_map(|file| file.message_type.clone()).collect();
    let services = files.iter().flat_map(|file| &file.service);
    let methods = services.flat_map(|service| service.method.iter().map(move |method| (service.name(), method)));
    let rpcs = methods.map(async |(service, method)| {
        let call = format!("{service}/{}", method.name());
        let answer =
            call_rpc(&channel, token, &format!("/floodwall.v1.{call}"), &sample(&messages, method.input_type())).await;
        (call, answer)
    });
    answers.extend(join_all(rpcs).await);
    assert!(answers.len() > 100);
    answers
}

on_both_stores!(nothing_is_readable_or_writable_without_a_token);

/// Promise 7.
async fn nothing_is_readable_or_writable_without_a_token(backing: Backing) {
    let server = start(&backing).await;
    for token in [None, Some("fw_a-guess-of-some-length")] {
        let mut open = walk(&server, token).await;
        open.retain(|(_, answer)| *answer != Answer::Unauthenticated);
        assert_eq!(open, []);
    }
    let anyone = Rest::anonymous(&server.url);
    for (path, status) in [("//metrics", 401), ("/openapi.json", 401), ("//healthz", 200), ("//readyz", 200)] {
        assert_eq!(anyone.get(path).await.status, status, "{path}");
    }
    let channel = Endpoint::from_shared(server.url.clone()).unwrap().connect().await.unwrap();
    for version in ["v1", "v1alpha"] {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        assert_eq!(call_rpc(&channel, None, &path, &[]).await, Answer::Unauthenticated);
    }
}

#[tokio::test]
async fn every_call_takes_exactly_its_role_and_namespace() {
    let server = start(&Backing::Embedded).await;
    let bound =
        server.admin.post("/tokens", json!({"name": "bound", "role": "admin", "namespace": "other"})).await.ok();
    let mut holders = vec![("an admin of another namespace", None, bound["token"].as_str().unwrap().to_owned())];
    for (rank, role) in ROLES.into_iter().enumerate() {
        holders.push((role, Some(rank), if role == "admin" { ADMIN_TOKEN.into() } else { server.token(role).await }));
    }
    let mut wrong = Vec::new();
    for (holder, rank, token) in holders {
        for (call, answer) in walk(&server, Some(&token)).await {
            let may = match rank {
                Some(rank) => rank >= least_role(&call),
                None => SHARED_BY_NAMESPACES.iter().any(|shared| call.contains(shared)) && !call.ends_with("/machines"),
            };
            let expected = match call.as_str() {
                "Peer/Ask" => Answer::Unauthenticated,
                _ if may => Answer::Admitted,
                _ => Answer::Forbidden,
            };
            if answer != expected {
                wrong.push(format!("{call} as {holder}: {answer:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
