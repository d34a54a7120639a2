//! An operator's settings for an instance: they outlive re-registration, and lapse a day after it is gone.

use std::convert::Infallible;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use floodwall_access::{Act, Caller, Reason, Role};
use floodwall_model::{Instance, Problem, Revision, clock};
use floodwall_store::{Error, Guard, Op, Outcome, Txn};
use serde::{Deserialize, Deserializer};
use tokio::time::sleep;

use crate::heartbeat::not_registered;
use crate::room::{MOST_TRIES, contended};
use crate::state::State;
use crate::stored::Settings;
use crate::{InstancePath, Registry, ServicePath};

const LAPSE_AFTER: TimeDelta = TimeDelta::days(1);
const LOOK_EVERY: Duration = Duration::from_secs(60);

/// A change to an instance's settings. What is absent stays as it is.
#[derive(Debug, Default, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Steering {
    /// Whether to hide it from its callers.
    pub isolated: Option<bool>,
    /// A weight in place of its own, or null to go back to its own.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u32>)]
    pub weight: Option<Option<u32>>,
    /// Why, for the audit trail.
    pub reason: Option<Reason>,
}

/// Tells a null from an absent field.
fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Option<u32>>, D::Error> {
    Option::deserialize(input).map(Some)
}

impl Steering {
    fn acts(&self, path: &InstancePath) -> Vec<Act> {
        let act = |action| Act::new(action, Some(&path.service.namespace), &path.subject());
        let isolation = self.isolated.map(|on| act(if on { "instance.isolate" } else { "instance.resume" }));
        let weight = self.weight.map(|weight| {
            act("instance.weight").with_detail(weight.map_or_else(|| "its own".into(), |weight| weight.to_string()))
        });
        isolation.into_iter().chain(weight).map(|act| act.with_reason(self.reason.clone())).collect()
    }
}

impl Registry {
    /// Changes an instance's settings. To drain it, isolate it and pass the revision to [`Self::await_callers`].
    pub async fn steer(&self, caller: &Caller, path: &InstancePath, steering: Steering) -> Result<Revision, Problem> {
        caller.require(Role::Operator, &path.service.namespace)?;
        steering.weight.flatten().map(Instance::check_weight).transpose()?;
        let acts = steering.acts(path);
        if acts.is_empty() {
            return Err(Problem::invalid("body", "changes nothing; give `isolated` or `weight`"));
        }
        for _ in 0..MOST_TRIES {
            let found = self.look_for(|state| {
                let stored = state.service(&path.service)?.settings.get(&path.id).copied();
                stored.or_else(|| state.slot(path).map(|_| Default::default()))
            });
            let (before, written) = found.await?.ok_or_else(|| not_registered(path))?;
            let settings = Settings {
                isolated: steering.isolated.unwrap_or(before.isolated),
                weight: steering.weight.unwrap_or(before.weight),
                gone_since: None,
            };
            let txn = replace(path, written, Some(settings).filter(|settings| *settings != Settings::default()));
            if let Outcome::Written(revision) = self.audit.commit(caller, acts.clone(), txn).await? {
                return Ok(revision);
            }
            self.mirror.catch_up().await?;
        }
        Err(contended())
    }

    pub(crate) async fn lapse_settings(&self) -> Infallible {
        loop {
            sleep(LOOK_EVERY).await;
            if let Err(cause) = self.lapse_settings_at(clock::now()).await {
                tracing::debug!(%cause, "cannot tidy the settings of instances that are gone");
            }
        }
    }

    pub(crate) async fn lapse_settings_at(&self, now: DateTime<Utc>) -> Result<(), Error> {
        let Some(leadership) = self.servers.leadership() else { return Ok(()) };
        let writes = lapses(&self.catalog.state.read(), now);
        for mut txn in writes {
            txn.guards.push(leadership.clone());
            self.mirror.commit(txn).await?;
        }
        Ok(())
    }
}

fn replace(path: &InstancePath, written: Revision, settings: Option<Settings>) -> Txn {
    let op = match settings {
        Some(settings) => Op::put_json(path.settings_key(), &settings, None),
        None => Op::Delete(path.settings_key()),
    };
    Txn::new([Guard::Modified(path.settings_key(), written)], [op])
}

/// The writes that start, stop or finish the countdown of each setting.
fn lapses(state: &State, now: DateTime<Utc>) -> Vec<Txn> {
    let mut writes = Vec::new();
    for (namespace, name, service) in state.services() {
        for (id, (settings, written)) in &service.settings {
            let slot = service.slots.get(id);
            let next = match (slot, settings.gone_since) {
                (Some(_), Some(_)) => Some(Settings { gone_since: None, ..*settings }),
                (None, None) => Some(Settings { gone_since: Some(now), ..*settings }),
                (None, Some(since)) if now - since >= LAPSE_AFTER => None,
                _ => continue,
            };
            let path = ServicePath { namespace: namespace.clone(), name: name.clone() }.instance(id.clone());
            let mut txn = replace(&path, *written, next);
            txn.guards.push(Guard::Modified(path.record_key(), slot.map_or(Revision::ZERO, |slot| slot.written)));
            writes.push(txn);
        }
    }
    writes
}
