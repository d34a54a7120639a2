//! One caller's judgement of one instance: ejection, probe results and slow start. Time is passed in.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodwall_model::{Instance, InstanceState};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::latency::Latency;
use super::pick::{Gauges, Target};
use super::{Options, Strategy};

const SLOW_START_STEPS: u32 = 10;
const LONGEST_EJECTION_PERIODS: u32 = 10;
/// An instance that has failed a probe is probed again this soon.
const REPROBE_WITHIN: Duration = Duration::from_secs(1);

/// From best to worst. Calls go to the best kind that there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fitness {
    Fit,
    /// Suspect, and no probe can speak for it.
    Doubtful,
    /// Calls to it have failed.
    Ejected,
    /// Our probes or the registry's check fail.
    Down,
}

pub(super) struct Member {
    pub(super) target: Arc<Target>,
    pub(super) fitness: Fitness,
    pub(super) weight: u64,
    /// When its slow start began, while that lasts.
    warming_since: Option<Instant>,
    /// When its latest ejection ends or ended.
    ejected_until: Option<Instant>,
    ejections: u32,
    failed_probes: u32,
    /// `None` while a probe is under way.
    pub(super) probe_due: Option<Instant>,
}

impl Member {
    pub(super) fn new(instance: Arc<Instance>, options: &Options, alarm: &Arc<Notify>, now: Instant) -> Self {
        let (in_flight, failures, succeeded) = Default::default();
        let latency = (options.strategy == Strategy::LowestLatency).then(Latency::default);
        let (eject_after, alarm) = (options.eject_after, alarm.clone());
        let gauges = Arc::new(Gauges { in_flight, failures, succeeded, latency, eject_after, alarm });
        // Spread out, so that callers do not all probe a new instance at once.
        let first_probe = if instance.state == InstanceState::Up { fastrand::f64() } else { 0.0 };
        Self {
            target: Arc::new(Target { instance, gauges }),
            fitness: Fitness::Fit,
            weight: 0,
            warming_since: None,
            ejected_until: None,
            ejections: 0,
            failed_probes: 0,
            probe_due: Some(now + options.probe_every.mul_f64(first_probe)),
        }
    }

    pub(super) fn warming(self, since: Instant) -> Self {
        Self { warming_since: Some(since), ..self }
    }

    /// Takes the registry's new word on the same instance.
    pub(super) fn update(&mut self, instance: &Arc<Instance>, now: Instant) {
        if instance.state != self.target.instance.state {
            self.probe_due = self.probe_due.map(|_| now);
        }
        self.target = Arc::new(Target { instance: instance.clone(), gauges: self.target.gauges.clone() });
    }

    fn is_suspect(&self) -> bool {
        self.target.instance.state == InstanceState::Suspect
    }

    /// Whether anything speaks against it, so that its probes come first and are never skipped.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_suspect() || self.failed_probes > 0
    }

    pub(super) fn probed(&mut self, passed: bool, options: &Options, now: Instant) {
        self.failed_probes = if passed { 0 } else { self.failed_probes.saturating_add(1) };
        let wait = if self.is_in_doubt() { options.probe_every.min(REPROBE_WITHIN) } else { options.probe_every };
        self.probe_due = Some(now + wait);
    }

    /// Works out its fitness and weight anew, and returns whether either has changed.
    pub(super) fn review(&mut self, options: &Options, now: Instant) -> bool {
        let before = (self.fitness, self.weight);
        let ejected = self.review_ejection(options, now);
        // One lost probe is not enough against an instance that the registry still hears from.
        self.fitness = if self.target.instance.failing || self.failed_probes > u32::from(!self.is_suspect()) {
            Fitness::Down
        } else if ejected {
            Fitness::Ejected
        } else if self.is_suspect() && options.probe.is_none() {
            Fitness::Doubtful
        } else {
            Fitness::Fit
        };
        if self.fitness == Fitness::Fit && before.0 > Fitness::Doubtful {
            self.warming_since = Some(now);
        }
        self.weight = self.current_weight(options, now);
        (self.fitness, self.weight) != before
    }

    fn review_ejection(&mut self, options: &Options, now: Instant) -> bool {
        let failures = &self.target.gauges.failures;
        if self.ejected_until.is_some_and(|until| now < until) {
            // Calls that were under way when it was ejected must not eject it again.
            failures.store(0, Relaxed);
            return true;
        }
        if options.eject_after == 0 || failures.load(Relaxed) < options.eject_after {
            return false;
        }
        failures.store(0, Relaxed);
        let relapsed = self.ejected_until.is_some_and(|until| now < until + options.eject_for + options.slow_start);
        self.ejections = if relapsed { (self.ejections + 1).min(LONGEST_EJECTION_PERIODS) } else { 1 };
        self.ejected_until = Some(now + options.eject_for * self.ejections);
        true
    }

    fn current_weight(&mut self, options: &Options, now: Instant) -> u64 {
        let weight = if options.strategy.is_weighted() { self.target.instance.weight.into() } else { 1 };
        if options.strategy.is_keyed() {
            return weight;
        }
        self.warming_since = self.warming_since.filter(|since| now - *since < options.slow_start);
        let steps = self.warming_since.map_or(SLOW_START_STEPS, |since| {
            (((now - since) * SLOW_START_STEPS).div_duration_f64(options.slow_start) as u32).max(1)
        });
        weight * u64::from(steps) * if self.is_suspect() { 1 } else { 2 }
    }
}
