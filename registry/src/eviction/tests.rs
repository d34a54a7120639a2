//! The guard over a pretend namespace, a tick at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use floodwall_model::{InstanceId, Revision, ServiceName};
use tokio::time::Instant;

use super::census::{Arrival, Census, Suspect};
use super::guard::{Cause, Comeback, Decision, EvictionGuard};
use crate::HoldScope;

const TTL: Duration = Duration::from_secs(9);
const TICK: Duration = Duration::from_millis(500);
const MINUTE: u64 = 60;

struct Member {
    arrived: Arrival,
    /// When its lease ends, if it has stopped its heartbeats.
    lapses: Option<Instant>,
}

#[derive(Default)]
struct Service {
    members: BTreeMap<u64, Member>,
    hold: Option<HoldScope>,
}

struct World {
    guard: EvictionGuard,
    services: BTreeMap<&'static str, Service>,
    now: Instant,
    revision: u64,
    comeback: Comeback,
    holds_raised: usize,
}

impl World {
    /// Services of these sizes that have run for a while. Instances are numbered from 1, in order.
    fn of(sizes: &[(&'static str, usize)]) -> Self {
        let now = Instant::now();
        let (guard, services, comeback) =
            (EvictionGuard::default(), BTreeMap::new(), Comeback { at: now, revision: Revision(0) });
        let mut world = Self { guard, services, now, revision: 0, comeback, holds_raised: 0 };
        for (name, size) in sizes {
            (0..*size).for_each(|_| _ = world.register(name));
        }
        world.run(MINUTE);
        world
    }

    fn register(&mut self, service: &'static str) -> u64 {
        self.revision += 1;
        let arrived = Arrival { revision: Revision(self.revision), at: self.now, up: true };
        self.services.entry(service).or_default().members.insert(self.revision, Member { arrived, lapses: None });
        self.revision
    }

    fn set(&mut self, ids: impl IntoIterator<Item = u64>, lapses: Option<Instant>) {
        for id in ids {
            self.services.values_mut().find_map(|service| service.members.get_mut(&id)).unwrap().lapses = lapses;
        }
    }

    fn silence(&mut self, ids: impl IntoIterator<Item = u64>) {
        self.set(ids, Some(self.now + TTL));
    }

    fn come_back(&mut self) {
        self.comeback = Comeback { at: self.now, revision: Revision(self.revision) };
    }

    fn size(&self) -> usize {
        self.services.values().map(|service| service.members.len()).sum()
    }

    fn hold(&self, service: &str) -> Option<HoldScope> {
        self.services[service].hold
    }

    fn census(&self, name: &str, service: &Service) -> Census {
        let silent_since = |member: &Member| member.lapses.filter(|at| *at <= self.now);
        let suspect = |(id, member): (&u64, &Member)| {
            let (created, id) = (Revision(*id), InstanceId::new(&id.to_string()).unwrap());
            let (since, signs) = (silent_since(member)?, Default::default());
            Some(Suspect { id, created, written: created, signs, since, ttl: TTL, deregister_after: None })
        };
        let mut suspects: Vec<_> = service.members.iter().filter_map(suspect).collect();
        suspects.sort_by_key(|suspect| suspect.since);
        let arrivals = service.members.values().map(|it| Arrival { up: silent_since(it).is_none(), ..it.arrived });
        let (size, held) = (service.members.len(), service.hold.is_some());
        Census { service: ServiceName::new(name).unwrap(), size, held, suspects, arrivals: arrivals.collect() }
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds * 2 {
            self.now += TICK;
            let all = self.services.iter().map(|(name, service)| self.census(name, service)).collect();
            for (name, decision) in self.guard.decide(all, self.size(), self.comeback, self.now) {
                let service = self.services.get_mut(name.as_str()).unwrap();
                match decision {
                    Decision::Hold(scope) => (service.hold, self.holds_raised) = (Some(scope), self.holds_raised + 1),
                    Decision::Lift => service.hold = None,
                    Decision::Evict(suspects, cause) => {
                        suspects.iter().for_each(|suspect| _ = service.members.remove(&suspect.created.0).unwrap());
                        if cause == Cause::Silent {
                            self.guard.lost(&name, &suspects, self.now);
                        }
                    }
                }
            }
        }
    }
}

#[test]
fn a_lone_dead_instance_goes_a_third_of_a_ttl_after_it_is_suspect() {
    for size in [1, 2, 5] {
        let mut world = World::of(&[("shop", size)]);
        world.silence([1]);
        world.run(11);
        assert_eq!(world.size(), size);
        world.run(1);
        assert_eq!((world.size(), world.holds_raised), (size - 1, 0));
    }
}

#[test]
fn half_of_a_service_is_evicted_but_more_than_half_is_held_for_15_minutes() {
    let mut half = World::of(&[("shop", 10)]);
    half.silence(1..=5);
    half.run(12);
    assert_eq!(half.size(), 5);

    let mut most = World::of(&[("shop", 10)]);
    most.silence(1..=8);
    most.run(12 + 15 * MINUTE);
    assert_eq!((most.size(), most.hold("shop")), (10, Some(HoldScope::Service)));
    most.run(2);
    assert_eq!((most.size(), most.hold("shop"), most.holds_raised), (2, None, 1));
}

#[test]
fn small_services_are_held_when_most_of_their_namespace_is_silent() {
    let mut world = World::of(&[("a", 1), ("b", 1), ("c", 1), ("d", 2)]);
    world.silence(1..=3);
    world.run(14 * MINUTE);
    assert_eq!((world.size(), world.hold("a"), world.hold("d")), (5, Some(HoldScope::Namespace), None));
}

#[test]
fn a_fleet_that_falls_silent_in_a_trickle_is_not_emptied() {
    for sizes in [&[("shop", 2)][..], &[("shop", 10)], &[("a", 1), ("b", 1)], &[("a", 1), ("b", 1), ("c", 4)]] {
        let mut world = World::of(sizes);
        let size = world.size();
        for id in 1..=size {
            world.silence([id as u64]);
            world.run(5);
        }
        world.run(14 * MINUTE);
        assert_eq!(world.size(), size / 2, "{sizes:?}");
    }
}

#[test]
fn a_new_leader_keeps_a_hold_whose_reasons_it_does_not_know() {
    let mut world = World::of(&[("shop", 2)]);
    world.silence([1]);
    world.run(20);
    world.silence([2]);
    world.run(20);
    world.guard = EvictionGuard::default();
    world.come_back();
    world.run(15 * MINUTE);
    assert_eq!(world.size(), 1);
    world.run(2);
    assert_eq!(world.size(), 0);
}

#[test]
fn an_instance_that_keeps_crashing_and_returning_never_engages_the_guard() {
    for (down_for, up_for) in [(0, 1), (0, 3), (0, 20), (2, 2), (13, 1)] {
        let (mut world, mut id) = (World::of(&[("shop", 5)]), 5);
        for _ in 0..50 {
            world.silence([id]);
            world.run(down_for);
            id = world.register("shop");
            world.run(up_for);
        }
        world.run(13);
        assert_eq!((world.size(), world.holds_raised), (5, 0), "down for {down_for} s, up for {up_for} s");
    }
}

#[test]
fn each_new_registration_retires_one_held_suspect() {
    let mut world = World::of(&[("shop", 10)]);
    world.silence(1..=10);
    world.run(MINUTE);
    for replaced in 1..=10 {
        world.register("shop");
        world.run(1);
        let suspects = world.services["shop"].members.values().filter(|member| member.lapses.is_some()).count();
        assert_eq!((world.size(), suspects), (10, 10 - replaced));
    }
    assert_eq!(world.hold("shop"), None);
}

#[test]
fn when_most_come_back_the_rest_get_two_ttls_more() {
    let mut world = World::of(&[("shop", 10)]);
    world.silence(1..=10);
    world.run(MINUTE);
    world.set(1..=9, None);
    world.run(17);
    assert_eq!(world.size(), 10);
    world.run(2);
    assert_eq!((world.size(), world.hold("shop")), (9, None));
}

#[test]
fn nothing_is_decided_for_two_ttls_after_a_comeback() {
    let mut world = World::of(&[("shop", 5)]);
    world.come_back();
    let since = world.register("shop");
    world.silence([1, since]);
    world.run(17);
    assert_eq!(Vec::from_iter(world.services["shop"].members.keys().copied()), [1, 2, 3, 4, 5]);
    world.run(1);
    assert_eq!(world.size(), 4);
}
