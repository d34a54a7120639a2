//! What an application can choose about a balancer.

use std::time::Duration;

use super::{Canary, Probe};
use crate::Error;

const LONGEST_PERIOD: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_PROBE_PERIOD: Duration = Duration::from_millis(10);

/// How a balancer chooses among the instances that are fit to be called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Each in turn, whatever its weight.
    RoundRobin,
    /// Each in turn by its weight, interleaved: weights 1 and 3 give `a b b b a b b b`.
    #[default]
    WeightedRoundRobin,
    /// At random, by weight.
    Random,
    /// By the hash of the call's key, such as the end user's address. Many keys move when the instances change.
    SourceHash,
    /// By the call's key, on a ring with virtual nodes. Only the keys of an instance that comes or goes move.
    ConsistentHash,
    /// Of two at random, the one with fewer calls in flight.
    LeastConnections,
    /// Of two at random, the one with fewer calls in flight for its weight.
    WeightedLeastConnections,
    /// Of two at random, the one with the lower product of recent latency and waiting calls.
    LowestLatency,
}

impl Strategy {
    pub(super) fn is_keyed(self) -> bool {
        matches!(self, Self::SourceHash | Self::ConsistentHash)
    }

    pub(super) fn is_weighted(self) -> bool {
        !matches!(self, Self::RoundRobin | Self::LeastConnections | Self::LowestLatency)
    }
}

/// How to balance. The defaults suit most services.
///
/// ```
/// use std::time::Duration;
///
/// use floodwall_client::balance::{Canary, Options, Probe, Strategy};
///
/// let options = Options::new(Strategy::LeastConnections)
///     .probe(Probe::http("/healthz")?, Duration::from_secs(2))
///     .canary(Canary::new("version", "2").share(0.05).keys(["tester-1"]));
/// # Ok::<(), floodwall_client::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) strategy: Strategy,
    pub(super) own_zone_first: bool,
    pub(super) canary: Option<Canary>,
    pub(super) slow_start: Duration,
    pub(super) eject_after: u32,
    pub(super) eject_for: Duration,
    pub(super) probe: Option<Probe>,
    pub(super) probe_every: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            strategy: Strategy::default(),
            own_zone_first: false,
            canary: None,
            slow_start: Duration::from_secs(10),
            eject_after: 5,
            eject_for: Duration::from_secs(10),
            probe: Some(Probe::tcp()),
            probe_every: Duration::from_secs(5),
        }
    }
}

impl From<Strategy> for Options {
    fn from(strategy: Strategy) -> Self {
        Self { strategy, ..Self::default() }
    }
}

impl Options {
    /// The defaults, with this strategy.
    pub fn new(strategy: Strategy) -> Self {
        strategy.into()
    }

    /// Keeps calls in the client's zone while at least half of that zone's instances are fit.
    pub fn own_zone_first(self) -> Self {
        Self { own_zone_first: true, ..self }
    }

    /// Sends some calls, and only those, to the canary's instances.
    pub fn canary(self, canary: Canary) -> Self {
        Self { canary: Some(canary), ..self }
    }

    /// How long a new or recovered instance takes to grow from a tenth of its share to all of it. By default
    /// 10 seconds; zero turns it off. The two hashes ignore it, since it would move keys.
    pub fn slow_start(self, period: Duration) -> Self {
        Self { slow_start: period, ..self }
    }

    /// Ejects an instance for `period` after so many `failures` in a row, and for longer each time that it
    /// fails again, up to ten periods. By default 5 failures and 10 seconds; 0 failures turns it off.
    pub fn eject(self, failures: u32, period: Duration) -> Self {
        Self { eject_after: failures, eject_for: period, ..self }
    }

    /// How, and how often, to probe each instance that no call has just succeeded on. By default a TCP
    /// connection every 5 seconds.
    pub fn probe(self, probe: Probe, every: Duration) -> Self {
        Self { probe: Some(probe), probe_every: every, ..self }
    }

    /// Makes no probes. A suspect instance is then called only when no other is fit.
    pub fn no_probes(self) -> Self {
        Self { probe: None, ..self }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        for (field, period, shortest) in [
            ("slow_start", self.slow_start, Duration::ZERO),
            ("eject", self.eject_for, Duration::ZERO),
            ("probe", self.probe_every, SHORTEST_PROBE_PERIOD),
        ] {
            if !(shortest..=LONGEST_PERIOD).contains(&period) {
                return Err(Error::invalid(field, format!("is {period:?}, and must be from {shortest:?} to 24 hours")));
            }
        }
        self.canary.as_ref().map_or(Ok(()), Canary::check)
    }
}
