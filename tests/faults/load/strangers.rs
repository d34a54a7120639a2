//! Calls with no token, a wrong one and a revoked one, also while servers start and while they lack their store.

use fastrand::Rng;
use floodwall_client::{Error, ErrorKind};
use floodwall_harness::Rest;
use floodwall_proto::v1::NextRequest;
use floodwall_proto::v1::ids_client::IdsClient;
use reqwest::Method;
use serde_json::json;
use tonic::Code;
use tonic::transport::Endpoint;

use super::{Application, Load, TIMEOUT, status_of};
use crate::history::Event;

const CALLS: [(Method, &str); 10] = [
    (Method::GET, "/configs/contested"),
    (Method::PUT, "/switches/always"),
    (Method::GET, "/services/fleet"),
    (Method::DELETE, "/services/fleet/instances/fleet-0"),
    (Method::POST, "/ids"),
    (Method::GET, "/stock"),
    (Method::GET, "/tokens"),
    (Method::GET, "/backup"),
    (Method::GET, "/export"),
    (Method::GET, "//metrics"),
];

/// Asks for an ID over gRPC, and gives the outcome as an HTTP status.
async fn over_grpc(url: &str) -> Result<u16, Error> {
    let channel = Endpoint::from_shared(url.to_owned()).unwrap().timeout(TIMEOUT).connect_lazy();
    match IdsClient::new(channel).next(NextRequest::default()).await {
        Ok(_) => Ok(200),
        Err(status) if status.code() == Code::Unauthenticated => Ok(401),
        Err(status) => Err(Error::new(ErrorKind::Unavailable, status.to_string())),
    }
}

impl Load<'_> {
    pub(super) async fn trespass(&self, application: &Application, mut random: Rng) {
        let servers: Vec<_> = application.urls.iter().map(|url| (url, Rest::anonymous(url))).collect();
        while self.after(100).await {
            let ((url, rest), (method, path)) = (random.choice(&servers).unwrap(), random.choice(CALLS).unwrap());
            let (token, rest) = match random.u8(..5) {
                0 => {
                    let event = |answer| Event::Trespass { call: "Ids/Next with no token".into(), answer };
                    self.history.call("stranger", over_grpc(url), event).await;
                    continue;
                }
                1 => ("a wrong", rest.with_token("not-a-token-of-this-store")),
                2 => ("a revoked", rest.with_token(&self.tokens.revoked)),
                _ => ("no", rest.clone()),
            };
            let call = format!("{method} {path} with {token} token");
            let request = rest.request(method, path).json(&json!({"degraded": false}));
            self.history.call("stranger", status_of(request), |answer| Event::Trespass { call, answer }).await;
        }
    }
}
