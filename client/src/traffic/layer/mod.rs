//! `tower` layers that put the guard in front of a server, or of a client, over HTTP or gRPC.

mod protocol;
mod service;

use std::sync::Arc;

use http::{HeaderName, HeaderValue, request, response};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use tower::Layer;

use self::protocol::Protocol;
pub use self::service::{Guarded, GuardedBody};
use super::{Guard, Priority};
use crate::documents::Switch;

/// The header in which a caller gives its name, percent-encoded. Anyone who can reach a service can set it.
pub const CALLER_HEADER: HeaderName = HeaderName::from_static("floodwall-caller");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

type Describe = dyn Fn(&request::Parts, &mut Description) + Send + Sync;
type IsFailure = dyn Fn(&response::Parts) -> bool + Send + Sync;

/// A request, as the rules see it. [`GuardLayer::describe`] may change it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// What is called.
    pub resource: String,
    /// Who is calling.
    pub caller: Option<String>,
    /// What `per_key` rules count it under, and what a switch with a `percent` goes by.
    pub key: Option<String>,
    /// How many permits it takes.
    pub cost: u64,
    /// How much it matters.
    pub priority: Priority,
}

/// Guards each request that passes through it. A call lasts until the head of its response.
///
/// A refusal becomes a response, which has the [`Refusal`](super::Refusal) among its extensions.
#[derive(Clone)]
#[must_use]
pub struct GuardLayer {
    guard: Guard,
    protocol: Protocol,
    /// On a client, the name that it gives to servers.
    outbound_as: Option<HeaderValue>,
    /// The resource, where a request does not name one.
    resource: String,
    describe: Option<Arc<Describe>>,
    is_failure: Option<Arc<IsFailure>>,
    switches: Vec<Switch>,
    sampling: Option<(f64, Switch)>,
}

impl Guard {
    /// A layer for an axum router. Resources are route templates, such as `GET /orders/{id}`.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// let routes = axum::Router::<()>::new().route("/orders/{id}", axum::routing::get(async || "an order"));
    /// let app = routes.layer(client.guard().await?.axum_layer());
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "axum")]
    pub fn axum_layer(&self) -> GuardLayer {
        self.layer(Protocol::Routed, false, "(unmatched)")
    }

    /// A layer for a tonic server. Resources are methods, such as `shop.Orders/Get`.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// let server = tonic::transport::Server::builder().layer(client.guard().await?.grpc_server_layer());
    /// # Ok(()) }
    /// ```
    pub fn grpc_server_layer(&self) -> GuardLayer {
        self.layer(Protocol::Grpc, false, "")
    }

    /// A layer for an HTTP client, whose calls all count as `resource`.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
    /// use tower::Layer;
    ///
    /// let http = Client::builder(TokioExecutor::new()).build_http::<String>();
    /// let inventory = client.guard().await?.http_client_layer("inventory").layer(http);
    /// # Ok(()) }
    /// ```
    pub fn http_client_layer(&self, resource: &str) -> GuardLayer {
        self.layer(Protocol::Http, true, resource)
    }

    /// A layer for a tonic channel. Resources are methods behind `call `, such as `call shop.Orders/Get`, so that
    /// a rule or a count for the callers is never one for the server too.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client, channel: tonic::transport::Channel) -> Result<(), floodwall_client::Error> {
    /// let channel = tower::Layer::layer(&client.guard().await?.grpc_client_layer(), channel);
    /// # Ok(()) }
    /// ```
    pub fn grpc_client_layer(&self) -> GuardLayer {
        self.layer(Protocol::Grpc, true, "call ")
    }

    fn layer(&self, protocol: Protocol, outbound: bool, resource: &str) -> GuardLayer {
        let app = utf8_percent_encode(&self.client.0.link.settings().client.app, ESCAPED).to_string();
        GuardLayer {
            guard: self.clone(),
            protocol,
            outbound_as: outbound.then(|| app.try_into().expect("all but visible ASCII is escaped")),
            resource: resource.into(),
            describe: None,
            is_failure: None,
            switches: Vec::new(),
            sampling: None,
        }
    }
}

impl GuardLayer {
    /// Lets `describe` give each request a key, a cost or a priority, or change its resource or caller.
    ///
    /// ```no_run
    /// # fn run(guard: floodwall_client::traffic::Guard) {
    /// let layer = guard.grpc_server_layer().describe(|request, call| {
    ///     call.key = request.headers.get("x-user").and_then(|user| Some(user.to_str().ok()?.to_owned()));
    /// });
    /// # }
    /// ```
    pub fn describe(self, describe: impl Fn(&request::Parts, &mut Description) + Send + Sync + 'static) -> Self {
        Self { describe: Some(Arc::new(describe)), ..self }
    }

    /// Says which responses count against the resource. By default 5xx do, and gRPC's equivalents.
    pub fn failure_when(self, is_failure: impl Fn(&response::Parts) -> bool + Send + Sync + 'static) -> Self {
        Self { is_failure: Some(Arc::new(is_failure)), ..self }
    }

    /// Refuses requests while `switch` is degraded. One that has a key gets the answer for that key.
    pub fn unless(mut self, switch: Switch) -> Self {
        self.switches.push(switch);
        self
    }

    /// On a server, samples `ratio` of the traces that start here. While `switch` is degraded no trace is sampled,
    /// whatever the caller says.
    pub fn sample_traces(self, ratio: f64, switch: Switch) -> Self {
        Self { sampling: Some((ratio, switch)), ..self }
    }

    fn description(&self, request: &request::Parts) -> Description {
        let caller = request.headers.get(CALLER_HEADER).filter(|_| self.outbound_as.is_none());
        let mut description = Description {
            resource: self.protocol.resource(request, &self.resource),
            caller: caller.map(|name| percent_decode(name.as_bytes()).decode_utf8_lossy().into_owned()),
            key: None,
            cost: 1,
            priority: Priority::Normal,
        };
        self.describe.iter().for_each(|describe| describe(request, &mut description));
        description
    }
}

impl<S> Layer<S> for GuardLayer {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded { inner, layer: Arc::new(self.clone()) }
    }
}
