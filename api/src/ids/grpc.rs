//! IDs and machine IDs over gRPC.

use std::sync::Arc;

use floodwall_idgen::Decoded;
use floodwall_proto::ids::{generator, time};
use floodwall_proto::v1::ids_server::{self, IdsServer};
use floodwall_proto::v1::machine_ids_server::{MachineIds, MachineIdsServer};
use floodwall_proto::v1::{
    DecodeIdRequest, DecodedId, IdLayout, IdLayoutRequest, IdRange, IdRangeRequest, MachineExtension, MachineGrant,
    MachineReleased, MachineRequest, NextRequest, NextResponse,
};
use tonic::Request;

use super::Ids;
use crate::Doors;
use crate::grpc::{Reply, unary};

/// Every request is a few names and numbers.
const LARGEST_REQUEST: usize = 4096;

pub(super) fn mount(doors: &mut Doors, ids: Arc<Ids>) {
    doors.grpc(IdsServer::new(Handlers(ids.clone())).max_decoding_message_size(LARGEST_REQUEST));
    doors.grpc(MachineIdsServer::new(Handlers(ids)).max_decoding_message_size(LARGEST_REQUEST));
}

struct Handlers(Arc<Ids>);

#[tonic::async_trait]
impl ids_server::Ids for Handlers {
    async fn next(&self, request: Request<NextRequest>) -> Reply<NextResponse> {
        unary(request, async |caller, request: NextRequest| {
            let ids = self.0.next(&caller, generator(&request.generator), request.count.max(1), request.tag).await?;
            Ok(NextResponse { ids })
        })
        .await
    }

    async fn decode(&self, request: Request<DecodeIdRequest>) -> Reply<DecodedId> {
        unary(request, async |caller, request: DecodeIdRequest| {
            let Decoded { time, tag, machine, sequence } =
                self.0.decode(&caller, generator(&request.generator), request.id).await?;
            Ok(DecodedId { time_ms: time.timestamp_millis(), machine, sequence, tag: tag.unwrap_or(0) })
        })
        .await
    }

    async fn range(&self, request: Request<IdRangeRequest>) -> Reply<IdRange> {
        unary(request, async |caller, request: IdRangeRequest| {
            let (from, to) = (time("from_ms", request.from_ms)?, time("to_ms", request.to_ms)?);
            let (first, last) = self.0.range(&caller, generator(&request.generator), from, to).await?.into_inner();
            Ok(IdRange { first, last })
        })
        .await
    }

    async fn get_layout(&self, request: Request<IdLayoutRequest>) -> Reply<IdLayout> {
        unary(request, async |caller, request: IdLayoutRequest| {
            self.0.layout(&caller, generator(&request.generator)).await.map(IdLayout::from)
        })
        .await
    }
}

#[tonic::async_trait]
impl MachineIds for Handlers {
    async fn claim(&self, request: Request<MachineRequest>) -> Reply<MachineGrant> {
        unary(request, async |caller, request: MachineRequest| {
            self.0.reservations(&caller)?.claim(&request.try_into()?).await.map(MachineGrant::from)
        })
        .await
    }

    async fn extend(&self, request: Request<MachineRequest>) -> Reply<MachineExtension> {
        unary(request, async |caller, request: MachineRequest| {
            let grant = self.0.reservations(&caller)?.extend(request.machine, &request.try_into()?).await?;
            Ok(MachineExtension { grant: grant.map(Into::into) })
        })
        .await
    }

    async fn release(&self, request: Request<MachineRequest>) -> Reply<MachineReleased> {
        unary(request, async |caller, request: MachineRequest| {
            self.0.reservations(&caller)?.release(request.machine, &request.try_into()?).await?;
            Ok(MachineReleased {})
        })
        .await
    }
}
