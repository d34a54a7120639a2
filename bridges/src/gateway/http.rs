//! `GET /api/v1/gateway/check`, for nginx's `auth_request` and Traefik's `forwardAuth`.
//!
//! The query is the operator's, and says what to check. The headers may be the end user's.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use floodwall_api::Doors;
use floodwall_api::bridging::{Authenticated, Bridge, Deliberate, Reply, TokenPlace, whole_seconds};
use floodwall_guard::{Reason, Refusal};
use floodwall_limits::{Check, Verdict};
use floodwall_model::Problem;
use http::{HeaderName, HeaderValue, StatusCode, header};
use utoipa::OpenApi;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, SecurityScheme};

use super::{Gateway, MOST_CHECKS, client};
use crate::namespace::namespace;

pub(super) fn mount(doors: &mut Doors, gateway: Arc<Gateway>) {
    let routes = Router::new().route("/api/v1/gateway/check", get(check)).with_state(gateway);
    doors.bridge(Bridge {
        // The query comes first, since a gateway may pass on a header of this name from the end user.
        tokens: &[TokenPlace::Query("token"), TokenPlace::Header("floodwall-token")],
        failure: Some(failure),
        ..Bridge::new("/api/v1/gateway/", routes)
    });
    let mut description = Description::openapi();
    let token = SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new("Floodwall-Token")));
    description.components.get_or_insert_default().add_security_scheme("gateway_token", token);
    doors.describe_rest(description);
}

#[derive(OpenApi)]
#[openapi(paths(check))]
struct Description;

/// A 403 would pass for a refusal, and hide that the token is wrong.
fn failure(status: StatusCode, problem: &Problem) -> Response {
    let status = if status == StatusCode::FORBIDDEN { StatusCode::UNAUTHORIZED } else { status };
    (status, format!("The gateway's check failed: {}\n", problem.detail)).into_response()
}

/// Where a key or a caller's name comes from.
enum Source {
    Address,
    Header(HeaderName),
    Nothing,
}

impl Source {
    fn parse(field: &str, text: &str) -> Result<Self, Problem> {
        let header = text.strip_prefix("header:").and_then(|name| name.parse().ok());
        match (text, header) {
            ("address", _) => Ok(Self::Address),
            ("none", _) => Ok(Self::Nothing),
            (_, Some(name)) => Ok(Self::Header(name)),
            _ => Err(Problem::invalid(field, "must be `address`, `header:NAME` or `none`")),
        }
    }
}

/// A `resource`, with the parameters that follow it.
struct Guarded<'a> {
    resource: Cow<'a, str>,
    key: Source,
    caller: Source,
    switch: Option<Cow<'a, str>>,
    cost: u64,
}

#[derive(Default)]
struct Asked<'a> {
    guarded: Vec<Guarded<'a>>,
    namespace: Option<Cow<'a, str>>,
    proxies: usize,
    /// nginx turns any status but 401 and 403 into 500.
    for_nginx: bool,
}

impl<'a> Asked<'a> {
    fn parse(query: &'a str) -> Result<Self, Problem> {
        let mut asked = Self::default();
        for (field, value) in form_urlencoded::parse(query.as_bytes()) {
            let not_a_number = |_| Problem::invalid(&*field, "must be a whole number");
            match (&*field, asked.guarded.last_mut()) {
                ("token", _) => {}
                ("namespace", _) => asked.namespace = Some(value),
                ("proxies", _) => asked.proxies = value.parse().map_err(not_a_number)?,
                ("for", _) if value == "nginx" => asked.for_nginx = true,
                ("for", _) => return Err(Problem::invalid("for", "can only be `nginx`")),
                ("resource", _) => {
                    let (key, caller) = (Source::Address, Source::Address);
                    asked.guarded.push(Guarded { resource: value, key, caller, switch: None, cost: 1 });
                }
                ("key", Some(last)) => last.key = Source::parse("key", &value)?,
                ("caller", Some(last)) => last.caller = Source::parse("caller", &value)?,
                ("switch", Some(last)) => last.switch = Some(value),
                ("cost", Some(last)) => last.cost = value.parse().map_err(not_a_number)?,
                ("key" | "caller" | "switch" | "cost", None) => {
                    return Err(Problem::invalid(field, "must come after the `resource` that it is for"));
                }
                // The name is not repeated: a token without its `token=` would end up in the log.
                _ => {
                    let known = "resource, key, caller, switch, cost, namespace, proxies, for and token";
                    return Err(Problem::invalid("query", format!("has an unknown parameter; there are {known}")));
                }
            }
        }
        if !(1..=MOST_CHECKS).contains(&asked.guarded.len()) {
            return Err(Problem::invalid("resource", format!("is needed, and at most {MOST_CHECKS} times")));
        }
        Ok(asked)
    }
}

