//! The registry's gRPC handlers.

use std::time::Duration;

use floodwall_access::{Buffer, Caller};
use floodwall_model::{Namespace, Problem, Revision};
use floodwall_proto::v1::registry_server::Registry;
use floodwall_proto::v1::{
    AwaitCallersRequest, AwaitCallersResponse, DeregisterRequest, DeregisterResponse, DiscoverRequest,
    DiscoverResponse, HeartbeatRequest, HeartbeatResponse, InstanceBeat, ListServicesRequest, ListServicesResponse,
    RegisterRequest, RegisterResponse, ReleaseHoldRequest, ReleaseHoldResponse, ServiceUpdate, SteerRequest,
    SteerResponse, WatchServicesRequest,
};
use floodwall_registry::{Claim, Instances, Steering};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::{Door, watch, wire};
use crate::grpc::{Replies, Reply, streaming_parts, unary, unary_parts};

const MOST_BEATS: usize = 10_000;
/// On etcd each renewal is a round trip.
const BEATS_AT_ONCE: usize = 64;

impl Door {
    async fn beat(&self, caller: &Caller, namespace: &str, beat: InstanceBeat) -> Result<i32, Problem> {
        let path = wire::instance(namespace, &beat.service, &beat.id)?;
        self.registry.heartbeat(caller, &path, wire::text(&beat.session)).await.map(wire::outcome)
    }
}

/// Protobuf messages in a row read as one.
fn encode_instances(revision: Revision, instances: Instances<'_>, reply: &mut Buffer) -> Result<(), Problem> {
    for listed in instances {
        reply.push(DiscoverResponse { revision: 0, instances: vec![listed.instance.into()] }.encode_to_vec())?;
    }
    reply.push(DiscoverResponse { revision: revision.0, instances: Vec::new() }.encode_to_vec())
}

#[tonic::async_trait]
impl Registry for Door {
    async fn register(&self, request: Request<RegisterRequest>) -> Reply<RegisterResponse> {
        unary(request, |caller, mut request| async move {
            let path = wire::instance(&request.namespace, &request.service, &request.id)?;
            let registration = wire::registration(&mut request)?;
            let (registry, session) = (&self.registry, &*request.session);
            Ok(wire::claim(match request.takes_over.as_deref().map(wire::text) {
                Some(replaced) => registry.claim(&caller, &path, registration, session, replaced).await?,
                None => Claim::Granted(registry.register(&caller, &path, registration, wire::text(session)).await?),
            }))
        })
        .await
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        unary(request, |caller, HeartbeatRequest { namespace, instances }| async move {
            if instances.len() > MOST_BEATS {
                return Err(Problem::invalid("instances", format!("there may be at most {MOST_BEATS}")));
            }
            let beats = stream::iter(instances).map(|beat| self.beat(&caller, &namespace, beat));
            Ok(HeartbeatResponse { outcomes: beats.buffered(BEATS_AT_ONCE).try_collect().await? })
        })
        .await
    }

    async fn deregister(&self, request: Request<DeregisterRequest>) -> Reply<DeregisterResponse> {
        unary(request, |caller, request| async move {
            let path = wire::instance(&request.namespace, &request.service, &request.id)?;
            let revision = self.registry.deregister(&caller, &path, wire::text(&request.session)).await?;
            Ok(DeregisterResponse { revision: revision.0 })
        })
        .await
    }

    async fn discover(&self, request: Request<DiscoverRequest>) -> Reply<DiscoverResponse> {
        unary_parts(request, |caller, request| {
            let service = wire::service(&request.namespace, &request.service)?;
            let filter = request.filter.unwrap_or_default().try_into()?;
            Ok(self
                .registry
                .encoded_instances(&caller, &service, &filter, None, "protobuf", encode_instances)?
                .1
                .into())
        })
    }

    type WatchStream = Replies<ServiceUpdate>;

    async fn watch(
        &self,
        request: Request<Streaming<WatchServicesRequest>>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        streaming_parts(&self.holds, request, |caller, requests| watch::open(self.registry.clone(), caller, requests))
            .await
    }

    async fn await_callers(&self, request: Request<AwaitCallersRequest>) -> Reply<AwaitCallersResponse> {
        unary(request, |caller, request| async move {
            let service = wire::service(&request.namespace, &request.service)?;
            let (revision, wait) = (Revision(request.revision), Duration::from_millis(request.wait_ms));
            Door::await_callers(self, &caller, &service, revision, wait).await.map(wire::confirmations)
        })
        .await
    }

    async fn list_services(&self, request: Request<ListServicesRequest>) -> Reply<ListServicesResponse> {
        unary(request, |caller, request| async move {
            self.registry.services(&caller, &Namespace::or_default(&request.namespace)?).map(wire::services)
        })
        .await
    }

    async fn steer(&self, request: Request<SteerRequest>) -> Reply<SteerResponse> {
        unary(request, |caller, request| async move {
            let path = wire::instance(&request.namespace, &request.service, &request.id)?;
            if request.reset_weight && request.weight.is_some() {
                return Err(Problem::invalid("reset_weight", "cannot be set together with `weight`"));
            }
            let weight = (request.reset_weight || request.weight.is_some()).then_some(request.weight);
            let steering = Steering { isolated: request.isolated, weight, reason: wire::reason(request.reason)? };
            Ok(SteerResponse { revision: self.registry.steer(&caller, &path, steering).await?.0 })
        })
        .await
    }

    async fn release_hold(&self, request: Request<ReleaseHoldRequest>) -> Reply<ReleaseHoldResponse> {
        unary(request, |caller, request| async move {
            let service = wire::service(&request.namespace, &request.service)?;
            let evicted = self.registry.release(&caller, &service, wire::reason(request.reason)?).await?;
            Ok(ReleaseHoldResponse { evicted: evicted as u32 })
        })
        .await
    }
}
