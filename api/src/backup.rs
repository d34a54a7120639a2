//! Backups over REST.

use axum::extract::State;
use axum::response::IntoResponse;
use floodwall_access::{Act, Audit, Role};
use floodwall_store::{Store, Txn};
use futures_util::TryStreamExt;
use http::header;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::parts::Parts;
use crate::rest::{Authenticated, NoParameters, Query, Reply};
use crate::{Doors, Holds};

/// One page of the store, as it is read and as it is encoded.
const WORKING_BYTES: usize = 32 << 20;

/// Mounts the handler.
pub fn mount(doors: &mut Doors, store: Store, audit: Audit) {
    doors.rest(OpenApiRouter::new().routes(routes!(take_backup)).with_state((store, audit, doors.holds())));
}

/// Streams a backup of the whole store, as of one revision.
#[utoipa::path(get, path = "/backup", tag = "cluster", responses((status = 200, content_type = "application/x-ndjson")))]
async fn take_backup(
    State((store, audit, holds)): State<(Store, Audit, Holds)>,
    Authenticated(caller): Authenticated,
    _: Query<NoParameters>,
) -> Reply<impl IntoResponse> {
    caller.require_everywhere(Role::Admin)?;
    let charge = caller.memory().charge(WORKING_BYTES)?;
    // A store that is too full to write is one that most needs a backup.
    if let Err(cause) = audit.commit(&caller, [Act::new("backup.take", None, store.id())], Txn::default()).await {
        tracing::warn!(%cause, actor = %caller.name(), "taking a backup that the audit trail will not show");
    }
    let chunks = holds.stream(&caller, store.backup().await?.err_into());
    Ok((
        [(header::CONTENT_TYPE, "application/x-ndjson"), (header::CACHE_CONTROL, "no-store")],
        Parts::streamed(chunks, charge),
    ))
}
