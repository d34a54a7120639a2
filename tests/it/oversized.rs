//! Input past each stated limit is refused, by a server that has less memory than much of it would take.

use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, Server};
use floodwall_proto::v1::documents_client::DocumentsClient;
use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{DocumentKind, HeartbeatRequest, PutDocumentRequest};
use reqwest::Method;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;

use crate::greedy::{assert_unharmed, capped};
use crate::traffic::channel;

/// The least under which a token may send the largest body that any route takes.
const MEMORY_MIB: usize = 704;

async fn capped_server() -> Server {
    capped(&Backing::Embedded, MEMORY_MIB).start().await
}

/// Sends `head`, and then `endless` over and over until the server hangs up. Returns its reply.
async fn flood(server: &Server, head: &str, endless: &[u8]) -> String {
    let (mut incoming, mut outgoing) =
        TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap().into_split();
    outgoing.write_all(head.as_bytes()).await.unwrap();
    let mut reply = Vec::new();
    let sending = async { while !endless.is_empty() && outgoing.write_all(endless).await.is_ok() {} };
    // Hanging up on unread input resets the connection, after the reply.
    drop(tokio::join!(sending, incoming.read_to_end(&mut reply)));
    String::from_utf8_lossy(&reply).into_owned()
}

fn head(call: &str) -> String {
    format!("{call} HTTP/1.1\r\nHost: floodwall\r\nConnection: close\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n")
}

#[tokio::test]
async fn a_body_or_head_without_end_is_cut_off_at_its_limit() {
    let server = capped_server().await;
    let chunk = format!("10000\r\n{}\r\n", " ".repeat(0x10000));
    for (call, limit) in [
        ("POST /api/v1/check", 256 << 10),
        ("PUT /api/v1/services/a/instances/a", 256 << 10),
        ("POST /api/v1/switches/a/drill", 64 << 10),
        ("PUT /api/v1/rules/a", 1 << 20),
        ("PUT /api/v1/configs/a", 1 << 20),
        ("POST /api/v1/apply", 256 << 20),
        ("PUT /v1/kv/a", 1 << 20),
        ("PUT /v1/agent/service/register", 256 << 10),
        ("POST /ofrep/v1/evaluate/flags", 256 << 10),
    ] {
        let announced = flood(&server, &format!("{}Content-Length: {}\r\n\r\n", head(call), limit + 1), b"").await;
        let streamed = flood(&server, &(head(call) + "Transfer-Encoding: chunked\r\n\r\n"), chunk.as_bytes()).await;
        for reply in [announced, streamed] {
            assert!(reply.starts_with("HTTP/1.1 413") && reply.contains(&limit.to_string()), "{call}: {reply}");
        }
    }
    let switches = head("GET /api/v1/switches");
    for (start, endless) in [(switches.clone() + "Long: ", "a"), (switches, "Many: a\r\n"), ("GET /".into(), "a")] {
        let reply = flood(&server, &start, endless.repeat(4096).as_bytes()).await;
        assert!(reply.starts_with("HTTP/1.1 431"), "{start}: {reply}");
    }
    assert_unharmed(&server).await;
}

fn numbered(count: usize, value: Value) -> Map<String, Value> {
    (0..count).map(|n| (format!("k{n}"), value.clone())).collect()
}

