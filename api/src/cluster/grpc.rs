//! The stream that each client keeps open, and the questions of other servers.

use std::sync::Arc;
use std::time::Duration;

use floodwall_access::Role;
use floodwall_model::Namespace;
use floodwall_proto::v1::fleet_server::{Fleet, FleetServer};
use floodwall_proto::v1::peer_server::{Peer, PeerServer};
use floodwall_proto::v1::{AttendRequest, PeerAnswer, PeerQuestion, ServerStatus};
use floodwall_store::{Health, Mirror};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use super::Cluster;
use crate::grpc::{self, Replies, Reply};
use crate::{Doors, Holds};

const CHECK_AGAIN_AFTER: Duration = Duration::from_millis(500);

pub(super) fn mount(doors: &mut Doors, cluster: Arc<Cluster>) {
    let handlers = Arc::new(Handlers { cluster, holds: doors.holds() });
    doors.grpc(FleetServer::from_arc(handlers.clone()));
    doors.grpc(PeerServer::from_arc(handlers));
}

struct Handlers {
    cluster: Arc<Cluster>,
    holds: Holds,
}

#[tonic::async_trait]
impl Fleet for Handlers {
    type AttendStream = Replies<ServerStatus>;

    async fn attend(&self, request: Request<AttendRequest>) -> Result<Response<Self::AttendStream>, Status> {
        let cluster = self.cluster.clone();
        grpc::streaming(&self.holds, request, |caller, request| async move {
            let namespace = Namespace::or_default(&request.namespace)?;
            caller.require(Role::Viewer, &namespace)?;
            let attendance = cluster.clients.attend(namespace, request.client.unwrap_or_default().try_into()?)?;
            let (mirror, signed) = (cluster.mirror.clone(), request.signed_revision);
            // A server that lacks its store still takes clients, and checks their word when the store is back.
            let unchecked = (!is_checked(&mirror, &signed).await).then_some(async move {
                while !is_checked(&mirror, &signed).await {
                    sleep(CHECK_AGAIN_AFTER).await;
                }
            });
            let changes = stream::select(
                WatchStream::new(cluster.mirror.watch_health()).map(drop),
                WatchStream::from_changes(cluster.mirror.signed_revisions()).map(drop),
            );
            let changes = stream::select(changes, stream::iter(unchecked.map(Box::pin)).then(|checking| checking));
            Ok(changes.map(move |()| {
                let _listed_while_the_stream_lives = &attendance;
                let status = ServerStatus {
                    store_id: cluster.mirror.store().id().to_owned(),
                    node: cluster.servers.node().to_string(),
                    revision: cluster.mirror.revision().0,
                    stale: cluster.mirror.health() == Health::Stale,
                    signed_revision: cluster.mirror.signed_revisions().borrow().clone(),
                };
                Ok(status.into())
            }))
        })
        .await
    }
}

#[tonic::async_trait]
impl Peer for Handlers {
    async fn ask(&self, request: Request<PeerQuestion>) -> Reply<PeerAnswer> {
        let PeerQuestion { topic, body } = request.into_inner();
        let body = self.cluster.peers.answers().answer(&topic, body).await.map_err(grpc::status)?;
        Ok(Response::new(PeerAnswer { body }.into()))
    }
}

async fn is_checked(mirror: &Mirror, signed_revision: &[u8]) -> bool {
    mirror.health() != Health::Stale && mirror.check_signed_revision(signed_revision).await.is_ok()
}
