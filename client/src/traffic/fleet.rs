//! Carries the guard's requests for fleet-wide permits to a server.

use std::time::Duration;

use floodwall_guard::Clock;
use floodwall_guard::fleet::{Member, Reply, Request};
use floodwall_proto::v1::LimitRequest;
use floodwall_proto::v1::fleet_limits_client::FleetLimitsClient;
use tokio::time::sleep;

use crate::link::{Link, Repeat};

/// A call that has run out of permits waits this long, which leaves a late timer room under 50 ms.
const PATIENCE: Duration = Duration::from_millis(40);
const ANSWER_WITHIN: Duration = Duration::from_millis(1200);
const FAREWELL_WITHIN: Duration = Duration::from_millis(500);
const REMEMBER_EVERY: Duration = Duration::from_secs(1);
const CACHED_AS: (&str, &str) = ("limits", "members");

/// Makes the client a member of its namespace's pool, until it closes.
pub(super) async fn join(link: &Link) -> Member {
    let settings = link.settings();
    let member = Member::client(&settings.client.id, Clock::system(), PATIENCE);
    if let Some(members) = settings.cache.load(CACHED_AS.0, CACHED_AS.1).await {
        member.assume_members(members);
    }
    link.spawn(remember_members(link.clone(), member.clone()));
    link.spawn_to_the_end(keep_up(link.clone(), member.clone()));
    member
}

async fn keep_up(link: Link, member: Member) {
    link.closing().run_until_cancelled(member.keep_up(|request| exchange(&link, request, ANSWER_WITHIN))).await;
    if let Some(farewell) = member.farewell() {
        exchange(&link, farewell, FAREWELL_WITHIN).await;
    }
}

async fn exchange(link: &Link, request: Request, limit: Duration) -> Option<Reply> {
    let request = LimitRequest::new(&link.settings().namespace, request);
    let asking = link.call_within(limit, Repeat::IfNotSent, |connection| {
        let request = request.clone();
        async move { FleetLimitsClient::new(connection).ask(request).await }
    });
    asking
        .await
        .inspect_err(|cause| tracing::debug!(%cause, "enforcing shares of fleet-wide limits"))
        .ok()
        .map(Into::into)
}

/// A client that restarts while no server answers needs the size of the fleet to know its share.
async fn remember_members(link: Link, member: Member) {
    let mut remembered = member.standing().members;
    loop {
        sleep(REMEMBER_EVERY).await;
        let members = member.standing().members;
        if std::mem::replace(&mut remembered, members) != members {
            link.settings().cache.save(CACHED_AS.0, CACHED_AS.1, members).await;
        }
    }
}