#[tokio::test]
async fn a_name_count_or_nesting_past_its_limit_is_refused_with_that_limit() {
    let server = capped_server().await;
    let long = |bytes| "n".repeat(bytes);
    let instance = |field: &str, value: Value| json!({"address": "127.0.0.1:1", field: value}).to_string();
    let (register, degraded) = ("PUT /services/a/instances/a", json!({"degraded": true}));
    let ninefold: String = (1..12).map(|n| format!("  - &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let bomb = format!("rules:\n a:\n  - &a0 x\n{ninefold}");
    let deep = "[".repeat(200_000);
    let none = String::new;
    let refusals: &[(&str, String, &str)] = &[
        (&format!("GET /switches/{}", long(256)), none(), "255"),
        (&format!("GET /services/{}", long(256)), none(), "255"),
        (&format!("GET /switches?namespace={}", long(65)), none(), "64"),
        (&format!("PUT /switches/a?reason={}", long(1025)), degraded.to_string(), "1024"),
        ("PUT /switches/a", json!({"degraded": true, "description": long(2049)}).to_string(), "2048"),
        ("PUT /switches/a?revert_after=366d", degraded.to_string(), "365 days"),
        (register, instance("metadata", numbered(65, json!("")).into()), "64"),
        (register, instance("metadata", json!({"a": long(16 << 10)})), "16384"),
        (register, instance("tags", json!(vec![""; 257])), "256"),
        (register, instance("weight", json!(1_000_001)), "1000000"),
        ("POST /check", json!({"resource": "a", "key": long(4097)}).to_string(), "4096"),
        (
            "PUT /rules/a",
            json!({"kind": "access", "resource": "a", "deny": Vec::from_iter(numbered(10_001, json!(0)).keys())})
                .to_string(),
            "10000",
        ),
        ("PUT /plans/a", json!({"switches": numbered(41, degraded.clone())}).to_string(), "40"),
        ("PUT /stock/a", json!({"total": 10_000_001}).to_string(), "10000000"),
        ("POST /ids?count=100001", none(), "100000"),
        ("GET /rules?limit=10001", none(), "10000"),
        ("GET /audit?limit=1001", none(), "1000"),
        ("GET /rules?after=1&wait=11m", none(), "10m"),
        (&format!("GET /gateway/check?token={ADMIN_TOKEN}{}", "&resource=a".repeat(65)), none(), "64"),
        ("PUT /rules/a", format!("{{\"kind\": {deep}"), "recursion limit"),
        ("PUT //v1/agent/service/register", deep.clone(), "recursion limit"),
        ("PUT /configs/a.toml", format!("a = {deep}"), "recurs"),
        ("PUT /configs/a.yaml", "- ".repeat(200_000), "64 deep"),
        ("PUT /configs/a.yaml", bomb.clone(), "aliases"),
        ("POST /apply", bomb, "aliases"),
        ("POST /apply", format!("rules:\n a: [{}]", format!("{{{}: 1}},", long(9)).repeat(1_000_000)), "1048576"),
        ("POST /apply", json!({"configs": {"a": {"text": long((1 << 20) + 1)}}}).to_string(), "1048576"),
    ];
    for (call, body, limit) in refusals {
        let (method, path) = call.split_once(' ').unwrap();
        let reply = Reply::to(server.admin.request(method.parse::<Method>().unwrap(), path).body(body.clone())).await;
        let text = reply.text();
        assert!([400, 413].contains(&reply.status) && text.contains(limit), "{call:.60}: {} {text:.300}", reply.status);
    }
    assert_unharmed(&server).await;
}

#[tokio::test]
async fn a_grpc_message_past_its_limit_is_refused_with_that_limit() {
    let server = capped_server().await;
    for (bytes, code, limit) in [(4 << 20, Code::OutOfRange, 4 << 20), (2 << 20, Code::InvalidArgument, 1 << 20)] {
        let (kind, body) = (DocumentKind::Config.into(), vec![0; bytes].into());
        let request = PutDocumentRequest { kind, name: "a".into(), body, ..Default::default() };
        let status = DocumentsClient::new(channel(&server)).put(request).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(&limit.to_string()), "{status}");
    }
    // Each takes two bytes on the wire, and far more once it is read.
    let request = HeartbeatRequest { instances: vec![Default::default(); 2_000_000], ..Default::default() };
    let status = RegistryClient::new(channel(&server)).heartbeat(request).await.unwrap_err();
    assert!(status.code() == Code::InvalidArgument && status.message().contains("10000"), "{status}");
    assert_unharmed(&server).await;
}
