//! Backups over REST.

use std::pin::pin;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use floodwall_access::{Act, Audit, Role};
use floodwall_model::{Problem, ProblemKind};
use floodwall_store::{Store, Txn};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::rest::{Authenticated, NoParameters, Query, Reply};
use crate::{Doors, Holds};

const UNREAD_FOR_AT_MOST: Duration = Duration::from_secs(60);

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
    // A store that is too full to write is one that most needs a backup.
    if let Err(cause) = audit.commit(&caller, [Act::new("backup.take", None, store.id())], Txn::default()).await {
        tracing::warn!(%cause, actor = %caller.name(), "taking a backup that the audit trail will not show");
    }
    let chunks = holds.stream(&caller, unless_stalled(store.backup().await?.err_into()));
    Ok((
        [(header::CONTENT_TYPE, "application/x-ndjson"), (header::CACHE_CONTROL, "no-store")],
        Body::from_stream(chunks),
    ))
}

/// Drops `chunks` if their reader stalls. Their snapshot keeps the embedded store from reusing any of its pages.
fn unless_stalled<T: Send + 'static>(
    chunks: impl Stream<Item = Result<T, Problem>> + Send + 'static,
) -> impl Stream<Item = Result<T, Problem>> {
    let (sender, receiver) = mpsc::channel(1);
    let sending = tokio::spawn(async move {
        let mut chunks = pin!(chunks);
        while let Some(chunk) = chunks.next().await {
            sender.send_timeout(chunk, UNREAD_FOR_AT_MOST).await.ok()?;
        }
        Some(())
    });
    let stalled = || Problem::new(ProblemKind::Unavailable, format!("it was left unread for {UNREAD_FOR_AT_MOST:?}"));
    let end =
        stream::once(sending).filter_map(move |sent| async move { sent.ok().flatten().ok_or_else(stalled).err() });
    ReceiverStream::new(receiver).chain(end.map(Err))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stalled_reader_holds_no_snapshot_and_gets_no_clean_end() {
        let snapshot = Arc::new(());
        let backup = || unless_stalled(stream::repeat(snapshot.clone()).take(5).map(|_| Ok(())));
        assert_eq!(backup().try_collect::<Vec<_>>().await.unwrap().len(), 5);
        let unread = backup();
        tokio::time::sleep(2 * UNREAD_FOR_AT_MOST).await;
        assert_eq!(Arc::strong_count(&snapshot), 1);
        assert!(unread.try_collect::<Vec<_>>().await.is_err());
    }
}
