//! The memory that calls take, counted by token.
//!
//! Whatever grows with a request or with the data is charged to the caller's [`Account`] before it is allocated, and
//! stays charged until it is freed. A token may hold four fifths of what the other tokens leave. So one alone can use
//! most of a pool, as a fleet that shares a token must, and some is always left for the next.

mod buffer;
mod charge;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use floodwall_model::{Name, Problem, ProblemKind, share_of};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub use self::buffer::{Buffer, Buffered, WeakBuffered};
pub use self::charge::{Charge, Pinned, holding};

/// A reply, or a piece of work, of up to this many bytes is not charged, and so never refused.
pub const SMALL_BYTES: usize = 32 * 1024;
/// More memory than this adds nothing to the pools.
const MOST_COUNTED: usize = u32::MAX as usize;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A part of the server's memory. Using up one takes nothing from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// Large requests and replies, the work on them, and what streams and long polls keep.
    Calls,
    /// Small requests and replies that pile up on one connection.
    Backlog,
    /// Encoded replies that are kept for the next caller.
    Cache,
}

impl Pool {
    const ALL: [Self; 3] = [Self::Calls, Self::Backlog, Self::Cache];

    fn name(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Backlog => "backlog",
            Self::Cache => "cache",
        }
    }

    fn size(self, server_bytes: usize) -> usize {
        let calls = (server_bytes / 2).min(MOST_COUNTED);
        if self == Self::Calls { calls } else { calls / 16 }
    }
}

#[derive(Default)]
struct Ledger {
    used: usize,
    /// Calls without a token are under `None`.
    held: HashMap<Option<Name>, usize>,
    gauge: Gauge,
    refusals: Counter,
}

struct Pools {
    server_bytes: usize,
    ledgers: [Mutex<Ledger>; Pool::ALL.len()],
    /// The charges for what several calls keep alive together.
    shared: Mutex<HashMap<charge::SharedKey, Weak<Charge>>>,
}

/// One server's pools. Clones share them.
#[derive(Clone)]
pub struct Memory(Arc<Pools>);

/// For work that serves no calls.
impl Default for Memory {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl Memory {
    /// The pools of a server that may use `server_bytes` in all.
    pub fn new(server_bytes: usize) -> Self {
        Self(Arc::new(Pools { server_bytes, ledgers: Default::default(), shared: Mutex::default() }))
    }

    /// Shows each pool's size, use and refusals in `metrics`.
    pub fn register(&self, metrics: &mut Registry) {
        type ByPool<M> = Family<[(&'static str, &'static str); 1], M>;
        let (sizes, used, refusals): (ByPool<Gauge>, ByPool<Gauge>, ByPool<Counter>) = Default::default();
        for pool in Pool::ALL {
            let (label, mut ledger) = ([("pool", pool.name())], self.0.ledgers[pool as usize].lock());
            sizes.get_or_create(&label).set(pool.size(self.0.server_bytes) as i64);
            ledger.gauge = used.get_or_create(&label).clone();
            ledger.refusals = refusals.get_or_create(&label).clone();
        }
        metrics.register("memory_pool_bytes", "The memory that calls may take", sizes);
        metrics.register("memory_used_bytes", "The memory that calls have taken", used);
        metrics.register("memory_refusals", "Charges that were past a token's share", refusals);
    }

    /// The account of the token called `holder`, or that of all calls without one.
    pub fn account(&self, holder: Option<Name>) -> Account {
        Account(Arc::new((self.clone(), holder)))
    }
}

/// Where one token's calls are charged.
#[derive(Clone)]
pub struct Account(Arc<(Memory, Option<Name>)>);

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Account").field(&self.holder()).finish()
    }
}

impl Account {
    /// The token's name.
    pub fn holder(&self) -> Option<&Name> {
        self.0.1.as_ref()
    }

    fn pools(&self) -> &Pools {
        &self.0.0.0
    }

