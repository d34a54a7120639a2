//! One service in memory, and how it differs from its earlier revisions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use floodwall_model::{Instance, InstanceFilter, InstanceId, Revision, ServiceName};
use tokio::time::Instant;

use super::{Replies, Slot};
use crate::eviction::too_many;
use crate::stored::Settings;
use crate::{Hold, Listed, ServiceSummary, Update};

/// A service remembers this many removals, or as many as it has instances. Past that a snapshot is no larger.
const FEWEST_REMOVALS_KEPT: usize = 64;

/// What it takes a walk over all instances to know.
struct Totals {
    suspects: usize,
    tags: Arc<[String]>,
}

#[derive(Default)]
pub(crate) struct Service {
    /// Boxed, since half of each tree node may be empty.
    pub(crate) slots: BTreeMap<InstanceId, Box<Slot>>,
    /// The instances on their way to eviction, and when this server first saw them so.
    pub(crate) lapsing: BTreeMap<InstanceId, Instant>,
    /// Each with the revision of its key.
    pub(crate) settings: BTreeMap<InstanceId, (Settings, Revision)>,
    pub(crate) hold: Option<Hold>,
    /// The last revision that changed what it shows.
    pub(crate) revision: Revision,
    /// Every removal after `horizon`, oldest first.
    removals: VecDeque<(Revision, InstanceId)>,
    horizon: Revision,
    pub(crate) replies: Replies,
    /// Kept until the next change, since every open dashboard asks each second.
    totals: OnceLock<Totals>,
}

impl Service {
    /// A service with no instances, of which nothing before `revision` is known.
    pub(crate) fn empty(revision: Revision) -> Self {
        Self { revision, horizon: revision, ..Self::default() }
    }

    pub(super) fn set_hold(&mut self, hold: Option<Hold>, revision: Revision) {
        (self.hold, self.revision) = (hold, revision);
        self.replies.clear();
    }

    /// Notes that what `id` shows has changed at `revision`, or that it is gone.
    pub(super) fn touch(&mut self, id: InstanceId, revision: Revision, now: Instant) {
        self.revision = revision;
        self.replies.clear();
        self.totals.take();
        let Some(slot) = self.slots.get_mut(&id) else {
            self.lapsing.remove(&id);
            self.removals.push_back((revision, id));
            while self.removals.len() > self.slots.len().max(FEWEST_REMOVALS_KEPT)
                && let Some((forgotten, _)) = self.removals.pop_front()
            {
                self.horizon = forgotten;
            }
            return;
        };
        slot.changed = revision;
        if slot.is_lapsing() {
            self.lapsing.entry(id).or_insert(now);
        } else {
            self.lapsing.remove(&id);
        }
    }

    pub(crate) fn settings_of(&self, id: &InstanceId) -> Settings {
        self.settings.get(id).map(|(settings, _)| *settings).unwrap_or_default()
    }

    pub(crate) fn list(&self, filter: &InstanceFilter) -> impl Iterator<Item = Listed> {
        // A hold is stored a third of a TTL after the silence, and the service must not look empty meanwhile.
        let is_held = self.hold.is_some() || too_many(self.lapsing.len(), self.slots.len());
        let all = self.slots.iter().map(move |(id, slot)| slot.listed(id, self.settings_of(id), is_held));
        all.filter(|listed| filter.matches(&listed.instance))
    }

    /// `revision`, if the changes since then are known.
    pub(crate) fn resumable(&self, revision: Revision) -> Option<Revision> {
        (revision >= self.horizon && revision != Revision::ZERO).then_some(revision)
    }

    /// The changes since a resumable revision, or else a snapshot. Its instances go to `add`, one at a time.
    pub(crate) fn update<E>(
        &self,
        since: Option<Revision>,
        filter: &InstanceFilter,
        mut add: impl FnMut(Instance) -> Result<(), E>,
    ) -> Result<Update, E> {
        let held = since.unwrap_or_default();
        let removals = self.removals.iter().rev().take_while(|(at, _)| since.is_some_and(|since| *at > since));
        let mut removed: BTreeSet<_> = removals.map(|(_, id)| id).collect();
        for (id, slot) in self.slots.iter().filter(|(_, slot)| slot.changed > held) {
            let instance = slot.instance(id, self.settings_of(id));
            if filter.matches(&instance) {
                removed.remove(id);
                add(instance)?;
            } else if slot.created <= held {
                removed.insert(id);
            }
        }
        let removed = removed.into_iter().cloned().collect();
        Ok(Update { revision: self.revision.max(held), snapshot: since.is_none(), instances: Vec::new(), removed })
    }

    /// How many suspects the eviction guard holds.
    pub(crate) fn held(&self) -> usize {
        self.hold.map_or(0, |_| self.lapsing.len())
    }

    fn totals(&self) -> &Totals {
        self.totals.get_or_init(|| {
            let tags: BTreeSet<_> = self.slots.values().flat_map(|slot| slot.record.tags()).collect();
            let suspects = self.slots.values().filter(|slot| slot.is_suspect()).count();
            Totals { suspects, tags: tags.into_iter().map(|tag| tag.to_string()).collect() }
        })
    }

    pub(crate) fn suspects(&self) -> usize {
        self.totals().suspects
    }

    pub(crate) fn isolated(&self) -> usize {
        self.settings.iter().filter(|(id, (settings, _))| settings.isolated && self.slots.contains_key(*id)).count()
    }

    pub(crate) fn summary(&self, name: &ServiceName) -> ServiceSummary {
        ServiceSummary {
            name: name.clone(),
            instances: self.slots.len(),
            suspect: self.suspects(),
            isolated: self.isolated(),
            held: self.held(),
            hold: self.hold,
            tags: self.totals().tags.clone(),
        }
    }
}
