//! Envoy's rate limit service. Each descriptor is one check.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use floodwall_access::Caller;
use floodwall_api::Doors;
use floodwall_api::bridging::{status, take_caller, whole_seconds};
use floodwall_guard::Quota;
use floodwall_limits::{Check, Verdict};
use floodwall_model::Problem;
use tonic::{Request, Response, Status};

use self::v3::rate_limit::Unit;
use self::v3::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use self::v3::{Code, Descriptor, DescriptorStatus, Pair, RateLimit, RateLimitRequest, RateLimitResponse, Span};
use super::{Gateway, MOST_CHECKS, client};
use crate::namespace::namespace;

#[expect(clippy::allow_attributes, reason = "generated code")]
mod v3 {
    include!(concat!(env!("OUT_DIR"), "/envoy.service.ratelimit.v3.rs"));
}

pub(super) fn mount(doors: &mut Doors, gateway: Arc<Gateway>) {
    doors.describe_grpc(include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin")));
    doors.grpc(RateLimitServiceServer::from_arc(gateway));
}

/// What a descriptor's entries say.
#[derive(Default)]
struct Described<'a> {
    resource: Option<&'a str>,
    namespace: Option<&'a str>,
    switch: Option<&'a str>,
    caller: Option<Cow<'a, str>>,
    key: Vec<Cow<'a, str>>,
}

impl<'a> Described<'a> {
    fn of(descriptor: &'a Descriptor) -> Self {
        let mut described = Self::default();
        for Pair { key, value: bytes } in &descriptor.entries {
            // Refusing such bytes would let the request through, since Envoy passes traffic on an error.
            let Ok(value) = str::from_utf8(bytes) else {
                match key.as_str() {
                    "caller" => described.caller = Some(client::as_name(bytes)),
                    _ => described.key.push(client::as_name(bytes)),
                }
                continue;
            };
            match key.as_str() {
                "resource" | "generic_key" | "header_match" | "destination_cluster" if described.resource.is_none() => {
                    described.resource = Some(value);
                }
                "namespace" => described.namespace = Some(value),
                "switch" => described.switch = Some(value),
                "caller" => described.caller = Some(client::as_name(value.as_bytes())),
                "remote_address" if let Some(ip) = client::address(value) => {
                    described.caller.get_or_insert_with(|| ip.to_string().into());
                    described.key.push(client::address_key(ip).into());
                }
                _ => described.key.push(value.into()),
            }
        }
        described
    }
}

impl Gateway {
    async fn judge_descriptors(
        &self,
        caller: &Caller,
        request: &RateLimitRequest,
    ) -> Result<RateLimitResponse, Problem> {
        if request.domain.is_empty() {
            return Err(Problem::invalid("domain", "must not be empty"));
        }
        if !(1..=MOST_CHECKS).contains(&request.descriptors.len()) {
            return Err(Problem::invalid("descriptors", format!("must hold from 1 to {MOST_CHECKS}")));
        }
        let (mut statuses, mut longest_wait) = (Vec::with_capacity(request.descriptors.len()), None);
        for descriptor in &request.descriptors {
            if descriptor.is_negative_hits {
                return Err(Problem::invalid("is_negative_hits", "is not served: a permit cannot be given back"));
            }
            let described = Described::of(descriptor);
            let key = described.key.join("|");
            let key = if key.is_empty() { client::NO_KEY.into() } else { client::as_name(key.as_bytes()) };
            let check = Check {
                caller: described.caller.as_deref(),
                key: Some(&key),
                cost: descriptor.hits_addend.map_or(request.hits_addend.max(1).into(), |hits| hits.value),
                ..Check::of(described.resource.unwrap_or(&request.domain))
            };
            let namespace = namespace(caller, described.namespace)?;
            let check = self.under_switch(caller, &namespace, check, described.switch)?;
            let (verdict, quota) = self.limits.check_with_quota(caller, &namespace, check).await?;
            let (code, wait) = match verdict {
                Verdict::Allowed => (Code::Ok, None),
                Verdict::Refused(refusal) => (Code::OverLimit, refusal.retry_after()),
            };
            longest_wait = longest_wait.max(wait);
            statuses
                .push(DescriptorStatus { code: code.into(), ..quota.map(DescriptorStatus::from).unwrap_or_default() });
        }
        let retry_after = |wait| Pair { key: "retry-after".into(), value: whole_seconds(wait).to_string().into() };
        Ok(RateLimitResponse {
            overall_code: statuses.iter().map(|status| status.code).max().unwrap_or_default(),
            response_headers_to_add: longest_wait.map(retry_after).into_iter().collect(),
            statuses,
        })
    }
}

impl From<Quota> for DescriptorStatus {
    fn from(Quota { rule, limit, per, remaining, reset_in, .. }: Quota) -> Self {
        // Envoy has only these periods. It shows the limit of any other without one.
        let units = [(1, Unit::Second), (60, Unit::Minute), (3600, Unit::Hour), (86_400, Unit::Day)];
        let unit = units.into_iter().find(|(seconds, _)| per == Duration::from_secs(*seconds));
        let unit = unit.map_or(Unit::Unknown, |(_, unit)| unit).into();
        Self {
            code: Code::Unknown.into(),
            current_limit: Some(RateLimit { requests_per_unit: limit as u32, unit, name: rule.to_string() }),
            limit_remaining: remaining.try_into().unwrap_or(u32::MAX),
            // Envoy reads only the seconds.
            duration_until_reset: Some(Span { seconds: whole_seconds(reset_in) as i64, nanos: 0 }),
        }
    }
}

#[tonic::async_trait]
impl RateLimitService for Gateway {
    async fn should_rate_limit(
        &self,
        mut request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let caller = take_caller(request.extensions_mut()).map_err(status)?;
        self.judge_descriptors(&caller, request.get_ref()).await.map(Response::new).map_err(status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_not_text_still_counts_against_its_resource() {
        let pair = |key: &str, value: &[u8]| Pair { key: key.into(), value: value.to_vec() };
        let entries = vec![pair("resource", b"api"), pair("api_key", b"\xff")];
        let descriptor = Descriptor { entries, ..Descriptor::default() };
        let described = Described::of(&descriptor);
        assert_eq!((described.resource, described.key.len()), (Some("api"), 1));
    }
}