    /// Changes one of its charges from `old` to `new` bytes. Only growth is refused, and only if `may_refuse`.
    fn book(&self, pool: Pool, old: usize, new: usize, may_refuse: bool) -> Result<(), Problem> {
        let (holder, size) = (&self.0.1, pool.size(self.pools().server_bytes));
        let mut ledger = self.pools().ledgers[pool as usize].lock();
        let held = ledger.held.get(holder).copied().unwrap_or_default();
        let (others, rest) = (ledger.used - held, held - old);
        let share = share_of(size, held, ledger.used);
        if may_refuse && new > old && rest.saturating_add(new) > share {
            ledger.refusals.inc();
            drop(ledger);
            return Err(self.refusal(new, rest, share, share_of(size, 0, 0)));
        }
        match rest + new {
            0 => ledger.held.remove(holder),
            held => ledger.held.insert(holder.clone(), held),
        };
        ledger.used = others + rest + new;
        ledger.gauge.set(ledger.used as i64);
        Ok(())
    }

    fn refusal(&self, wanted: usize, held: usize, share: usize, largest_share: usize) -> Problem {
        let mib = |bytes: usize| format!("{:.2} MiB", bytes as f64 / f64::from(1 << 20));
        let needs = format!("this call needs at least {} of the server's memory", mib(wanted));
        if wanted > largest_share {
            let way_out = "send or ask for less at once, or give the server more memory";
            return Problem::new(
                ProblemKind::Exhausted,
                format!("{needs}, and a token may hold {}; {way_out}", mib(largest_share)),
            );
        }
        let who = self.holder().map_or("callers without a token".into(), |name| format!("token \"{name}\""));
        let detail = format!(
            "{needs}, and the other calls of {who} hold {} of the {} that it may have now; try again when they are done",
            mib(held),
            mib(share)
        );
        Problem::new(ProblemKind::Exhausted, detail).retry_after(RETRY_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    const MIB: usize = 1 << 20;

    /// Two accounts on a pool of 100 MiB.
    pub(super) fn accounts() -> [Account; 2] {
        let memory = Memory::new(200 * MIB);
        ["greedy", "other"].map(|name| memory.account(Some(Name::new(name).unwrap())))
    }

    pub(super) fn used(account: &Account) -> usize {
        account.pools().ledgers[Pool::Calls as usize].lock().used
    }

    #[test]
    fn a_token_holds_four_fifths_of_what_the_others_leave() {
        let [greedy, other] = accounts();
        assert_eq!(greedy.charge(81 * MIB).unwrap_err().retry_after, None);
        let most = greedy.charge(80 * MIB).unwrap();
        let refusal = greedy.charge(MIB).unwrap_err();
        assert!(refusal.retry_after.is_some() && refusal.detail.contains("\"greedy\" hold 80.00 MiB"), "{refusal}");
        assert!(other.charge(17 * MIB).is_err() && other.charge(16 * MIB).is_ok());
        assert!(greedy.charge(SMALL_BYTES).is_ok() && greedy.reserve(Pool::Backlog, MIB).is_ok());
        drop(most);
        assert!(used(&other) == 0 && other.charge(80 * MIB).is_ok());
    }

    #[test]
    fn what_many_calls_keep_alive_is_charged_once() {
        let [greedy, other] = accounts();
        let bodies = [MIB, 20_000, 20_000].map(|length| Bytes::from(vec![0; length]));
        let first = greedy.pin(&bodies).unwrap();
        let once = used(&greedy);
        let (second, third) = (other.pin(&bodies).unwrap(), other.pin(&bodies[..1]).unwrap());
        assert!(once > MIB + 40_000 && used(&greedy) == once);
        drop((first, second));
        assert_eq!(used(&greedy), MIB);
        drop(third);
        assert!(used(&greedy) == 0 && greedy.pools().shared.lock().is_empty());
    }
}
