//! Where the features mount their handlers.

use std::convert::Infallible;

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use bytes::Bytes;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::RoutesBuilder;
use tower::Service;
use utoipa_axum::router::OpenApiRouter;

use crate::front::Bridge;
use crate::health::Health;
use crate::{Holds, rest};

/// The handlers mounted so far.
pub struct Doors {
    rest: OpenApiRouter,
    /// Routes outside `/api/v1` and the OpenAPI document.
    unversioned: Router,
    grpc: RoutesBuilder,
    grpc_names: Vec<&'static str>,
    /// Those of other systems' gRPC services, for reflection.
    descriptors: Vec<&'static [u8]>,
    bridges: Vec<Bridge>,
    holds: Holds,
}

impl Doors {
    /// No handlers yet. Long polls and streams will be ended through `holds`.
    pub fn new(holds: Holds) -> Self {
        let (rest, unversioned, grpc, grpc_names, descriptors, bridges) = Default::default();
        Self { rest, unversioned, grpc, grpc_names, descriptors, bridges, holds }
    }

    /// What keeps calls open.
    pub fn holds(&self) -> Holds {
        self.holds.clone()
    }

    /// Mounts routes below `/api/v1`.
    pub(crate) fn rest(&mut self, routes: OpenApiRouter) {
        self.rest = std::mem::take(&mut self.rest).merge(routes);
    }

    pub(crate) fn unversioned(&mut self, routes: Router) {
        self.unversioned = std::mem::take(&mut self.unversioned).merge(routes);
    }

    /// Mounts another system's HTTP protocol.
    pub fn bridge(&mut self, bridge: Bridge) {
        self.bridges.push(bridge);
    }

    /// Makes the OpenAPI document describe a bridge's routes, whose paths there lie below `/api/v1`.
    pub fn describe_rest(&mut self, description: utoipa::openapi::OpenApi) {
        self.rest(OpenApiRouter::with_openapi(description));
    }

    pub(crate) fn take_bridges(&mut self) -> Vec<Bridge> {
        std::mem::take(&mut self.bridges)
    }

    /// Makes reflection describe another system's gRPC package.
    pub fn describe_grpc(&mut self, descriptors: &'static [u8]) {
        self.descriptors.push(descriptors);
    }

    /// Mounts a gRPC service, whose every call needs a token.
    pub fn grpc<S>(&mut self, service: S)
    where
        S: Service<http::Request<Body>, Error = Infallible> + NamedService + Clone + Send + Sync + 'static,
        S::Response: IntoResponse,
        S::Future: Send + 'static,
    {
        self.grpc_names.push(S::NAME);
        self.grpc.add_service(service);
    }

    /// Adds what describes the handlers (OpenAPI, reflection, health), and returns the REST and gRPC routers.
    pub(crate) fn finish(mut self) -> (Router, Router) {
        let mut descriptors = std::mem::take(&mut self.descriptors);
        descriptors.extend([floodwall_proto::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET]);
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure();
            descriptors.iter().fold(builder, |builder, set| builder.register_encoded_file_descriptor_set(set))
        };
        self.grpc(Health::new(self.grpc_names.clone(), self.holds.stopping()).into_service());
        self.grpc(reflection().build_v1().expect("the descriptors come from the build"));
        self.grpc(reflection().build_v1alpha().expect("the descriptors come from the build"));

        let (versioned, description) = OpenApiRouter::new().nest("/api/v1", self.rest).split_for_parts();
        let description = Bytes::from(rest::describe(description));
        let rest = versioned
            .route("/api/v1/openapi.json", get(async move || rest::Encoded(description)))
            .merge(self.unversioned)
            .fallback(rest::no_such_route)
            .method_not_allowed_fallback(rest::no_such_method);
        (rest, self.grpc.routes().into_axum_router())
    }
}
