//! The gRPC stream that carries all of a client's subscriptions.

use std::sync::Arc;

use floodwall_access::Caller;
use floodwall_model::{Namespace, Problem, Revision, ServiceName};
use floodwall_proto::v1::{ServiceSubscription, ServiceUpdate, WatchServicesRequest};
use floodwall_registry::{Push, Registry, Update, Watcher};
use futures_util::{Stream, StreamExt, stream};
use prost::Message;
use tonic::Streaming;

use crate::grpc::unreadable;
use crate::parts::Parts;

pub(super) async fn open(
    registry: Arc<Registry>,
    caller: Caller,
    requests: Streaming<WatchServicesRequest>,
) -> Result<impl Stream<Item = Result<Parts, Problem>>, Problem> {
    // A client that has no more to say, as grpcurl soon has, may still listen.
    let mut requests = requests.fuse();
    let mut first = requests.next().await.transpose().map_err(unreadable)?.unwrap_or_default();
    let client = first.client.take().map(TryInto::try_into).transpose()?;
    let mut watcher = registry.watcher(&caller, Namespace::or_default(&first.namespace)?, client)?;
    obey(&mut watcher, first).await?;
    Ok(stream::try_unfold(Box::new((watcher, requests)), |mut both| async {
        let (watcher, requests) = &mut *both;
        loop {
            tokio::select! {
                Some(request) = requests.next() => Box::pin(obey(watcher, request.map_err(unreadable)?)).await?,
                push = watcher.next("protobuf update", encode) => return Ok(Some((address(push?), both))),
            }
        }
    }))
}

async fn obey(watcher: &mut Watcher, request: WatchServicesRequest) -> Result<(), Problem> {
    request.unsubscribe.into_iter().for_each(|id| watcher.unsubscribe(id));
    for ServiceSubscription { id, service, filter, after } in request.subscribe {
        let filter = filter.unwrap_or_default().try_into()?;
        watcher.subscribe(id, ServiceName::new(&service)?, filter, Revision(after)).await?;
    }
    request.confirm.into_iter().for_each(|it| watcher.confirm(it.subscription, Revision(it.revision)));
    Ok(())
}

fn encode(Update { revision, snapshot, instances, removed }: Update) -> Vec<u8> {
    let instances = instances.into_iter().map(Into::into).collect();
    let removed = removed.iter().map(ToString::to_string).collect();
    ServiceUpdate { revision: revision.0, snapshot, instances, removed, ..Default::default() }.encode_to_vec()
}

/// Two protobuf messages in a row read as one, so the shared part need not be encoded again.
fn address(Push { subscription, update, confirm }: Push) -> Parts {
    Parts::from(update).after(&ServiceUpdate { subscription, confirm, ..Default::default() }.encode_to_vec())
}
