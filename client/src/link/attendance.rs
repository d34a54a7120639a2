//! Chooses the server that carries this client's streams, and moves on when that one fails or goes stale.

use std::convert::Infallible;
use std::time::Duration;

use floodwall_proto::headers;
use floodwall_proto::v1::fleet_client::FleetClient;
use floodwall_proto::v1::{AttendRequest, ServerStatus};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};
use tonic::Streaming;

use super::failure::summarise;
use super::standing::Standing;
use super::{Backoff, Link, error_of};
use crate::{Error, ErrorKind};

const WELCOME_WITHIN: Duration = Duration::from_secs(3);
/// Each server gets this head start on the next, so that a silent one holds nothing up.
const HEAD_START: Duration = Duration::from_millis(200);
const LOOK_FOR_FRESH_EVERY: Duration = Duration::from_secs(2);

struct Seat {
    server: usize,
    status: ServerStatus,
    updates: Streaming<ServerStatus>,
}

impl Seat {
    async fn until_staleness_changes(&mut self, link: &Link) -> Result<(), Error> {
        let was_stale = self.status.stale;
        while self.status.stale == was_stale {
            link.0.signed_revision.note(&self.status.signed_revision);
            let update = self.updates.message().await.map_err(|status| error_of(&status))?;
            self.status = update.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the server closed the stream"))?;
        }
        Ok(())
    }
}

pub(super) async fn keep_attending(link: &Link) -> Infallible {
    // Clients start at different servers, to share the load.
    let mut first = fastrand::usize(..link.0.connections.len());
    let mut backoff = Backoff::default();
    loop {
        let started = Instant::now();
        let cause = match find_seat(link, first, None).await {
            Ok(seat) => {
                let (server, cause) = sit(link, seat).await;
                first = server + 1;
                cause
            }
            Err(cause) => cause,
        };
        link.0.standing.send_modify(|standing| {
            let (since, earlier) = match standing {
                Standing::Lost { since, cause } => (*since, cause.take()),
                Standing::Seated { .. } => (Instant::now(), None),
            };
            if earlier.is_none_or(|earlier| earlier.kind != cause.kind) {
                tracing::warn!(%cause, "no Floodwall server serves this client; it keeps its last state");
            }
            *standing = Standing::Lost { since, cause: Some(cause) };
        });
        backoff.wait(started).await;
    }
}

/// Stays with `seat`, or with fresher ones, until the stream breaks.
async fn sit(link: &Link, mut seat: Seat) -> (usize, Error) {
    loop {
        let (server, stale) = (seat.server, seat.status.stale);
        tracing::info!(url = &*link.0.connections[server].url, stale, "connected to Floodwall");
        link.0.standing.send_replace(Standing::Seated { server, stale });
        tokio::select! {
            changed = seat.until_staleness_changes(link) => if let Err(cause) = changed {
                return (server, cause);
            },
            fresh = find_fresh(link, server), if stale => seat = fresh,
        }
    }
}

async fn find_fresh(link: &Link, stale: usize) -> Seat {
    loop {
        // Jittered, so that a server's clients do not all move in one instant.
        sleep(LOOK_FOR_FRESH_EVERY.mul_f64(0.25 + fastrand::f64() / 2.0)).await;
        match find_seat(link, stale + 1, Some(stale)).await {
            Ok(seat) if !seat.status.stale => return seat,
            _ => sleep(LOOK_FOR_FRESH_EVERY).await,
        }
    }
}

/// Tries the servers in turn from `first`, and takes the first that is fresh, or else any that answers.
async fn find_seat(link: &Link, first: usize, except: Option<usize>) -> Result<Seat, Error> {
    let count = link.0.connections.len();
    let servers = (0..count).map(|turn| (first + turn) % count).filter(|server| Some(*server) != except);
    let mut tries: FuturesUnordered<_> =
        (0..).zip(servers).map(|(turn, server)| try_seat(link, server, HEAD_START * turn)).collect();
    let (mut stale, mut failures) = (None, Vec::new());
    while let Some(tried) = tries.next().await {
        match tried {
            Ok(seat) if !seat.status.stale => return Ok(seat),
            Ok(seat) => stale = Some(seat),
            Err(failure) => failures.push(failure),
        }
        // When the store is away all are stale, and a silent one among them must not hold up the start.
        if except.is_none() && stale.is_some() {
            break;
        }
    }
    stale.ok_or_else(|| summarise(failures))
}

async fn try_seat(link: &Link, server: usize, delay: Duration) -> Result<Seat, Error> {
    if !delay.is_zero() {
        sleep(delay).await;
    }
    let (connection, settings) = (&link.0.connections[server], link.settings());
    let request = AttendRequest {
        namespace: settings.namespace.to_string(),
        client: Some((&settings.client).into()),
        signed_revision: link.0.signed_revision.latest().into(),
    };
    let welcome = async {
        let mut updates = FleetClient::new(connection.clone().for_any_store()).attend(request).await?.into_inner();
        let status = updates.message().await?.ok_or_else(|| tonic::Status::unavailable("it closed the stream"))?;
        Ok(Seat { server, status, updates })
    };
    let welcome =
        timeout(WELCOME_WITHIN, welcome).await.unwrap_or_else(|_| Err(tonic::Status::unavailable("no answer")));
    let seat = welcome.map_err(|status| connection.blame(error_of(&status)))?;

    let (met, own) = (&seat.status.store_id, settings.cache.bind(&seat.status.store_id));
    if met != own {
        let detail = format!(
            "it has store {met}, and this client's state is from store {own}. If the store was replaced on purpose, \
             restart the application with FLOODWALL_ACCEPT_STORE={met}"
        );
        return Err(connection.blame(Error::new(ErrorKind::Conflict, detail).in_field(headers::STORE)));
    }
    Ok(seat)
}