/// Asks, for a gateway, whether a request may go ahead, and counts it.
///
/// `resource` may repeat. Each `key`, `caller`, `switch` and `cost` is for the `resource` before it.
#[utoipa::path(get, path = "/gateway/check", operation_id = "check_for_gateway", tag = "bridges", security(("gateway_token" = [])), params(
    ("resource" = String, Query, description = "What rules call the route."),
    ("key" = Option<String>, Query, description = "`address` (the default), `header:NAME` or `none`.", example = "address"),
    ("caller" = Option<String>, Query, description = "As `key`.", example = "none"),
    ("switch" = Option<String>, Query, description = "Refuse while this switch is degraded."),
    ("cost" = Option<u64>, Query, description = "How many permits it takes; 1 by default."),
    ("namespace" = Option<String>, Query, description = "The token's own, or else `default`, unless given."),
    ("proxies" = Option<u32>, Query, description = "How many trusted proxies stand before the gateway."),
    ("for" = Option<String>, Query, description = "`nginx` turns each refusal into 403, with `Floodwall-Status`.", example = "nginx"),
    ("X-Forwarded-For" = Option<String>, Header, description = "Where the client's address is read from."),
), responses(
    (status = 200, description = "The request may go ahead"),
    (status = 400, description = "The query is wrong", content_type = "text/plain"),
    (status = 401, description = "The token is missing, or may not check", content_type = "text/plain"),
    (status = 403, description = "An access rule refuses its caller", content_type = "text/plain"),
    (status = 429, description = "A limit refuses it for now", content_type = "text/plain"),
    (status = 503, description = "A switch or a breaker refuses it", content_type = "text/plain"),
))]
async fn check(
    State(gateway): State<Arc<Gateway>>,
    Authenticated(caller): Authenticated,
    request: Request,
) -> Reply<Response> {
    let (head, _) = request.into_parts();
    let asked = Asked::parse(head.uri.query().unwrap_or_default())?;
    let namespace = namespace(&caller, asked.namespace.as_deref())?;
    let address = client::forwarded_address(&head.headers, asked.proxies);
    for guarded in &asked.guarded {
        let read = |source: &Source, spell: fn(_) -> String| match source {
            Source::Address => address.map(spell).map(Cow::from),
            Source::Header(name) => client::header(&head.headers, name.as_str()),
            Source::Nothing => None,
        };
        let (key, name) = (read(&guarded.key, client::address_key), read(&guarded.caller, |ip| ip.to_string()));
        let key = Some(key.as_deref().unwrap_or(client::NO_KEY));
        let check = Check { key, caller: name.as_deref(), cost: guarded.cost, ..Check::of(&guarded.resource) };
        let check = gateway.under_switch(&caller, &namespace, check, guarded.switch.as_deref())?;
        if let Verdict::Refused(refusal) = gateway.limits.check(&caller, &namespace, check).await? {
            return Ok(refuse(&refusal, asked.for_nginx));
        }
    }
    Ok(().into_response())
}

/// Traefik shows this to the end user, so it names no rule.
fn refuse(refusal: &Refusal, for_nginx: bool) -> Response {
    let status = match refusal.reason() {
        Reason::Access => StatusCode::FORBIDDEN,
        Reason::Switch | Reason::Breaker => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::TOO_MANY_REQUESTS,
    };
    let mut response = if for_nginx {
        // With no body, nginx can keep the connection.
        (StatusCode::FORBIDDEN, [("floodwall-status", HeaderValue::from(status.as_u16()))]).into_response()
    } else {
        (status, status.canonical_reason().unwrap_or_default()).into_response()
    };
    if let Some(wait) = refusal.retry_after() {
        response.headers_mut().insert(header::RETRY_AFTER, whole_seconds(wait).into());
    }
    response.extensions_mut().insert(Deliberate);
    response
}
