//! The `Traffic` service.

use std::sync::Arc;
use std::time::Duration;

use floodwall_limits::{Check, Limits, Report, Traffic, Verdict};
use floodwall_model::Namespace;
use floodwall_proto::v1::traffic_server::{self, TrafficServer};
use floodwall_proto::v1::{CheckRequest, CheckResponse, TrafficReport, TrafficReportResponse};
use tonic::Request;

use super::check::retry_after_ms;
use crate::Doors;
use crate::grpc::{self, Reply};

pub(super) fn mount(doors: &mut Doors, limits: Arc<Limits>, traffic: Traffic) {
    doors.grpc(TrafficServer::new(Handlers { limits, traffic }));
}

struct Handlers {
    limits: Arc<Limits>,
    traffic: Traffic,
}

#[tonic::async_trait]
impl traffic_server::Traffic for Handlers {
    async fn check(&self, request: Request<CheckRequest>) -> Reply<CheckResponse> {
        grpc::unary(request, |caller, request| async move {
            let check = Check {
                caller: Some(&request.caller),
                key: request.key.as_deref(),
                cost: request.cost.unwrap_or(1),
                priority: request.priority().into(),
                ..Check::of(&request.resource)
            };
            Ok(match self.limits.check(&caller, &Namespace::or_default(&request.namespace)?, check).await? {
                Verdict::Allowed => CheckResponse { allowed: true, ..CheckResponse::default() },
                Verdict::Refused(refusal) => CheckResponse {
                    allowed: false,
                    rule: refusal.rule().into(),
                    reason: refusal.reason().name().into(),
                    retry_after_ms: retry_after_ms(&refusal),
                },
            })
        })
        .await
    }

    async fn report(&self, request: Request<TrafficReport>) -> Reply<TrafficReportResponse> {
        grpc::unary(request, |caller, request| async move {
            let report = Report {
                sent_at: Duration::from_millis(request.sent_at_ms),
                seconds: request.seconds.into_iter().map(Into::into).collect(),
            };
            self.traffic.report(&caller, &Namespace::or_default(&request.namespace)?, report)?;
            Ok(TrafficReportResponse {})
        })
        .await
    }
}
