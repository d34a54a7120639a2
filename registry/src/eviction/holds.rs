//! What an operator sees of a hold, and how to end one.

use floodwall_access::{Act, Caller, Reason, Role};
use floodwall_model::{Alert, Problem, ProblemKind};
use floodwall_store::{Op, Outcome};
use tokio::time::Instant;

use super::census::{Suspect, suspects};
use super::guard::HOLD_LASTS;
use super::keeper::{EVICTIONS_PER_WRITE, eviction};
use crate::room::{MOST_TRIES, contended};
use crate::{HoldScope, Registry, ServicePath};

impl Registry {
    /// An alert for each service whose suspects are held.
    pub fn alerts(&self) -> Vec<Alert> {
        let state = self.catalog.state.read();
        let alerts = state.services().filter_map(|(namespace, name, service)| {
            let hold = service.hold?;
            let whole = if hold.scope == HoldScope::Service { "the service" } else { "its namespace" };
            let (held, size, until) =
                (service.held(), service.slots.len(), (hold.since + HOLD_LASTS).format("%F %T UTC"));
            Some(Alert {
                kind: "evictions_held".into(),
                namespace: Some(namespace.clone()),
                subject: name.to_string(),
                message: format!(
                    "{held} of {size} instances of {name} are silent. Most of {whole} went silent at once, which \
                     points at the network, so they stay listed until {until} or later. If they are really gone, \
                     release the hold."
                ),
            })
        });
        alerts.collect()
    }

    /// Ends the hold on a service by evicting its suspects, and returns how many there were.
    pub async fn release(&self, caller: &Caller, path: &ServicePath, reason: Option<Reason>) -> Result<usize, Problem> {
        caller.require(Role::Operator, &path.namespace)?;
        if self.look_for(|state| state.service(path)?.hold).await?.is_none() {
            let detail = format!("the eviction guard holds nothing of service \"{}\"", path.name);
            return Err(Problem::new(ProblemKind::NotFound, detail));
        }
        let mut evicted = 0;
        'tries: for _ in 0..MOST_TRIES {
            // A durable registration cannot come back by itself, so it keeps the time that it was promised.
            let mut held = self.catalog.state.read().read(path, suspects);
            held.retain(|it| it.deregister_after.is_none() || it.grace_ends() <= Instant::now());
            let (last, earlier) = held.split_at(held.len().min(EVICTIONS_PER_WRITE));
            let writes = earlier.chunks(EVICTIONS_PER_WRITE).map(|chunk| (chunk, false)).chain([(last, true)]);
            for (chunk, ends_hold) in writes {
                let act = ends_hold.then(|| {
                    let act = Act::new("service.release", Some(&path.namespace), &path.name);
                    act.with_detail(format!("{} evicted", evicted + chunk.len())).with_reason(reason.clone())
                });
                if !self.evict_held(caller, path, chunk, act).await? {
                    self.mirror.catch_up().await?;
                    continue 'tries;
                }
                evicted += chunk.len();
            }
            return Ok(evicted);
        }
        Err(contended())
    }

    /// With an `act`, this also ends the hold. Returns false if a suspect has changed meanwhile.
    async fn evict_held(
        &self,
        caller: &Caller,
        path: &ServicePath,
        suspects: &[Suspect],
        act: Option<Act>,
    ) -> Result<bool, Problem> {
        let mut txn = eviction(path, suspects);
        txn.ops.extend(act.as_ref().map(|_| Op::Delete(path.hold_key())));
        let written = matches!(self.audit.commit(caller, Vec::from_iter(act), txn).await?, Outcome::Written(_));
        if written {
            self.metrics.evictions.inc_by(suspects.len() as u64);
        }
        Ok(written)
    }
}
