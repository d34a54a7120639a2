//! What every call passes before it reaches a handler.
//!
//! A call needs a token unless [`Door::of`] names it as open, so a new handler is closed by default.
//! A [`Bridge`] has no open call.

mod backlog;
mod bridge;
mod connection;
mod connections;
mod listener;
mod payer;
mod pressure;
mod record;
mod reply_body;
mod request_body;
mod tls;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use floodwall_access::{Access, Account, Caller, Charge, Pool, RequestId};
use floodwall_fleet::Servers;
use floodwall_model::{Name, Problem, ProblemKind, Revision};
use floodwall_proto::headers;
use floodwall_store::{Health, Mirror};
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, header};
use hyper::body::Incoming;
use prometheus_client::registry::Registry;
use tower::Service;

pub use self::bridge::{Bridge, Origin, TokenPlace};
use self::connections::Connection;
pub use self::listener::Port;
use self::payer::Payer;
pub use self::payer::SignedIn;
use self::pressure::Pressure;
pub use self::record::Cause;
pub use self::record::Deliberate;
use self::record::{Call, Recorder};
use self::reply_body::ReplyBody;
pub use self::reply_body::charged;
pub(crate) use self::request_body::BodyCharge;
pub(crate) use self::tls::PEER_NAME;
pub use self::tls::Tls;
use crate::rest::Failure;
use crate::{Doors, grpc};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const REQUEST_ID: HeaderName = HeaderName::from_static(headers::REQUEST_ID);
const MIN_REVISION: HeaderName = HeaderName::from_static(headers::MIN_REVISION);
const STORE: HeaderName = HeaderName::from_static(headers::STORE);
const STALE: HeaderName = HeaderName::from_static(headers::STALE);
const BYTES_PER_HEADER: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
enum Door {
    Rest,
    Grpc,
    /// The dashboard, which has its own sign-in.
    Pages,
    /// The bridge at this place in [`Front::bridges`].
    Bridge(usize),
}

/// What a call must show.
enum Proof {
    Token,
    /// The secret that only servers know.
    PeerSecret,
    /// A token, from where a bridge's clients put it.
    Bridged(Result<String, Problem>),
    Nothing,
}

impl Door {
    fn of(request: &Request<Incoming>, bridges: &[Bridge]) -> (Self, Proof) {
        if let Some(place) = bridges.iter().position(|bridge| request.uri().path().starts_with(bridge.prefix)) {
            return (Self::Bridge(place), Proof::Bridged(bridges[place].token(request).map(String::from)));
        }
        let content_type = request.headers().get(header::CONTENT_TYPE);
        let is_grpc = content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
        match request.uri().path() {
            path if path.starts_with("/api/") || path == "/metrics" => (Self::Rest, Proof::Token),
            "/healthz" | "/readyz" => (Self::Rest, Proof::Nothing),
            _ if !is_grpc => (Self::Pages, Proof::Nothing),
            path if path.starts_with("/grpc.health.v1.Health/") => (Self::Grpc, Proof::Nothing),
            path if path.starts_with("/floodwall.v1.Peer/") => (Self::Grpc, Proof::PeerSecret),
            _ => (Self::Grpc, Proof::Token),
        }
    }
}

/// Checks, routes and records every call on the server's port.
pub struct Front {
    access: Arc<Access>,
    /// Where calls without a token are charged, and those of other servers.
    strangers: Account,
    peers: Account,
    servers: Arc<Servers>,
    mirror: Mirror,
    recorder: Recorder,
    pressure: Pressure,
    rest: Router,
    grpc: Router,
    pages: Router,
    bridges: Vec<Bridge>,
}

impl Front {
    /// Serves `doors`, and `pages` on every other path. Pages find a [`RequestId`] and a [`SignedIn`]
    /// among their extensions.
    pub fn new(
        access: Arc<Access>,
        servers: Arc<Servers>,
        mirror: Mirror,
        mut doors: Doors,
        pages: Router,
        mut metrics: Registry,
    ) -> Self {
        let (recorder, pressure) = (Recorder::new(&mut metrics), Pressure::new(&mut metrics));
        let memory = access.memory();
        memory.register(&mut metrics);
        let (strangers, peers) = (memory.account(None), memory.account(Name::new(Caller::SYSTEM).ok()));
        crate::cluster::mount_probes(&mut doors, metrics);
        let name_routes = |bridge: Bridge| Bridge { routes: record::name_routes(bridge.routes), ..bridge };
        let bridges = doors.take_bridges().into_iter().map(name_routes).collect();
        let (rest, grpc) = doors.finish();
        let (rest, pages) = (record::name_routes(rest), record::name_routes(pages));
        Self {
            access,
            strangers,
            peers,
            servers,
            mirror,
            recorder,
            pressure,
            rest,
            grpc: grpc.with_state(()),
            pages,
            bridges,
        }
    }

