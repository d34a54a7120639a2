//! The registry's keys in memory, and how each event changes them.

mod indexes;
mod replies;
mod service;
mod slot;
#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry as Place;
use std::collections::{BTreeMap, HashMap};

use floodwall_model::{InstanceId, Namespace, Revision, ServiceName};
use floodwall_store::{Entry, Error, Event};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

pub(crate) use self::indexes::Alias;
use self::indexes::Indexes;
pub(crate) use self::replies::{Asked, Effect, Encoded, Replies, filter_bytes};
pub(crate) use self::service::Service;
pub(crate) use self::slot::{Alive, Slot};
use crate::path::{self, Part};
use crate::stored::{BYTES_OF_SETTINGS, Record, Settings};
use crate::{InstancePath, ServicePath};

/// The services of one namespace.
#[derive(Default)]
pub(crate) struct Space {
    pub(crate) services: BTreeMap<ServiceName, Service>,
    /// The last revision that changed any of them.
    pub(crate) revision: Revision,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) spaces: HashMap<Namespace, Space>,
    pub(crate) indexes: Indexes,
    /// A service that is not here has had no instance since this revision.
    pub(crate) forgotten: Revision,
}

impl State {
    pub(crate) fn service(&self, path: &ServicePath) -> Option<&Service> {
        self.spaces.get(&path.namespace)?.services.get(&path.name)
    }

    pub(crate) fn slot(&self, path: &InstancePath) -> Option<&Slot> {
        self.service(&path.service)?.slots.get(&path.id).map(Box::as_ref)
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = (&Namespace, &ServiceName, &Service)> {
        let spaces = self.spaces.iter();
        spaces.flat_map(|(namespace, space)| space.services.iter().map(move |(name, it)| (namespace, name, it)))
    }

    /// Reads a service, which is empty if it is unknown.
    pub(crate) fn read<T>(&self, path: &ServicePath, read: impl FnOnce(&Service) -> T) -> T {
        match self.service(path) {
            Some(service) => read(service),
            None => read(&Service::empty(self.forgotten)),
        }
    }

    pub(crate) fn namespace_revision(&self, namespace: &Namespace) -> Revision {
        self.spaces.get(namespace).map_or(self.forgotten, |space| space.revision)
    }

    /// Lists `path` even if it is empty.
    pub(crate) fn keep(&mut self, path: &ServicePath) {
        let revision = self.forgotten;
        let space = self.spaces.entry(path.namespace.clone()).or_insert_with(|| Space { revision, ..Space::default() });
        space.services.entry(path.name.clone()).or_insert_with(|| Service::empty(revision));
    }

    /// Drops the services that have had nothing in them since `before`, unless they are `wanted`.
    pub(crate) fn forget_empty(&mut self, before: Revision, wanted: impl Fn(&ServicePath) -> bool) {
        self.spaces.retain(|namespace, space| {
            space.services.retain(|name, service| {
                let empty = service.slots.is_empty() && service.settings.is_empty() && service.hold.is_none();
                let path = || ServicePath { namespace: namespace.clone(), name: name.clone() };
                let goes = empty && service.revision <= before && !wanted(&path());
                if goes {
                    self.forgotten = self.forgotten.max(service.revision);
                }
                !goes
            });
            if space.services.is_empty() {
                self.forgotten = self.forgotten.max(space.revision);
            }
            !space.services.is_empty()
        });
    }

    /// Returns the service, if what it shows has changed. A value that cannot be read is left out.
    pub(crate) fn apply(&mut self, revision: Revision, event: &Event, now: Instant) -> Option<ServicePath> {
        let (path, part) = path::parse(event.key())?;
        let entry = if let Event::Put(entry) = event { Some(entry) } else { None };
        if entry.is_some() && !matches!(part, Part::Alive(_) | Part::Verdict(_)) {
            self.keep(&path);
        }
        let space = self.spaces.get_mut(&path.namespace)?;
        let service = space.services.get_mut(&path.name)?;
        let ignoring = |cause: &Error| tracing::error!(%cause, "ignoring a registry key");
        let changed = match part {
            Part::Record(id) => set_record(service, &mut self.indexes, path.clone().instance(id), entry, now),
            Part::Alive(id) => set_alive(service, id, entry),
            Part::Verdict(id) => set_verdict(service, id, entry),
            Part::Settings(id) => {
                let bytes = |service: &Service| service.settings.len() as u64 * BYTES_OF_SETTINGS;
                let (before, changed) = (bytes(service), set_settings(service, id, entry));
                self.indexes.tally.change(&path.namespace, before, bytes(service));
                changed
            }
            Part::Hold => {
                service.set_hold(entry.map(Entry::json).transpose().inspect_err(ignoring).ok()?, revision);
                space.revision = revision;
                return Some(path);
            }
        };
        let id = changed.inspect_err(ignoring).ok()??;
        service.touch(id, revision, now);
        space.revision = revision;
        Some(path)
    }
}

/// The instance, if what it shows has changed.
type Changed = Result<Option<InstanceId>, Error>;

fn read<T: DeserializeOwned>(entry: &Entry) -> Result<(T, Revision), Error> {
    Ok((entry.json()?, entry.modified))
}

fn set_record(
    service: &mut Service,
    indexes: &mut Indexes,
    path: InstancePath,
    entry: Option<&Entry>,
    now: Instant,
) -> Changed {
    let record = entry.map(read::<Record>).transpose()?;
    let changed = match (service.slots.entry(path.id.clone()), record) {
        (Place::Vacant(_), None) => false,
        (Place::Vacant(place), Some((record, written))) => {
            indexes.add(&path, &record);
            place.insert(Box::new(Slot::new(record, written, now)));
            true
        }
        (Place::Occupied(place), None) => {
            indexes.remove(&path, &place.remove().record);
            true
        }
        (Place::Occupied(place), Some((record, written))) => {
            let slot = place.into_mut();
            indexes.remove(&path, &slot.record);
            indexes.add(&path, &record);
            // Callers do not see the session, so a new one alone is no news.
            slot.record.session.clone_from(&record.session);
            slot.written = written;
            std::mem::replace(&mut slot.record, record) != slot.record
        }
    };
    Ok(changed.then_some(path.id))
}

fn set_alive(service: &mut Service, id: InstanceId, entry: Option<&Entry>) -> Changed {
    let Some(slot) = service.slots.get_mut(&id) else { return Ok(None) };
    let status = entry.map(Entry::json).transpose()?;
    let before = slot.alive.map(|alive| alive.status);
    slot.alive = entry.and_then(|entry| Some(Alive { lease: entry.lease?, status: status?, written: entry.modified }));
    Ok((slot.alive.map(|alive| alive.status) != before).then_some(id))
}

fn set_verdict(service: &mut Service, id: InstanceId, entry: Option<&Entry>) -> Changed {
    let Some(slot) = service.slots.get_mut(&id) else { return Ok(None) };
    let verdict = entry.map(read).transpose()?;
    let changed = verdict.as_ref().map(|(verdict, _)| verdict) != slot.verdict();
    slot.verdict = verdict.map(Box::new);
    Ok(changed.then_some(id))
}

fn set_settings(service: &mut Service, id: InstanceId, entry: Option<&Entry>) -> Changed {
    let shown = |Settings { isolated, weight, .. }| (isolated, weight);
    let before = shown(service.settings_of(&id));
    match entry {
        Some(entry) => service.settings.insert(id.clone(), read(entry)?),
        None => service.settings.remove(&id),
    };
    Ok((shown(service.settings_of(&id)) != before && service.slots.contains_key(&id)).then_some(id))
}
