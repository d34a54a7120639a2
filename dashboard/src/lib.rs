//! Floodwall's web pages.
//!
//! A page is a function from a `Visit` to a `Page`, put together from the parts in `ui`. A form's action is a
//! function from a `Visit` to a `Done`. Both call the rooms with the visitor's `Caller`, so every rule and
//! permission is the rooms' own. The script in `assets/` keeps the open page up to date, and sends its forms.

mod assets;
mod fields;
mod pages;
mod routing;
mod session;
mod shared;
mod ui;
mod visit;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::Response;
use axum::{Router, middleware};
use floodwall_access::{Access, Audit};
use floodwall_api::cluster::Cluster;
use floodwall_api::ids::Ids;
use floodwall_limits::Traffic;
use floodwall_limits::stock::Stocks;
use floodwall_model::documents::MAX_BODY_BYTES;
use floodwall_quotas::Quotas;
use floodwall_registry::Registry;
use floodwall_switches::Documents;

pub use self::session::Cookies;

/// URL encoding can triple the size of the largest config.
const LARGEST_FORM: usize = 4 * MAX_BODY_BYTES;

const SAFETY_HEADERS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
];

/// What the pages show and change.
pub struct Rooms {
    /// Tokens and sign-ins.
    pub access: Arc<Access>,
    /// The audit trail.
    pub audit: Audit,
    /// Servers, clients and alerts.
    pub cluster: Arc<Cluster>,
    /// Switches, rules, configs and plans.
    pub documents: Arc<Documents>,
    /// ID generators.
    pub ids: Arc<Ids>,
    /// Storage quotas.
    pub quotas: Arc<Quotas>,
    /// Services and their instances.
    pub registry: Arc<Registry>,
    /// Flash-sale stock.
    pub stocks: Arc<Stocks>,
    /// Call statistics.
    pub traffic: Traffic,
}

struct Site {
    rooms: Rooms,
    cookies: Cookies,
    readings: pages::Readings,
    indexes: pages::Indexes,
}

type Routes = Router<Arc<Site>>;

/// The whole dashboard. Only signing in and the static files are open; any other path needs a sign-in.
pub fn router(rooms: Rooms, cookies: Cookies) -> Router {
    let site =
        Arc::new(Site { rooms, cookies, readings: pages::Readings::default(), indexes: pages::Indexes::default() });
    let closed = pages::routes().layer(DefaultBodyLimit::max(LARGEST_FORM));
    let closed = closed.layer(middleware::from_fn_with_state(site.clone(), session::require_sign_in));
    let all = closed.merge(session::routes()).merge(assets::routes());
    let all = all.layer(middleware::from_fn(session::refuse_cross_site));
    all.layer(middleware::map_response(add_safety_headers)).with_state(site)
}

async fn add_safety_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.extend(SAFETY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
