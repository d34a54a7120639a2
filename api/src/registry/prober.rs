//! Runs one health check.
//!
//! A name is resolved once, and only the addresses that were judged are dialled. No redirect is followed, and
//! nothing that the instance sent but a status code reaches the verdict.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use floodwall_model::Address;
use floodwall_registry::{CheckStatus, Probe, Prober, Protocol, Verdict, permit_probe};
use futures_util::FutureExt;
use http::{Request, StatusCode, header};
use http_body_util::Empty;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::io::Errno;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio_util::task::AbortOnDropHandle;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

const LARGEST_HEAD: usize = 64 * 1024;
const LARGEST_GRPC_REPLY: usize = 1024;

/// Why a probe failed.
type Note = String;

/// A prober that speaks HTTP, TCP and gRPC, without TLS.
pub fn prober(most_at_once: usize) -> Prober {
    let run = |address, probe| {
        run(address, probe).map(|outcome| outcome.unwrap_or_else(|note| Some(Verdict::critical(note)))).boxed()
    };
    Prober { run: Box::new(run), most_at_once }
}

/// Whether this server lacks files, memory or buffers, which says nothing about the instance.
fn is_own_fault(cause: &io::Error) -> bool {
    let is_own =
        matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS));
    if is_own {
        tracing::debug!(%cause, "cannot run a health check");
    }
    is_own
}

async fn run(address: Address, probe: Probe) -> Result<Option<Verdict>, Note> {
    let (host, own_port) = address.host_and_port();
    let port = probe.port.unwrap_or(own_port);
    let resolved = match lookup_host((host, port)).await {
        Ok(resolved) => permitted(resolved.collect())?,
        // A resolver that cannot open its files may only say that the name is unknown.
        Err(cause) if is_own_fault(&cause) || TcpSocket::new_v4().is_err_and(|cause| is_own_fault(&cause)) => {
            return Ok(None);
        }
        Err(_) => return Err("its host name does not resolve".into()),
    };
    let socket = match TcpStream::connect(&*resolved).await {
        Err(cause) if is_own_fault(&cause) => return Ok(None),
        connected => connected.map_err(|cause| cause.kind().to_string())?,
    };
    let authority = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    match probe.protocol {
        Protocol::Tcp => Ok(Verdict::PASSING),
        Protocol::Http => ask_http(socket, &authority, &probe.path).await,
        Protocol::Grpc => ask_grpc(socket, &authority, probe.path).await,
    }
    .map(Some)
}

/// One refused address spoils the name.
fn permitted(resolved: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, &'static str> {
    resolved.iter().try_for_each(|target| permit_probe(target.ip())).map(|()| resolved)
}

async fn ask_http(socket: TcpStream, authority: &str, path: &str) -> Result<Verdict, Note> {
    let request = Request::get(if path.is_empty() { "/" } else { path })
        .header(header::HOST, authority)
        .header(header::USER_AGENT, "floodwall-health-check")
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())
        .map_err(|_| "its path is not valid in a URL")?;
    let no_answer = |_| "no HTTP answer";
    let handshake = http1::Builder::new().max_buf_size(LARGEST_HEAD).handshake(TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.map_err(no_answer)?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let status = sender.send_request(request).await.map_err(no_answer)?.status();
    let note = format!("HTTP {}", status.as_u16());
    match status {
        _ if status.is_success() => Ok(Verdict::PASSING),
        StatusCode::TOO_MANY_REQUESTS => Ok(Verdict { status: CheckStatus::Warning, note: Some(note) }),
        _ => Err(note),
    }
}

async fn ask_grpc(socket: TcpStream, authority: &str, service: String) -> Result<Verdict, Note> {
    let origin = format!("http://{authority}").parse().map_err(|_| "its address is not valid in a URL")?;
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.map_err(|_| "no gRPC answer")?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let channel = tower::service_fn(move |request: Request<tonic::body::Body>| sender.send_request(request));
    let mut health = HealthClient::with_origin(channel, origin).max_decoding_message_size(LARGEST_GRPC_REPLY);
    let reply = health.check(HealthCheckRequest { service }).await;
    match reply.map_err(|status| format!("gRPC {:?}", status.code()))?.get_ref().status() {
        ServingStatus::Serving => Ok(Verdict::PASSING),
        other => Err(format!("gRPC {}", other.as_str_name())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_resolves_to_any_refused_address_is_not_dialled() {
        let [ordinary, metadata] = ["10.0.0.7:80", "169.254.169.254:80"].map(|text| text.parse().unwrap());
        assert_eq!(permitted(vec![ordinary]), Ok(vec![ordinary]));
        assert!(permitted(vec![ordinary, metadata]).is_err());
    }
}
