//! Where calls really go, for each strategy and each kind of trouble.

mod health;
mod routing;
mod strategies;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::Revision;
use floodwall_proto::v1::{self, ServiceUpdate};
use tokio::time::Instant;

use super::plan::Plan;
use super::pool::Pool;
use super::{Canary, Options, Pick, Strategy};
use crate::discovery::Instances;

const SECOND: Duration = Duration::from_secs(1);

fn instance(id: &str, weight: u32) -> v1::Instance {
    v1::Instance { id: id.into(), address: "127.0.0.1:1".into(), weight, ..Default::default() }
}

fn equals(ids: &str) -> Vec<v1::Instance> {
    ids.chars().map(|id| instance(&id.to_string(), 1)).collect()
}

fn suspect(id: &str) -> v1::Instance {
    v1::Instance { state: v1::InstanceState::Suspect.into(), ..instance(id, 1) }
}

/// A pool in zone `here`, driven as its task would drive it.
struct Rig {
    pool: Pool,
    plan: Plan,
    listed: Instances,
    now: Instant,
}

impl Rig {
    fn new(options: impl Into<Options>, instances: Vec<v1::Instance>) -> Self {
        fastrand::seed(7);
        let listed =
            Instances::default().after(ServiceUpdate { revision: 1, instances, ..Default::default() }).unwrap();
        let now = Instant::now();
        let pool = Pool::new(options.into(), Some("here"), listed.clone(), now);
        let mut rig = Self { pool, plan: Plan::default(), listed, now };
        rig.wait(Duration::ZERO);
        rig
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        if let Some(candidates) = self.pool.review(self.now) {
            let canary = self.pool.options.canary.clone().map(Arc::new);
            self.plan = Plan::new(&candidates, self.pool.options.strategy, canary.as_ref(), &self.plan);
        }
    }

    fn update(&mut self, instances: Vec<v1::Instance>, removed: &str) {
        let (revision, removed) = (self.listed.revision().next().0, removed.chars().map(String::from).collect());
        self.listed = self.listed.after(ServiceUpdate { revision, instances, removed, ..Default::default() }).unwrap();
        self.pool.list(self.listed.clone(), self.now);
        self.wait(Duration::ZERO);
    }

    fn pick(&self) -> Pick {
        self.plan.pick(None).unwrap()
    }

    fn pick_of(&self, id: &str) -> Pick {
        (0..1000).map(|_| self.pick()).find(|pick| pick.id.as_str() == id).unwrap()
    }

    /// Who gets the next `calls`, a letter each.
    fn order(&self, calls: usize) -> String {
        (0..calls).map(|_| self.pick().id.to_string()).collect()
    }

    fn owners(&self, keys: usize) -> String {
        (0..keys).map(|key| self.plan.pick(Some(format!("user-{key}").as_bytes())).unwrap().id.to_string()).collect()
    }

    fn called(&self) -> String {
        self.order(500).chars().collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn fail(&mut self, id: &str, calls: usize) {
        (0..calls).for_each(|_| self.pick_of(id).failed());
        self.wait(Duration::ZERO);
    }

    /// Lets `time` pass, then runs the probes due, of which those of the `dead` fail.
    fn probe_after(&mut self, time: Duration, dead: &str) -> usize {
        self.now += time;
        let due = self.pool.start_probes(self.now);
        due.iter().for_each(|(id, address)| self.pool.probed(id, address, !dead.contains(id.as_str()), self.now));
        self.wait(Duration::ZERO);
        due.len()
    }
}

#[track_caller]
fn assert_share(order: &str, id: char, expected: f64, tolerance: f64) {
    let share = order.matches(id).count() as f64 / order.len() as f64;
    assert!((share - expected).abs() <= tolerance, "{id} has {share:.3}, not {expected:.3}");
}
