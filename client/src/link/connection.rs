//! The way to one server.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use floodwall_model::Revision;
use floodwall_proto::headers;
use http::{HeaderName, HeaderValue, Request, header};
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tower::Service;

use crate::Error;
use crate::cache::Cache;

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// A frozen or vanished server is noticed within twice this.
const PING_EVERY: Duration = Duration::from_secs(3);

/// A channel for the generated gRPC clients, as in `IdsClient::new(connection)`. It dials on first use and
/// after a break, and adds the token and the expected store's ID to each call.
#[derive(Clone)]
pub(crate) struct Connection {
    pub(super) url: Arc<str>,
    channel: Channel,
    authorization: HeaderValue,
    /// Knows which store the client is bound to. Without it, any store will do.
    cache: Option<Cache>,
    min_revision: Revision,
}

impl Connection {
    /// `ca` holds the authorities to trust, as PEM, in place of the system's.
    pub(super) fn new(url: &str, token: &str, ca: Option<&[u8]>, cache: Cache) -> Result<Self, Error> {
        let malformed =
            || Error::invalid("servers", format!("{url:?} is not of the form http://HOST:PORT or https://HOST:PORT"));
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| malformed())?;
        let endpoint = match endpoint.uri().scheme_str() {
            Some("http") => endpoint,
            Some("https") => with_tls(endpoint, ca)?,
            _ => return Err(malformed()),
        };
        let channel = endpoint
            .connect_timeout(CONNECT_WITHIN)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY)
            .connect_lazy();
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| Error::invalid("token", "holds characters that no token has"))?;
        authorization.set_sensitive(true);
        Ok(Self { url: url.into(), channel, authorization, cache: Some(cache), min_revision: Revision::ZERO })
    }

    /// Makes the server refuse a call, after a short wait, rather than serve it from before `revision`.
    pub(crate) fn at_least(self, revision: Revision) -> Self {
        Self { min_revision: revision.max(self.min_revision), ..self }
    }

    /// Says which server `error` came from.
    pub(super) fn blame(&self, error: Error) -> Error {
        Error { detail: format!("{}: {}", self.url, error.detail), ..error }
    }

    pub(super) fn for_any_store(self) -> Self {
        Self { cache: None, ..self }
    }
}

#[cfg(feature = "tls")]
fn with_tls(endpoint: Endpoint, ca: Option<&[u8]>) -> Result<Endpoint, Error> {
    use tonic::transport::{Certificate, ClientTlsConfig};

    let config = match ca {
        Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    endpoint.tls_config(config).map_err(|cause| Error::invalid("ca", format!("cannot set up TLS: {cause:?}")))
}

#[cfg(not(feature = "tls"))]
fn with_tls(endpoint: Endpoint, _: Option<&[u8]>) -> Result<Endpoint, Error> {
    Err(Error::invalid("servers", format!("{} needs the `tls` feature of floodwall-client", endpoint.uri())))
}

impl Service<Request<Body>> for Connection {
    type Response = <Channel as Service<Request<Body>>>::Response;
    type Error = tonic::transport::Error;
    type Future = <Channel as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let fields = request.headers_mut();
        fields.insert(header::AUTHORIZATION, self.authorization.clone());
        if let Some(store_id) = self.cache.as_ref().and_then(|cache| HeaderValue::from_str(cache.store_id()?).ok()) {
            fields.insert(const { HeaderName::from_static(headers::STORE) }, store_id);
        }
        if self.min_revision > Revision::ZERO {
            fields.insert(const { HeaderName::from_static(headers::MIN_REVISION) }, self.min_revision.0.into());
        }
        self.channel.call(request)
    }
}
