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
use floodwall_api::bridging::{Authenticated, Bridge, Deliberate, Reply, TokenPlace};
use floodwall_guard::{Reason, Refusal};
use floodwall_limits::{Check, Verdict};
use floodwall_model::Problem;
use http::{HeaderName, HeaderValue, StatusCode, header};

use super::{Gateway, MOST_CHECKS, client, whole_seconds};
use crate::namespace::namespace;

pub(super) fn mount(doors: &mut Doors, gateway: Arc<Gateway>) {
    let routes = Router::new().route("/api/v1/gateway/check", get(check)).with_state(gateway);
    doors.bridge(Bridge {
        // The query comes first, since a gateway may pass on a header of this name from the end user.
        tokens: &[TokenPlace::Query("token"), TokenPlace::Header("floodwall-token")],
        failure: Some(failure),
        ..Bridge::new("/api/v1/gateway/", routes)
    });
}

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
