//! Where calls go for now. A plan never changes: picks read it without a lock, and a new one replaces it whole.

use std::sync::Arc;

use floodwall_model::InstanceId;

use super::lane::{Lane, Seat};
use super::member::Fitness;
use super::pick::{Pick, Target};
use super::{Canary, Strategy};

/// An instance to plan for.
pub(super) struct Candidate {
    pub(super) seat: Seat,
    pub(super) fitness: Fitness,
    pub(super) in_own_zone: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    usual: Option<Lane>,
    canary: Option<(Arc<Canary>, Lane)>,
    /// Every instance, the fittest first, for calls whose first choice could not be reached.
    spares: Vec<Arc<Target>>,
}

/// The seats that get `group`'s calls: those as fit as `enough`, in the caller's zone while that holds up.
fn seats(group: &[&Candidate], enough: Fitness) -> Vec<Seat> {
    let own_zone = || group.iter().filter(|candidate| candidate.in_own_zone);
    let fit_in_zone = own_zone().filter(|candidate| candidate.fitness <= enough).count();
    let stay_in_zone = fit_in_zone > 0 && fit_in_zone * 2 >= own_zone().count();
    let chosen = group.iter().filter(|one| one.fitness <= enough && (one.in_own_zone || !stay_in_zone));
    chosen.map(|candidate| candidate.seat.clone()).collect()
}

impl Plan {
    pub(super) fn new(all: &[Candidate], strategy: Strategy, canary: Option<&Arc<Canary>>, before: &Self) -> Self {
        // The best that there is will do, which is why ejection never leaves a service without instances.
        let Some(enough) = all.iter().map(|candidate| candidate.fitness).min() else { return Self::default() };
        let is_canary = |one: &&Candidate| canary.is_some_and(|canary| canary.includes(&one.seat.target.instance));
        let (canaries, others): (Vec<_>, Vec<_>) = all.iter().partition(is_canary);
        let usual = Lane::new(strategy, seats(&others, enough), before.usual.as_ref());
        let canary_lane = Lane::new(strategy, seats(&canaries, enough), before.canary.as_ref().map(|(_, lane)| lane));
        let mut by_fitness: Vec<_> = all.iter().collect();
        by_fitness.sort_by_key(|candidate| candidate.fitness);
        let spares = by_fitness.iter().map(|candidate| candidate.seat.target.clone()).collect();
        Self { usual, canary: canary.cloned().zip(canary_lane), spares }
    }

    fn lane(&self, key: Option<&[u8]>) -> Option<&Lane> {
        match &self.canary {
            Some((canary, lane)) if self.usual.is_none() || canary.takes(key) => Some(lane),
            _ => self.usual.as_ref(),
        }
    }

    pub(super) fn pick(&self, key: Option<&[u8]>) -> Option<Pick> {
        Some(Pick::new(self.lane(key)?.choose(key)))
    }

    /// Picks an instance that is not among those `tried`: from the call's own lane if it can.
    pub(super) fn pick_another(&self, key: Option<&[u8]>, tried: &[InstanceId]) -> Option<Pick> {
        let is_new = |target: &&Arc<Target>| !tried.contains(&target.instance.id);
        let lane = self.lane(key)?;
        let in_lane = (0..8).map(|_| lane.choose(None)).find(is_new);
        in_lane.or_else(|| self.spares.iter().find(is_new)).map(Pick::new)
    }
}
