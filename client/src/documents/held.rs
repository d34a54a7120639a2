//! The documents that a client holds, and which version of each is in force.
//!
//! For every kind the order is the same: the local override, the servers' latest, and then the last good one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use floodwall_model::DocumentName;
use floodwall_proto::v1::{DocumentKind, DocumentOutcome};

use super::config::Reader;
use super::gate::{Gate, Update};
use super::switch::{Cell, Setting};
use super::{Format, Kind, Rules};
use crate::{Error, ErrorKind, Revision};

const MOST_SWITCHES: usize = 10_000;

pub(super) type Key = (Kind, DocumentName);
pub(super) type Versions = BTreeMap<Key, Version>;
type RulesListener = Box<dyn Fn(&Rules) + Send>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Version {
    pub(super) revision: Revision,
    pub(super) format: Option<Format>,
    pub(super) body: Bytes,
}

impl Version {
    pub(super) fn has_content_of(&self, other: &Self) -> bool {
        (self.format, &self.body) == (other.format, &other.body)
    }
}

#[derive(Default)]
pub(super) struct Held {
    /// What the servers sent last.
    latest: Versions,
    /// The last versions that could be used.
    good: Versions,
    overrides: Versions,
    /// Why the latest version, or the deletion of a config, is not in force.
    rejected: BTreeMap<Key, String>,
    /// How many times a version has been rejected.
    pub(super) rejections: u64,
    /// The configs that a server has answered for, in this run or as the cache has it. Of the others, `latest` says nothing.
    answered: BTreeSet<DocumentName>,
    /// Whether any switches and rules have come in, which may be none.
    pub(super) is_loaded: bool,
    /// Whether the cache has yet to get a change.
    pub(super) is_unsaved: bool,
    pub(super) switches: HashMap<DocumentName, Arc<Cell>>,
    readers: BTreeMap<DocumentName, Vec<Weak<dyn Reader>>>,
    rules: Rules,
    rules_listeners: Vec<RulesListener>,
    gate: Arc<Gate>,
}

/// What a change does, gathered before any of it shows.
#[derive(Default)]
struct Effects {
    updates: Vec<Box<dyn Update>>,
    rules_changed: bool,
}

fn parse<T: serde::de::DeserializeOwned>(version: &Version) -> Result<T, String> {
    serde_json::from_slice(&version.body).map_err(|cause| cause.to_string())
}

impl Held {
    pub(super) fn gate(&self) -> Arc<Gate> {
        self.gate.clone()
    }

    /// Takes new versions and deletions as one change. If `complete`, they hold every switch and rule.
    pub(super) fn receive(&mut self, mut changes: BTreeMap<Key, Option<Version>>, complete: bool) {
        if complete {
            for key in self.latest.keys().filter(|(kind, _)| kind.is_broadcast()) {
                changes.entry(key.clone()).or_default();
            }
        }
        self.answered.extend(changes.keys().filter(|(kind, _)| *kind == Kind::Config).map(|(_, name)| name.clone()));
        changes.retain(|key, version| {
            let earlier = match version {
                Some(version) => self.latest.insert(key.clone(), version.clone()),
                None => self.latest.remove(key),
            };
            earlier != *version || version.is_none()
        });
        self.is_unsaved |= !changes.is_empty();
        let is_first = complete && !std::mem::replace(&mut self.is_loaded, true);
        self.refresh(changes.into_keys(), is_first);
    }

    /// Gives a config a version from disk, to start from or to fall back on.
    pub(super) fn offer(&mut self, name: &DocumentName, version: Version) {
        self.good.entry((Kind::Config, name.clone())).or_insert(version);
    }

    /// The latest version of a config and its last good one, once a server has answered for it.
    pub(super) fn config(&self, name: &DocumentName) -> Option<(Option<&Version>, Option<&Version>)> {
        let key = (Kind::Config, name.clone());
        self.answered.contains(name).then(|| (self.latest.get(&key), self.good.get(&key)))
    }

