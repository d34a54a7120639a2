//! All of a balancer's instances, and the plan that follows from them. It does no I/O, and time is passed in.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use floodwall_model::{Address, Instance, InstanceId, Revision};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Options;
use super::lane::Seat;
use super::member::{Fitness, Member};
use super::pick::Gauges;
use super::plan::Candidate;
use crate::discovery::Instances;

/// A call older than this has long been sent, and may be a stream that never ends. A drain waits no longer.
const WAIT_FOR_CALLS: Duration = Duration::from_secs(5);
/// Of instances in doubt, and again of the others. A large service takes longer to go round.
const PROBES_A_ROUND: usize = 16;

/// An instance that has left, while calls may still be on their way to it.
struct Leaver {
    gauges: Weak<Gauges>,
    last_listed: Revision,
    give_up: Instant,
}

pub(super) struct Pool {
    pub(super) options: Options,
    pub(super) alarm: Arc<Notify>,
    own_zone: Option<String>,
    members: BTreeMap<InstanceId, Member>,
    listed: Instances,
    leavers: VecDeque<Leaver>,
    replan: bool,
}

impl Pool {
    /// Those in the `first` list are taken to be warm.
    pub(super) fn new(options: Options, zone: Option<&str>, first: Instances, now: Instant) -> Self {
        let own_zone = zone.filter(|_| options.own_zone_first).map(str::to_owned);
        let (alarm, leavers) = Default::default();
        let members = first.list.iter().filter(|instance| is_callable(instance));
        let members = members.map(|one| (one.id.clone(), Member::new(one.clone(), &options, &alarm, now))).collect();
        Self { options, alarm, own_zone, members, listed: first, leavers, replan: true }
    }

    pub(super) fn list(&mut self, instances: Instances, now: Instant) {
        let before = std::mem::replace(&mut self.listed, instances);
        if Arc::ptr_eq(&before.list, &self.listed.list) {
            return;
        }
        let mut left = std::mem::take(&mut self.members);
        let members = self.listed.list.iter().filter(|instance| is_callable(instance)).map(|instance| {
            let stays = left.get(&instance.id).is_some_and(|old| old.target.instance.address == instance.address);
            let mut member = stays
                .then(|| left.remove(&instance.id))
                .flatten()
                .unwrap_or_else(|| Member::new(instance.clone(), &self.options, &self.alarm, now).warming(now));
            if member.target.instance != *instance {
                member.update(instance, now);
            }
            (instance.id.clone(), member)
        });
        self.members = members.collect();
        let (last_listed, give_up) = (before.revision(), now + WAIT_FOR_CALLS);
        let gauges = left.into_values().map(|member| Arc::downgrade(&member.target.gauges));
        self.leavers.extend(gauges.map(|gauges| Leaver { gauges, last_listed, give_up }));
        self.replan = true;
    }

    /// Asks for a new plan, though no instance has changed.
    pub(super) fn replan(&mut self) {
        self.replan = true;
    }

    /// Reviews every member. Returns what to plan for, if the last plan no longer holds.
    pub(super) fn review(&mut self, now: Instant) -> Option<Vec<Candidate>> {
        for (id, member) in &mut self.members {
            let before = member.fitness;
            self.replan |= member.review(&self.options, now);
            match member.fitness {
                fitness if fitness == before => {}
                Fitness::Fit => tracing::info!(%id, "calling an instance again"),
                reason => tracing::warn!(%id, ?reason, "avoiding an instance"),
            }
        }
        let candidate = |member: &Member| Candidate {
            seat: Seat { target: member.target.clone(), weight: member.weight },
            fitness: member.fitness,
            in_own_zone: self.own_zone.is_some() && member.target.instance.zone.as_deref() == self.own_zone.as_deref(),
        };
        std::mem::take(&mut self.replan).then(|| self.members.values().map(candidate).collect())
    }

    /// The newest revision whose removals no call can reach any more. Plans and picks both hold an instance's
    /// gauges, so there is no moment between reading a plan and counting the call that this could miss.
    pub(super) fn settled(&mut self, now: Instant) -> Revision {
        while self.leavers.pop_front_if(|leaver| leaver.gauges.strong_count() == 0 || now >= leaver.give_up).is_some() {
        }
        self.leavers.front().map_or(self.listed.revision(), |leaver| leaver.last_listed)
    }

    pub(super) fn has_leavers(&self) -> bool {
        !self.leavers.is_empty()
    }

    /// Those to probe now, the longest overdue first. Each must be answered with [`Self::probed`].
    pub(super) fn start_probes(&mut self, now: Instant) -> Vec<(InstanceId, Address)> {
        let due = self.members.values_mut().filter(|member| member.probe_due.is_some_and(|due| due <= now));
        let (in_doubt, mut others): (Vec<_>, Vec<_>) = due.partition(|member| member.is_in_doubt());
        // A call that has succeeded says more than a probe would.
        for vouched_for in others.extract_if(.., |member| member.target.gauges.succeeded.swap(false, Relaxed)) {
            vouched_for.probed(true, &self.options, now);
        }
        let chosen = [in_doubt, others].into_iter().flat_map(|mut members| {
            members.sort_by_key(|member| member.probe_due);
            members.into_iter().take(PROBES_A_ROUND)
        });
        chosen
            .map(|member| {
                member.probe_due = None;
                (member.target.instance.id.clone(), member.target.instance.address.clone())
            })
            .collect()
    }

    pub(super) fn probed(&mut self, id: &InstanceId, address: &Address, passed: bool, now: Instant) {
        if let Some(member) = self.members.get_mut(id).filter(|member| member.target.instance.address == *address) {
            member.probed(passed, &self.options, now);
        }
    }
}

fn is_callable(instance: &Instance) -> bool {
    instance.weight > 0 && !instance.isolated
}
