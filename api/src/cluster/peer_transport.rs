//! Carries questions to the other servers over gRPC.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use floodwall_fleet::{Address, Ask, Transport};
use floodwall_proto::v1::PeerQuestion;
use floodwall_proto::v1::peer_client::PeerClient;
use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::front::PEER_NAME;

/// Past this, connections are made afresh, which drops those to servers that are long gone.
const MOST_CONNECTIONS: usize = 256;
const LARGEST_ANSWER: usize = 64 << 20;
const PING_EVERY: Duration = Duration::from_secs(5);

/// A transport that keeps one connection to each server.
pub fn peer_transport() -> Transport {
    let channels = Mutex::new(HashMap::new());
    Box::new(move |ask| {
        let channel = channel_to(&mut channels.lock(), &ask.to);
        async { send(channel?, ask).await }.map_err(|cause| describe(&*cause)).boxed()
    })
}

/// The innermost cause, which is the one that a person can act on. A status would print its whole structure.
fn describe(error: &(dyn Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |cause| (*cause).source()).last().unwrap_or(error);
    innermost.downcast_ref::<tonic::Status>().map_or_else(|| innermost.to_string(), |status| status.message().into())
}

fn channel_to(channels: &mut HashMap<Address, Channel>, address: &Address) -> Result<Channel, tonic::transport::Error> {
    if let Some(channel) = channels.get(address) {
        return Ok(channel.clone());
    }
    if channels.len() >= MOST_CONNECTIONS {
        channels.clear();
    }
    let mut endpoint =
        Endpoint::from_shared(address.url.clone())?.connect_timeout(PING_EVERY).http2_keep_alive_interval(PING_EVERY);
    if endpoint.uri().scheme_str() == Some("https") {
        endpoint = endpoint.tls_config(match &address.certificate {
            Some(own) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&**own)).domain_name(PEER_NAME),
            // A proxy in front of that server ends the TLS.
            None => ClientTlsConfig::new().with_native_roots(),
        })?;
    }
    Ok(channels.entry(address.clone()).or_insert(endpoint.keep_alive_timeout(PING_EVERY).connect_lazy()).clone())
}

async fn send(channel: Channel, Ask { secret, topic, body, .. }: Ask) -> Result<Bytes, Box<dyn Error + Send + Sync>> {
    let mut request = tonic::Request::new(PeerQuestion { topic: topic.into(), body });
    request.metadata_mut().insert("authorization", format!("Bearer {secret}").parse()?);
    Ok(PeerClient::new(channel).max_decoding_message_size(LARGEST_ANSWER).ask(request).await?.into_inner().body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_is_told_in_plain_words() {
        // Bound, so that nothing else takes the port, and not listening.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let to = Address { url: format!("http://{}", socket.local_addr().unwrap()), certificate: None };
        let ask = Ask { to, secret: "secret".into(), topic: "topic", body: Bytes::new() };
        let failure = peer_transport()(ask).await.unwrap_err();
        assert!(failure.starts_with("Connection refused"), "{failure}");
        assert_eq!(describe(&tonic::Status::unavailable("it is stopping")), "it is stopping");
    }
}