    /// The last good versions of the switches and rules.
    pub(super) fn broadcast(&self) -> Versions {
        let broadcast = self.good.iter().filter(|((kind, _), _)| kind.is_broadcast());
        broadcast.map(|(key, version)| (key.clone(), version.clone())).collect()
    }

    /// Drops a config that no code has read.
    pub(super) fn forget(&mut self, name: &DocumentName) {
        let key = (Kind::Config, name.clone());
        self.latest.remove(&key);
        self.good.remove(&key);
        self.answered.remove(name);
    }

    pub(super) fn set_overrides(&mut self, overrides: Versions) {
        let earlier = std::mem::replace(&mut self.overrides, overrides);
        let touched: BTreeSet<_> = earlier.into_keys().chain(self.overrides.keys().cloned()).collect();
        self.refresh(touched, false);
    }

    /// Brings the version in force of each document up to date, all at once.
    fn refresh(&mut self, keys: impl IntoIterator<Item = Key>, is_first: bool) {
        let mut effects = Effects { rules_changed: is_first, ..Effects::default() };
        for key in keys {
            let mut updates = self.judge_latest(&key);
            let in_force = self.overrides.get(&key).into_iter().chain(self.good.get(&key));
            if self.overrides.contains_key(&key) || updates.is_none() {
                let cannot_use =
                    |why: &String| tracing::error!(name = &*key.1, why, "a local {} cannot be used", key.0);
                updates =
                    in_force.clone().find_map(|version| self.prepare(&key, Some(version)).inspect_err(cannot_use).ok());
            }
            effects.updates.extend(updates.or_else(|| self.prepare(&key, None).ok()).unwrap_or_default());
            if key.0 == Kind::Rule {
                let rule = in_force.into_iter().find_map(|version| parse::<Arc<_>>(version).ok());
                if rule.as_ref() != self.rules.get(&key.1) {
                    effects.rules_changed = true;
                    match rule {
                        Some(rule) => self.rules.insert(key.1, rule),
                        None => self.rules.remove(&key.1),
                    };
                }
            }
        }
        let listeners = self.rules_listeners.iter().filter(|_| effects.rules_changed && self.is_loaded);
        self.gate.commit(effects.updates, || listeners.for_each(|listener| listener(&self.rules)));
    }

    /// Makes the latest version the good one and gives its updates, or else notes why not.
    fn judge_latest(&mut self, key: &Key) -> Option<Vec<Box<dyn Update>>> {
        if key.0 == Kind::Config && !self.answered.contains(&key.1) {
            return None;
        }
        let latest = self.latest.get(key);
        match self.prepare(key, latest) {
            Ok(updates) => {
                self.rejected.remove(key);
                // A config that nothing reads yet is untested, so what is known to be good stays.
                let is_tested = key.0 != Kind::Config || !updates.is_empty();
                if is_tested && latest != self.good.get(key) {
                    match latest {
                        Some(latest) => self.good.insert(key.clone(), latest.clone()),
                        None => self.good.remove(key),
                    };
                    self.is_unsaved = true;
                }
                Some(updates)
            }
            Err(why) => {
                self.rejections += 1;
                if self.rejected.insert(key.clone(), why.clone()).as_ref() != Some(&why) {
                    tracing::warn!(name = &*key.1, why, "keeping the last good version of a {}", key.0);
                }
                None
            }
        }
    }

    /// What it takes to put `version` in force, or to do without the document.
    fn prepare(&self, (kind, name): &Key, version: Option<&Version>) -> Result<Vec<Box<dyn Update>>, String> {
        match kind {
            Kind::Switch => {
                let setting = version.map(parse).transpose()?.unwrap_or_default();
                Ok(self.switches.get(name).map(|cell| cell.update(setting)).into_iter().collect())
            }
            Kind::Rule => version.map(parse::<floodwall_guard::Rule>).transpose().map(|_| Vec::new()),
            Kind::Config | Kind::Plan => self
                .readers_of(name)
                .map(|reader| reader.prepare(version.ok_or("it is deleted, and still in use")?))
                .collect(),
        }
    }

    fn readers_of(&self, name: &DocumentName) -> impl Iterator<Item = Arc<dyn Reader>> {
        self.readers.get(name).into_iter().flatten().filter_map(Weak::upgrade)
    }

