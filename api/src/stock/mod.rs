//! Flash-sale stock over REST and gRPC.

mod buying;
mod grpc;
mod managing;

use std::sync::Arc;

use axum::extract::FromRequestParts;
use floodwall_limits::stock::{StockName, Stocks};
use floodwall_model::{Name, Namespace};
use http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Doors;
use crate::rest::{Failure, InNamespace, Path, Query};

/// Mounts the handlers.
pub fn mount(doors: &mut Doors, stocks: Arc<Stocks>) {
    managing::mount(doors, stocks.clone());
    buying::mount(doors, stocks.clone());
    grpc::mount(doors, stocks);
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct StockPath {
    name: Name,
}

impl StockPath {
    fn within(self, namespace: Namespace) -> StockName {
        StockName { namespace, name: self.name }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct BuyerPath {
    name: Name,
    buyer: Name,
}

/// The stock that a call names, where its query holds nothing but the namespace.
struct Named(StockName);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Path(path) = Path::<StockPath>::from_request_parts(parts, state).await?;
        let Query(InNamespace { namespace }) = Query::from_request_parts(parts, state).await?;
        Ok(Self(path.within(namespace)))
    }
}
