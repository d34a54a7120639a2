//! Limits and deadlines on connections.

use floodwall_harness::{Backing, Reply, eventually};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{launch, start};

async fn say(url: &str, words: &str) -> TcpStream {
    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    // One past the limit may be closed already.
    drop(socket.write_all(words.as_bytes()).await);
    socket
}

async fn is_closed(mut socket: TcpStream) -> bool {
    tokio::time::timeout(std::time::Duration::from_secs(30), socket.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test]
async fn peers_that_say_nothing_lose_their_connection_and_block_nobody_for_long() {
    let server = launch(&Backing::Embedded).env("FLOODWALL_MAX_CONNECTIONS", "3").start().await;
    let is_served = async || {
        let (mut socket, mut reply) = (say(&server.url, "GET /readyz HTTP/1.0\r\n\r\n").await, String::new());
        socket.read_to_string(&mut reply).await.is_ok() && reply.contains(" 200 ")
    };
    // The connection that waited for the start may take a place at first.
    let mut quiet = Vec::new();
    eventually("a fourth is refused", async || {
        quiet.clear();
        for words in ["", "GET /readyz HTTP/1.1\r\nHost:", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
            quiet.push(say(&server.url, words).await);
        }
        !is_served().await
    })
    .await;

    for socket in quiet {
        assert!(is_closed(socket).await);
    }
    eventually("there is room again", is_served).await;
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
