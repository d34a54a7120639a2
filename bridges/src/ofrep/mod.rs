//! OpenFeature's remote evaluation protocol. A switch is a boolean flag, which is true when it is degraded.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use floodwall_access::Caller;
use floodwall_api::bridging::{Authenticated, Bridge, Encoded, Json, Path, RawBody, Reply, TokenPlace, charged};
use floodwall_api::{Doors, Tags};
use floodwall_model::{DocumentName, Namespace, Problem, ProblemKind, json};
use floodwall_switches::{Address, Documents, Evaluated, Kind};
use http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use crate::namespace::namespace;

type Body = RawBody<{ 256 * 1024 }>;

/// Mounts `/ofrep/v1`.
pub fn mount(doors: &mut Doors, documents: Arc<Documents>) {
    let routes = Router::new()
        .route("/ofrep/v1/evaluate/flags", post(evaluate_all))
        .route("/ofrep/v1/evaluate/flags/{*key}", post(evaluate_one))
        .with_state(documents);
    doors.bridge(Bridge {
        tokens: &[TokenPlace::Bearer, TokenPlace::Header("x-api-key")],
        failure: Some(|status, problem| (status, Json(Failed::new(None, "GENERAL", &problem.detail))).into_response()),
        cross_origin: true,
        ..Bridge::new("/ofrep/", routes)
    });
}

#[derive(Serialize)]
#[serde(untagged)]
enum Flag {
    Known { key: DocumentName, value: bool, reason: &'static str, variant: &'static str },
    Failed(Failed),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Failed {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    error_code: &'static str,
    error_details: String,
}

impl Failed {
    fn new(key: Option<&str>, error_code: &'static str, details: &str) -> Self {
        Self { key: key.map(String::from), error_code, error_details: details.into() }
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        let status = if self.error_code == "FLAG_NOT_FOUND" { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST };
        (status, Json(self)).into_response()
    }
}

impl Flag {
    fn of(Evaluated { name, degraded, by_key }: Evaluated, has_key: bool) -> Self {
        if by_key && !has_key {
            let details = "this switch is degraded for a share of keys, so the context needs a targetingKey";
            return Self::Failed(Failed::new(Some(&name), "TARGETING_KEY_MISSING", details));
        }
        let (reason, variant) = (if by_key { "SPLIT" } else { "STATIC" }, if degraded { "degraded" } else { "normal" });
        Self::Known { key: name, value: degraded, reason, variant }
    }
}

/// The context's `targetingKey`. A failure is reported for `flag`.
fn targeting_key(body: &[u8], flag: Option<&str>) -> Result<Option<String>, Failed> {
    #[derive(Default, Deserialize)]
    struct Asked {
        #[serde(default)]
        context: Value,
    }
    // Providers send no body when there is no context.
    let asked = if body.is_empty() { Ok(Asked::default()) } else { json::parse(body) };
    let Asked { context } = asked.map_err(|problem| Failed::new(flag, "PARSE_ERROR", &problem.detail))?;
    match &context["targetingKey"] {
        Value::String(key) => Ok(Some(key.clone()).filter(|key| !key.is_empty())),
        Value::Null if context.is_object() || context.is_null() => Ok(None),
        _ => Err(Failed::new(flag, "INVALID_CONTEXT", "context must be an object, and its targetingKey a string")),
    }
}

fn namespace_of(caller: &Caller, headers: &HeaderMap) -> Result<Namespace, Problem> {
    namespace(
        caller,
        headers.get("floodwall-namespace").map(|name| String::from_utf8_lossy(name.as_bytes())).as_deref(),
    )
}

#[derive(Deserialize)]
struct FlagKey {
    key: String,
}

async fn evaluate_one(
    State(documents): State<Arc<Documents>>,
    Authenticated(caller): Authenticated,
    Path(FlagKey { key: flag }): Path<FlagKey>,
    headers: HeaderMap,
    RawBody(body): Body,
) -> Reply<Response> {
    let namespace = namespace_of(&caller, &headers)?;
    let key = match targeting_key(&body, Some(&flag)) {
        Ok(key) => key,
        Err(failed) => return Ok(failed.into_response()),
    };
    let found = DocumentName::new(&flag).and_then(|name| {
        let found = documents.evaluate(&caller, &namespace, &name, key.as_deref())?;
        found.ok_or_else(|| Address::new(&namespace, Kind::Switch, &name).not_found())
    });
    Ok(match found.map(|found| Flag::of(found, key.is_some())) {
        Ok(Flag::Failed(failed)) => failed.into_response(),
        Ok(known) => Json(known).into_response(),
        Err(Problem { kind: ProblemKind::NotFound | ProblemKind::Invalid, detail, .. }) => {
            Failed::new(Some(&flag), "FLAG_NOT_FOUND", &detail).into_response()
        }
        Err(problem) => return Err(problem.into()),
    })
}

async fn evaluate_all(
    State(documents): State<Arc<Documents>>,
    Authenticated(caller): Authenticated,
    headers: HeaderMap,
    RawBody(body): Body,
) -> Reply<Response> {
    #[derive(Serialize)]
    struct Flags {
        flags: Vec<Flag>,
    }
    let key = match targeting_key(&body, None) {
        Ok(key) => key,
        Err(failed) => return Ok(failed.into_response()),
    };
    let all = documents.evaluate_all(&caller, &namespace_of(&caller, &headers)?, key.as_deref())?;
    let flags = all.into_iter().map(|found| Flag::of(found, key.is_some())).collect();
    let reply = serde_json::to_vec(&Flags { flags }).expect("flags serialise without error");

    // The answers depend on the context, so no revision could stand for them.
    let tag = format!("\"{:032x}\"", xxh3_128(&reply));
    let is_held = Tags::held(&headers).include(&tag);
    let tag = [(header::ETAG, tag)];
    Ok(if is_held {
        (StatusCode::NOT_MODIFIED, tag).into_response()
    } else {
        (tag, Encoded(charged(reply.into(), caller.memory())?)).into_response()
    })
}
