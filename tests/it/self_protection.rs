//! Limits and deadlines on connections.

use floodwall_harness::{Backing, Reply, eventually};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{launch, start};

async fn connect(url: &str) -> TcpStream {
    TcpStream::connect(url.trim_start_matches("http://")).await.unwrap()
}

async fn is_closed(mut socket: TcpStream) -> bool {
    tokio::time::timeout(std::time::Duration::from_secs(30), socket.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test]
async fn peers_that_say_nothing_lose_their_connection_and_block_nobody_for_long() {
    let server = launch(&Backing::Embedded).env("FLOODWALL_MAX_CONNECTIONS", "3").start().await;
    let (silent, mut halfway, mut preface) =
        (connect(&server.url).await, connect(&server.url).await, connect(&server.url).await);
    halfway.write_all(b"GET /readyz HTTP/1.1\r\nHost:").await.unwrap();
    preface.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
    let probe = async || server.admin.request(Method::GET, "//readyz").send().await;
    eventually("a fourth is refused", async || probe().await.is_err()).await;

    assert!(is_closed(silent).await && is_closed(halfway).await && is_closed(preface).await);
    eventually("there is room again", async || probe().await.is_ok()).await;
    assert!(server.admin.metric("floodwall_refused_connections_total").await >= 1.0);
}

#[tokio::test]
async fn oversized_headers_are_refused() {
    let server = start(&Backing::Embedded).await;
    let with_header = |bytes| server.admin.request(Method::GET, "/servers").header("x-filler", "x".repeat(bytes));
    Reply::to(with_header(32_000)).await.ok();
    // The server may close the connection while the request is still being sent.
    assert!(with_header(400_000).send().await.map_or(true, |reply| reply.status() == 431));
}
