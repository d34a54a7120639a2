//! `grpc.health.v1`. It needs no token, so what a stranger can make it hold is small.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, future};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

const MOST_WATCHES: usize = 10_000;
const MOST_REQUEST_BYTES: usize = 1024;

pub(crate) struct Health {
    services: Vec<&'static str>,
    stopping: CancellationToken,
    places: Arc<Semaphore>,
}

impl Health {
    /// Says that the server, and each of `services`, serves until `stopping`.
    pub(crate) fn new(services: Vec<&'static str>, stopping: CancellationToken) -> Self {
        Self { services, stopping, places: Arc::new(Semaphore::new(MOST_WATCHES)) }
    }

    pub(crate) fn into_service(self) -> HealthServer<Self> {
        HealthServer::new(self).max_decoding_message_size(MOST_REQUEST_BYTES)
    }

    fn knows(&self, request: &Request<HealthCheckRequest>) -> bool {
        let service = request.get_ref().service.as_str();
        service.is_empty() || self.services.contains(&service)
    }
}

fn reply(status: ServingStatus) -> HealthCheckResponse {
    HealthCheckResponse { status: status.into() }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        let serving = self.knows(&request).then(|| Response::new(reply(ServingStatus::Serving)));
        serving.ok_or_else(|| Status::not_found("there is no such service"))
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let full = |_| Status::resource_exhausted(format!("a server holds at most {MOST_WATCHES} health watches"));
        let place = self.places.clone().try_acquire_owned().map_err(full)?;
        let first = if self.knows(&request) { ServingStatus::Serving } else { ServingStatus::ServiceUnknown };
        let last = self.stopping.child_token().cancelled_owned().map(|()| {
            drop(place);
            ServingStatus::NotServing
        });
        Ok(Response::new(stream::once(future::ready(first)).chain(stream::once(last)).map(reply).map(Ok).boxed()))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;
    use futures_util::future::try_join_all;
    use health_server::Health as _;

    use super::*;

    #[tokio::test]
    async fn watches_are_limited_and_hear_of_the_stop() {
        let stopping = CancellationToken::new();
        let health = Health::new(Vec::new(), stopping.clone());
        let watch = || health.watch(Request::new(HealthCheckRequest::default()));
        let mut watches = try_join_all((0..MOST_WATCHES).map(|_| watch())).await.unwrap();
        assert_eq!(watch().await.err().map(|status| status.code()), Some(tonic::Code::ResourceExhausted));
        watches.pop();
        let admitted = watch().await.unwrap().into_inner();
        stopping.cancel();
        let heard: Vec<_> = admitted.map_ok(|reply| reply.status()).try_collect().await.unwrap();
        assert_eq!(heard, [ServingStatus::Serving, ServingStatus::NotServing]);
    }
}
