//! Extractors that refuse bad input with a problem document, naming the field at fault.

use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use floodwall_access::Caller;
use floodwall_model::{Problem, ProblemKind, json};
use http::request::Parts;
use http_body::Body;
use http_body_util::BodyExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ValueError, MapDeserializer};

use super::{Encoded, Failure};
use crate::front::take_caller;

/// The caller whose token the front has checked.
pub struct Authenticated(pub Caller);

impl<S: Sync> FromRequestParts<S> for Authenticated {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(Self(take_caller(&mut parts.extensions)?))
    }
}

/// The route's parameters, as a struct with a text field for each.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let found =
            RawPathParams::from_request_parts(parts, state).await.map_err(|why| Problem::invalid("path", why))?;
        let fields = || MapDeserializer::<_, ValueError>::new(found.iter());
        Ok(Self(T::deserialize(fields()).or_else(|_| json::read(fields(), "path"))?))
    }
}

/// The query. Give `T` `deny_unknown_fields`, so that a misspelt parameter is an error.
pub(crate) struct Query<T>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self(json::read(serde_urlencoded::Deserializer::new(pairs), "query")?))
    }
}

/// The body as it came, of at most `LIMIT` bytes.
pub struct RawBody<const LIMIT: usize>(pub Bytes);

impl<S: Sync, const LIMIT: usize> FromRequest<S> for RawBody<LIMIT> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let too_large =
            || Problem::new(ProblemKind::TooLarge, format!("the body may be at most {LIMIT} bytes")).in_field("body");
        let mut body = request.into_body();
        let announced = usize::try_from(body.size_hint().lower()).ok().filter(|length| *length <= LIMIT);
        let (announced, mut whole) = (announced.ok_or_else(too_large)?, Vec::new());
        while let Some(frame) = body.frame().await {
            let Ok(bytes) = frame.map_err(|cause| Problem::invalid("body", cause))?.into_data() else { continue };
            if whole.len() + bytes.len() > LIMIT {
                return Err(too_large().into());
            } else if whole.is_empty() && body.is_end_stream() {
                return Ok(Self(bytes));
            } else if whole.capacity() - whole.len() < bytes.len() {
                // Doubling would take far more than the front has charged for.
                let length = if announced > 0 { announced } else { LIMIT.min(whole.len() / 4 * 5) };
                whole.reserve_exact(bytes.len().max(length.saturating_sub(whole.len())));
            }
            whole.extend_from_slice(&bytes);
        }
        Ok(Self(whole.into()))
    }
}

/// A JSON body or reply. `Content-Type` is not asked for, since `curl -d` sends the wrong one.
pub struct Json<T>(pub T);

const JSON_LIMIT: usize = 256 * 1024;

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let RawBody::<JSON_LIMIT>(body) = RawBody::from_request(request, state).await?;
        Ok(Self(json::parse(&body)?))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        Encoded(serde_json::to_vec(&self.0).expect("replies have string keys and serialise without error").into())
            .into_response()
    }
}
