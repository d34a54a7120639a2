//! Guarding calls with pushed rules: limits, breakers, timeouts and load shedding.
//!
//! ```no_run
//! # async fn picks_for(user: &str) -> std::io::Result<Vec<String>> { Ok(Vec::new()) }
//! # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
//! use floodwall_client::traffic::{Call, CallExt};
//!
//! let guard = client.guard().await?;
//! let switch = client.switch("recommendations").await?;
//!
//! let call = Call::to("recommend").key("user-42").unless(&switch);
//! let shown = guard.run(call, picks_for("user-42"), |_why| vec!["best seller".to_owned()]).await;
//! # Ok(()) }
//! ```

mod fleet;
mod layer;
mod reports;
mod serving;
mod switched;
mod trace;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use floodwall_guard::Rule;
use floodwall_guard::fleet::Member;
#[doc(inline)]
pub use floodwall_guard::fleet::Standing;
use floodwall_guard::rule::Kind;
pub use floodwall_guard::{BreakerState, Call, Failure, Outcome, Permit, Priority, Quota, Reason, Refusal};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use self::layer::{CALLER_HEADER, Description, GuardLayer, Guarded, GuardedBody};
pub use self::serving::Serving;
pub use self::switched::{CallExt, SwitchedCall};
pub use self::trace::Trace;
use crate::{Client, Error};

/// What a client keeps for this, made on first use.
#[derive(Default)]
pub(crate) struct State(OnceCell<Arc<Fed>>);

/// The one guard of a client, which its rule feed loads.
struct Fed {
    guard: floodwall_guard::Guard,
    member: Member,
    sheds_load: AtomicBool,
}

/// A [`floodwall_guard::Guard`] that follows the namespace's rules and reports its statistics. Clones share it.
#[derive(Clone)]
pub struct Guard {
    fed: Arc<Fed>,
    client: Client,
}

impl Client {
    /// The process's guard, once it has the rules: from a server, the cache or a snapshot.
    pub async fn guard(&self) -> Result<Guard, Error> {
        let fed = self.0.traffic.0.get_or_try_init(|| self.start_guard()).await?;
        Ok(Guard { fed: fed.clone(), client: self.clone() })
    }

    async fn start_guard(&self) -> Result<Arc<Fed>, Error> {
        self.documents_ready().await?;
        let member = fleet::join(&self.0.link).await;
        let fed = Arc::new(Fed { guard: floodwall_guard::Guard::in_fleet(&member), member, sheds_load: false.into() });
        let loaded = fed.clone();
        self.follow_rules(move |rules| {
            loaded.sheds_load.store(rules.values().any(|rule| matches!(rule.kind(), Kind::Overload(_))), Relaxed);
            loaded.guard.load(rules.iter().map(|(name, rule)| (name.as_str(), Rule::clone(rule))));
        });
        let (link, totals) = (&self.0.link, Arc::new(Mutex::new((0, 0))));
        link.spawn_to_the_end(reports::keep_reporting(link.clone(), fed.guard.clone(), totals.clone()));
        self.count_calls_with(move || *totals.lock());
        Ok(fed)
    }
}

impl Guard {
    /// Whether fleet-wide limits are being counted with the fleet, or by this process's shares.
    pub fn fleet_standing(&self) -> Standing {
        self.fed.member.standing()
    }
}

impl Deref for Guard {
    type Target = floodwall_guard::Guard;

    fn deref(&self) -> &Self::Target {
        &self.fed.guard
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.fed.guard.fmt(f)
    }
}
