//! Limits and deadlines on connections.

use floodwall_harness::{Backing, Reply};
use futures_util::future::join_all;
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::start;

async fn say(url: &str, words: &str) -> TcpStream {
    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    socket.write_all(words.as_bytes()).await.unwrap();
    socket
}

async fn is_closed(mut socket: TcpStream) -> bool {
    tokio::time::timeout(std::time::Duration::from_secs(30), socket.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test]
async fn peers_that_say_nothing_lose_their_connection() {
    let server = start(&Backing::Embedded).await;
    let words = ["", "GET /readyz HTTP/1.1\r\nHost:", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"];
    for socket in join_all(words.map(|words| say(&server.url, words))).await {
        assert!(is_closed(socket).await);
    }
}

#[tokio::test]
async fn oversized_headers_are_refused() {
    let server = start(&Backing::Embedded).await;
    let with_header = |bytes| server.admin.request(Method::GET, "/servers").header("x-filler", "x".repeat(bytes));
    Reply::to(with_header(32_000)).await.ok();
    // The server may close the connection while the request is still being sent.
    assert!(with_header(400_000).send().await.map_or(true, |reply| reply.status() == 431));
}
