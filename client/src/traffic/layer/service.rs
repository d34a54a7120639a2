//! One request's way through a layer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use http_body_util::{Either, Full};
use tower::{Service, ServiceExt};

use super::{CALLER_HEADER, Description, GuardLayer};
use crate::traffic::switched::under_switch;
use crate::traffic::{Call, Outcome, Permit, Refusal, Serving, Trace};

/// The inner service's body, or a refusal's.
pub type GuardedBody<B> = Either<B, Full<Bytes>>;

/// A service behind a [`GuardLayer`].
#[derive(Clone)]
pub struct Guarded<S> {
    pub(super) inner: S,
    pub(super) layer: Arc<GuardLayer>,
}

impl<S, B, R> Service<Request<B>> for Guarded<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
{
    type Response = Response<GuardedBody<R>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    /// The inner service is waited for only once a call is in, so that rules still refuse while it is stuck.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (Self { inner, layer }, around) = (self.clone(), Serving::current());
        Box::pin(async move {
            match layer.pass(inner, request, around).await {
                Ok(outcome) => outcome.map(|response| response.map(Either::Left)),
                Err(refusal) => Ok(layer.protocol.refuse(refusal).map(|body| Either::Right(Full::new(body)))),
            }
        })
    }
}

impl GuardLayer {
    async fn pass<S: Service<Request<B>, Response = Response<R>>, B, R>(
        &self,
        inner: S,
        request: Request<B>,
        around: Option<Serving>,
    ) -> Result<Result<Response<R>, S::Error>, Refusal> {
        let (mut head, body) = request.into_parts();
        let description = self.description(&head);
        let mut permit = self.guard.enter(self.call_for(&description, around.as_ref())).await?;

        let outcome = if let Some(own_name) = &self.outbound_as {
            head.headers.insert(CALLER_HEADER, own_name.clone());
            around.inspect(|serving| serving.trace().pass_on(&mut head.headers));
            permit.within_timeout(inner.oneshot(Request::from_parts(head, body))).await?
        } else {
            let serving = Serving::new(description.resource, description.caller, self.trace_of(&head.headers));
            let work = serving.scope(async {
                // A handler that never waits would finish before the next request is even read, and so the
                // requests that queue for the CPU would never be seen in flight.
                if self.guard.fed.sheds_load.load(Relaxed) {
                    tokio::task::yield_now().await;
                }
                inner.oneshot(Request::from_parts(head, body)).await
            });
            permit.within_timeout(work).await?
        };
        Ok(self.conclude(permit, outcome))
    }

    fn call_for<'a>(&'a self, description: &'a Description, around: Option<&'a Serving>) -> Call<'a> {
        let Description { resource, caller, key, cost, priority } = description;
        let call = Call::to(resource).caller(caller.as_deref()).key(key.as_deref()).cost(*cost).priority(*priority);
        let call = self.switches.iter().fold(call, under_switch);
        match around {
            // A request that an outer layer has let in must not count twice as one of the whole process.
            Some(serving) => call.via(serving.resource()),
            None if self.outbound_as.is_some() => call.outbound(),
            None => call,
        }
    }

    fn trace_of(&self, headers: &HeaderMap) -> Trace {
        match (Serving::current(), &self.sampling) {
            (Some(outer), None) => outer.trace().clone(),
            (None, None) => Trace::of(headers, 0.0),
            (_, Some((_, switch))) if switch.is_degraded() => Trace::of(headers, 0.0).unsampled(),
            (_, Some((ratio, _))) => Trace::of(headers, *ratio),
        }
    }

    fn conclude<R, E>(&self, mut permit: Permit, outcome: Result<Response<R>, E>) -> Result<Response<R>, E> {
        permit.set_outcome(Outcome::Failure);
        let (head, body) = outcome?.into_parts();
        let failed = self.is_failure.as_ref().map_or_else(|| self.protocol.is_failure(&head), |judge| judge(&head));
        permit.finish(if failed { Outcome::Failure } else { Outcome::Success });
        Ok(Response::from_parts(head, body))
    }
}
