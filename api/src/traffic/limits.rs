//! Fleet-wide limits: the SDK's requests over gRPC, and their standing over REST.

use std::sync::Arc;

use axum::extract::State;
use floodwall_limits::{LimitStandings, Limits};
use floodwall_model::Namespace;
use floodwall_proto::v1::fleet_limits_server::{FleetLimits, FleetLimitsServer};
use floodwall_proto::v1::{LimitReply, LimitRequest};
use tonic::Request;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::rest::{Authenticated, InNamespace, Json, Query, Reply};
use crate::{Doors, grpc};

pub(super) fn mount(doors: &mut Doors, limits: Arc<Limits>) {
    doors.grpc(FleetLimitsServer::new(Handlers(limits.clone())));
    doors.rest(OpenApiRouter::new().routes(routes!(list_limits)).with_state(limits));
}

struct Handlers(Arc<Limits>);

#[tonic::async_trait]
impl FleetLimits for Handlers {
    async fn ask(&self, request: Request<LimitRequest>) -> grpc::Reply<LimitReply> {
        grpc::unary(request, |caller, request| async move {
            let namespace = Namespace::or_default(&request.namespace)?;
            self.0.exchange(&caller, &namespace, request.into()).await.map(LimitReply::from)
        })
        .await
    }
}

/// Says who counts the rate and concurrency rules, and who has fallen back to a share.
#[utoipa::path(get, path = "/limits", tag = "traffic", params(InNamespace), responses((status = 200, body = LimitStandings)))]
async fn list_limits(
    State(limits): State<Arc<Limits>>,
    Authenticated(caller): Authenticated,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Reply<Json<LimitStandings>> {
    Ok(Json(limits.standings(&caller, &namespace).await?))
}