    pub(super) fn follow_rules(&mut self, listener: RulesListener) {
        if self.is_loaded {
            listener(&self.rules);
        }
        self.rules_listeners.push(listener);
    }

    pub(super) fn switch(&mut self, name: DocumentName) -> Result<Arc<Cell>, Error> {
        if let Some(cell) = self.switches.get(&name) {
            return Ok(cell.clone());
        } else if self.switches.len() >= MOST_SWITCHES {
            return Err(Error::new(
                ErrorKind::Exhausted,
                format!("a client may read at most {MOST_SWITCHES} switches"),
            ));
        }
        let setting = self.in_force(&(Kind::Switch, name.clone())).and_then(|version| parse(version).ok());
        let cell = Cell::new(name.clone(), setting.unwrap_or_default(), self.gate());
        self.switches.insert(name, cell.clone());
        Ok(cell)
    }

    pub(super) fn in_force(&self, key: &Key) -> Option<&Version> {
        self.overrides.get(key).or(self.good.get(key))
    }

    /// Ends the drills that were to end before `time`, which a server does when there is one.
    pub(super) fn end_drills(&mut self, time: chrono::DateTime<chrono::Utc>) {
        let is_over =
            |version| parse::<Setting>(version).is_ok_and(|setting| setting.until.is_some_and(|until| until < time));
        let over = self.latest.iter().filter(|((kind, _), version)| *kind == Kind::Switch && is_over(version));
        self.receive(over.map(|(key, _)| (key.clone(), None)).collect(), false);
    }

    /// The best version of a config that `parse` takes. Failing that, why it refused the best, if there was any.
    pub(super) fn first_usable<T>(
        &self,
        name: &DocumentName,
        parse: impl Fn(&Version) -> Result<T, String>,
    ) -> Result<(Version, T), Option<String>> {
        let (key, mut first_refusal) = ((Kind::Config, name.clone()), None);
        for version in [&self.overrides, &self.latest, &self.good].into_iter().filter_map(|versions| versions.get(&key))
        {
            match parse(version) {
                Ok(value) => return Ok((version.clone(), value)),
                Err(why) => _ = first_refusal.get_or_insert(why),
            }
        }
        Err(first_refusal)
    }

    pub(super) fn add_reader(&mut self, name: &DocumentName, reader: Weak<dyn Reader>) {
        let readers = self.readers.entry(name.clone()).or_default();
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(reader);
        self.refresh([(Kind::Config, name.clone())], false);
    }

    /// Notes that code wants a config, and can use no version of it.
    pub(super) fn reject(&mut self, name: &DocumentName, why: String) {
        self.rejections += 1;
        self.rejected.insert((Kind::Config, name.clone()), why);
    }

    pub(super) fn rejection(&self, kind: Kind, name: &DocumentName) -> Option<String> {
        self.rejected.get(&(kind, name.clone())).cloned()
    }

    /// What to tell the server about each config, and about all that is rejected or overridden.
    pub(super) fn outcomes(&self) -> Vec<DocumentOutcome> {
        let exceptions = self.rejected.keys().chain(self.overrides.keys()).filter(|(kind, _)| kind.is_broadcast());
        let keys: BTreeSet<_> =
            self.answered.iter().map(|name| (Kind::Config, name.clone())).chain(exceptions.cloned()).collect();
        let outcome = |key: Key| {
            let rejection = self.rejected.get(&key);
            let version = if rejection.is_some() { &self.good } else { &self.latest }.get(&key);
            DocumentOutcome {
                kind: DocumentKind::from(key.0).into(),
                name: key.1.to_string(),
                revision: version.map_or(0, |version| version.revision.0),
                rejection: rejection.map(|why| format!("{why:.500}")).unwrap_or_default(),
                overridden: self.overrides.contains_key(&key),
                unused: key.0 == Kind::Config && rejection.is_none() && self.readers_of(&key.1).next().is_none(),
            }
        };
        keys.into_iter().map(outcome).collect()
    }
}
