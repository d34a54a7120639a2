//! One deadline for the bodies of all doors' requests.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use bytes::Bytes;
use floodwall_model::Problem;
use tokio::time::timeout;

use super::connection::holding;

const BODY_WITHIN: Duration = Duration::from_secs(30);

/// Gives up on `handler` if by the deadline it has neither finished with the body nor begun its reply.
/// So a stream of requests may pause once it is answered, and a call that has arrived may take its time.
pub(super) async fn unless_slow<B, F: Future>(
    request: Request<B>,
    handler: impl FnOnce(Request) -> F,
) -> Result<F::Output, Problem>
where
    B: http_body::Body<Data = Bytes, Error: Into<axum::BoxError>> + Send + 'static,
{
    if request.body().is_end_stream() {
        return Ok(handler(request.map(|_| Body::empty())).await);
    }
    let reading = Arc::new(());
    let mut reply = pin!(handler(request.map(|body| Body::new(holding(body, reading.clone())))));
    match timeout(BODY_WITHIN, reply.as_mut()).await {
        Ok(reply) => Ok(reply),
        Err(_) if Arc::strong_count(&reading) == 1 => Ok(reply.await),
        Err(_) => Err(Problem::invalid("body", format!("did not arrive within {BODY_WITHIN:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::stream;
    use http_body_util::BodyExt;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_body_is_refused_and_a_slow_handler_is_not() {
        let handler = async |request: Request| {
            request.into_body().collect().await.unwrap();
            sleep(10 * BODY_WITHIN).await;
        };
        let endless = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
        let refused = unless_slow(Request::new(endless), handler).await.unwrap_err();
        assert_eq!(refused.field.as_deref(), Some("body"));
        unless_slow(Request::new(Body::from("whole")), handler).await.unwrap();
    }
}
