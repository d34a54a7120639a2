//! A fixed set of instances, and each strategy's way of choosing among them in constant time.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::xxh3_64;

use super::Strategy;
use super::latency::Latency;
use super::pick::Target;
use super::ring::Ring;
use super::shares::Shares;

/// An instance that may be called, and the weight that it has for now.
#[derive(Clone)]
pub(super) struct Seat {
    pub(super) target: Arc<Target>,
    pub(super) weight: u64,
}

pub(super) struct Lane {
    strategy: Strategy,
    seats: Vec<Seat>,
    shares: Shares,
    ring: Option<Arc<Ring>>,
    turn: AtomicU64,
}

impl Lane {
    /// A lane of `seats`, if there are any, that carries on from the one `before`.
    pub(super) fn new(strategy: Strategy, seats: Vec<Seat>, before: Option<&Self>) -> Option<Self> {
        if seats.is_empty() {
            return None;
        }
        let shares = Shares::new(&seats.iter().map(|seat| seat.weight).collect::<Vec<_>>());
        let ring = (strategy == Strategy::ConsistentHash).then(|| {
            let owners: Vec<_> = seats.iter().map(|seat| (seat.target.instance.id.clone(), seat.weight)).collect();
            let unchanged = before.and_then(|before| before.ring.clone()).filter(|ring| ring.is_for(&owners));
            unchanged.unwrap_or_else(|| Arc::new(Ring::new(owners)))
        });
        // Callers start at different turns, or they would all call the same instance at once.
        let turn = before.map_or_else(|| fastrand::u32(..).into(), |before| before.turn.load(Relaxed));
        Some(Self { strategy, seats, shares, ring, turn: turn.into() })
    }

    pub(super) fn choose(&self, key: Option<&[u8]>) -> &Arc<Target> {
        let hash = || key.map_or_else(|| fastrand::u64(..), xxh3_64);
        let seat = match self.strategy {
            Strategy::RoundRobin | Strategy::WeightedRoundRobin => {
                &self.seats[self.shares.in_turn(self.turn.fetch_add(1, Relaxed))]
            }
            Strategy::Random => &self.seats[self.at_random()],
            Strategy::SourceHash | Strategy::ConsistentHash => {
                &self.seats[self.ring.as_ref().map_or_else(|| self.shares.at(hash()), |ring| ring.at(hash()))]
            }
            Strategy::LeastConnections | Strategy::WeightedLeastConnections => {
                self.better_of_two(|seat| f64::from(seat.target.gauges.in_flight.load(Relaxed)) / seat.weight as f64)
            }
            Strategy::LowestLatency => {
                self.better_of_two(|seat| seat.target.gauges.latency.as_ref().map(Latency::cost))
            }
        };
        &seat.target
    }

    fn at_random(&self) -> usize {
        self.shares.at(fastrand::u64(..))
    }

    /// Both are drawn by weight and a tie goes to the first, so weights hold while all are idle.
    fn better_of_two<Cost: PartialOrd>(&self, cost: impl Fn(&Seat) -> Cost) -> &Seat {
        let first = self.at_random();
        let second = (0..4).map(|_| self.at_random()).find(|second| *second != first).unwrap_or(first);
        let (first, second) = (&self.seats[first], &self.seats[second]);
        if cost(second) < cost(first) { second } else { first }
    }
}
