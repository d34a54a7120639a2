//! A plain gRPC client of the registry, which shows each message as it is sent.

use std::collections::BTreeSet;
use std::time::Duration;

use floodwall_harness::ADMIN_TOKEN;
use floodwall_proto::v1::registry_client::RegistryClient;
use floodwall_proto::v1::{
    ClientInfo, InstanceFilter, ServiceSubscription, ServiceUpdate, UpdateConfirmation, WatchServicesRequest,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};

pub(super) async fn grpc(url: &str) -> RegistryClient<Channel> {
    RegistryClient::new(Endpoint::from_shared(url.to_owned()).unwrap().connect().await.unwrap())
}

pub(super) fn as_admin<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {ADMIN_TOKEN}").parse().unwrap());
    request
}

pub(super) fn shop(id: u64, filter: InstanceFilter, after: u64) -> ServiceSubscription {
    ServiceSubscription { id, service: "shop".into(), filter: Some(filter), after }
}

pub(super) struct Watch {
    requests: mpsc::UnboundedSender<WatchServicesRequest>,
    updates: Streaming<ServiceUpdate>,
    /// The IDs that the updates so far add up to.
    pub(super) held: BTreeSet<String>,
}

impl Watch {
    /// With a `caller` name, drains wait for it.
    pub(super) async fn open(url: &str, caller: Option<&str>, subscribe: Vec<ServiceSubscription>) -> Self {
        let client = caller.map(|id| ClientInfo { id: id.into(), app: "web".into(), ..Default::default() });
        let (requests, queue) = mpsc::unbounded_channel();
        requests.send(WatchServicesRequest { client, subscribe, ..Default::default() }).unwrap();
        let updates = grpc(url).await.watch(as_admin(UnboundedReceiverStream::new(queue))).await.unwrap().into_inner();
        Self { requests, updates, held: BTreeSet::new() }
    }

    /// Watches all of `shop`, and takes its snapshot.
    pub(super) async fn shop(url: &str, caller: Option<&str>) -> Self {
        let mut watch = Self::open(url, caller, vec![shop(1, InstanceFilter::default(), 0)]).await;
        let snapshot = watch.next().await;
        watch.confirm(&snapshot);
        watch
    }

    pub(super) async fn try_next(&mut self) -> Result<ServiceUpdate, Status> {
        let update = tokio::time::timeout(Duration::from_secs(40), self.updates.message()).await.unwrap()?.unwrap();
        self.held.retain(|id| !update.snapshot && !update.removed.contains(id));
        self.held.extend(update.instances.iter().map(|instance| instance.id.clone()));
        Ok(update)
    }

    pub(super) async fn next(&mut self) -> ServiceUpdate {
        self.try_next().await.unwrap()
    }

    pub(super) fn send(&self, request: WatchServicesRequest) {
        self.requests.send(request).unwrap();
    }

    pub(super) fn confirm(&self, update: &ServiceUpdate) {
        let confirm = vec![UpdateConfirmation { subscription: update.subscription, revision: update.revision }];
        self.send(WatchServicesRequest { confirm, ..Default::default() });
    }
}

pub(super) fn changed(update: &ServiceUpdate) -> Vec<&str> {
    update.instances.iter().map(|instance| instance.id.as_str()).collect()
}