    async fn handle(&self, mut request: Request<Incoming>, connection: &Connection) -> Response<ReplyBody> {
        let (door, proof) = Door::of(&request, &self.bridges);
        let traceparent = text(request.headers(), &TRACEPARENT);
        let id = traceparent.and_then(RequestId::from_traceparent).unwrap_or_else(RequestId::random);
        let call =
            Call { door, id, method: request.method().clone(), uri: request.uri().clone(), started: Instant::now() };

        let is_from_peer = matches!(proof, Proof::PeerSecret);
        let admitted = self.admit(proof, request.headers(), &call).await;
        let was_admitted = admitted.is_ok();
        let mut payer = Payer::new(match &admitted {
            Ok(Some(caller)) => caller.memory().clone(),
            Ok(None) if is_from_peer => self.peers.clone(),
            _ => self.strangers.clone(),
        });
        payer.account().holder().inspect(|token| connection.shows(token));
        let answered = match admitted.and_then(|caller| Ok((caller, charge_head(&request, payer.account())?))) {
            Ok((caller, _head)) => {
                match caller {
                    Some(caller) => drop(request.extensions_mut().insert(caller)),
                    None => drop(request.extensions_mut().insert(id)),
                }
                let router = match door {
                    Door::Rest => &self.rest,
                    Door::Grpc => &self.grpc,
                    Door::Pages => {
                        request.extensions_mut().insert(payer.await_sign_in());
                        &self.pages
                    }
                    Door::Bridge(place) => {
                        request.extensions_mut().insert(Origin(connection.from));
                        &self.bridges[place].routes
                    }
                };
                let handler = |request| router.clone().call(request);
                request_body::receive(request, door == Door::Grpc, &payer, &connection.backlog, handler).await
            }
            Err(problem) => Err(problem),
        };
        // A page has only now said who is signed in.
        payer.account().holder().inspect(|token| connection.shows(token));
        let answered = answered.and_then(|Ok(mut response)| {
            if door == Door::Grpc {
                grpc::put_messages(&mut response);
            }
            reply_body::charge_whole(&mut response, payer.account()).map_err(|why| unsent(why, &call.method))?;
            Ok(response)
        });
        let mut response = match answered {
            Ok(response) => response,
            Err(problem) if door == Door::Grpc => grpc::status(problem).into_http(),
            Err(problem) => Failure::from(problem).into_response(),
        };

        if let Some(bridge) = self.bridge(door) {
            response = bridge.translate(bridge.preflight(&call.method).unwrap_or(response));
        }

        self.recorder.record(&call, was_admitted, &response);
        let mut id = HeaderValue::from_str(id.as_str()).expect("it is hexadecimal");
        // This keeps it out of HTTP/2's table of headers, where it would only push out those that do repeat.
        id.set_sensitive(true);
        response.headers_mut().insert(REQUEST_ID, id);
        if self.mirror.health() == Health::Stale {
            response.headers_mut().insert(STALE, HeaderValue::from_static("true"));
        }
        ReplyBody::wrap(response, payer.into_account(), connection.backlog.clone())
    }

    fn bridge(&self, door: Door) -> Option<&Bridge> {
        if let Door::Bridge(place) = door { self.bridges.get(place) } else { None }
    }

    fn is_ordinary(&self, Call { door, method, uri, .. }: &Call) -> bool {
        match self.bridge(*door) {
            Some(bridge) => !(bridge.is_urgent)(method, uri.path()),
            None => pressure::is_ordinary(method, uri.path()),
        }
    }

    async fn admit(&self, proof: Proof, headers: &HeaderMap, call: &Call) -> Result<Option<Caller>, Problem> {
        if self.pressure.is_high(call.started.into()) && self.is_ordinary(call) {
            Box::pin(self.pressure.take_turn()).await?;
        }
        match proof {
            Proof::Nothing => Ok(None),
            Proof::PeerSecret if self.servers.admits(bearer(headers)?) => Ok(None),
            Proof::PeerSecret => Err(Problem::new(ProblemKind::Unauthenticated, "only servers may call this")),
            // Our own headers are not read here: behind a gateway they are the end user's.
            Proof::Bridged(token) => self.access.authenticate(&token?, call.id).await.map(Some),
            Proof::Token => {
                let caller = self.access.authenticate(bearer(headers)?, call.id).await?;
                self.check_store(headers)?;
                if let Some(revision) = text(headers, &MIN_REVISION) {
                    let revision = revision.parse().map_err(|why| Problem::invalid(headers::MIN_REVISION, why))?;
                    Box::pin(self.mirror.reach(Revision(revision))).await?;
                }
                Ok(Some(caller))
            }
        }
    }

    fn check_store(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let own = self.mirror.store().id();
        match text(headers, &STORE) {
            Some(expected) if expected != own => {
                let detail = format!("this server has store {own}, not {expected}");
                Err(Problem::new(ProblemKind::Conflict, detail).in_field(headers::STORE))
            }
            _ => Ok(()),
        }
    }
}

/// A long poll keeps its request's head, and one connection may carry a thousand.
fn charge_head(request: &Request<Incoming>, account: &Account) -> Result<Option<Charge>, Problem> {
    let headers = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + BYTES_PER_HEADER);
    let bytes = request.uri().path_and_query().map_or(0, |target| target.as_str().len()) + headers.sum::<usize>();
    // Once as it came, and once as it is parsed.
    (bytes > request_body::FREE_BYTES).then(|| account.reserve(Pool::Calls, 2 * bytes)).transpose()
}

/// Why a reply is not sent. A caller must not take it that a write was refused.
fn unsent(refusal: Problem, method: &Method) -> Problem {
    if method.is_safe() {
        return refusal;
    }
    let detail = format!("the call was carried out, but its reply cannot be sent: {refusal}");
    Problem { kind: ProblemKind::Unavailable, detail, ..refusal }
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn bearer(headers: &HeaderMap) -> Result<&str, Problem> {
    let credentials = text(headers, &header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    token.map(|(_, token)| token.trim_start()).ok_or_else(no_token)
}

fn no_token() -> Problem {
    Problem::new(ProblemKind::Unauthenticated, "this call needs a token: send `Authorization: Bearer TOKEN`")
}

/// The caller that the front has found for a request.
pub fn take_caller(extensions: &mut Extensions) -> Result<Caller, Problem> {
    extensions.remove().ok_or_else(no_token)
}
