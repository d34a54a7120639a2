//! No token can use up what all share. Data and limits are scaled down together, so that these are quick.

mod audit;
mod documents;
mod files;
mod requests;
mod services;

use floodwall_harness::{Backing, Launch, Rest, Server, eventually};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tonic::transport::{Channel, Endpoint};

use crate::launch;

const MIB: usize = 1 << 20;
const MEMORY_MIB: usize = 256;

/// A server under one of `ulimit`'s limits.
fn limited(backing: &Backing, limit: &str) -> Launch {
    launch(backing).through(&["sh", "-c", &format!("ulimit {limit} && exec \"$0\" \"$@\"")])
}

/// A server that dies if it takes more than `mib` of memory.
pub(crate) fn capped(backing: &Backing, mib: usize) -> Launch {
    // Each thread's stack counts against the cap.
    limited(backing, &format!("-d {}", mib << 10)).env("TOKIO_WORKER_THREADS", "2")
}

pub(crate) async fn assert_unharmed(server: &Server) {
    server.admin.put("/switches/alive", json!({"degraded": true})).await.ok();
    assert!(!server.process.log().contains("panicked"));
}

async fn memory_in_calls(admin: &Rest) -> usize {
    admin.metric(r#"floodwall_memory_used_bytes{pool="calls"}"#).await as usize
}

async fn assert_all_given_back(server: &Server) {
    eventually("no call holds memory", async || memory_in_calls(&server.admin).await == 0).await;
}

/// A connection that takes in little unless it is read.
async fn connect(server: &Server) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.connect(server.url.trim_start_matches("http://").parse().unwrap()).await.unwrap()
}

/// Sends the head of `call`, and none of its body.
async fn send(socket: &mut TcpStream, token: &str, call: &str, length: usize) {
    let head =
        format!("{call} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
}

/// Reads a reply as far as its status.
async fn status(socket: &mut TcpStream) -> u16 {
    let mut start = *b"HTTP/1.1 ...";
    socket.read_exact(&mut start).await.unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// The status of a `GET`, and its connection, on which the rest is left unread.
async fn leave_unread(server: &Server, token: &str, path: &str) -> (u16, TcpStream) {
    let mut socket = connect(server).await;
    send(&mut socket, token, &format!("GET {path}"), 0).await;
    (status(&mut socket).await, socket)
}

/// An HTTP/2 connection whose streams take in little unless they are read.
async fn narrow_channel(server: &Server) -> Channel {
    let endpoint = Endpoint::from_shared(server.url.clone()).unwrap();
    endpoint.initial_stream_window_size(1024).connect().await.unwrap()
}

fn with_token<M>(token: &str, message: M) -> tonic::Request<M> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    request
}
