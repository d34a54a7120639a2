//! Finds the instances that are looked for by something other than their path.

use std::collections::{HashMap, HashSet};

use compact_str::CompactString;
use floodwall_model::Namespace;
use floodwall_quotas::Tally;
use smallvec::SmallVec;

use crate::InstancePath;
use crate::stored::Record;

/// What names a durable registration within its namespace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Alias {
    Id,
    CheckId,
}

#[derive(Default)]
pub(crate) struct Indexes {
    pub(crate) instances: usize,
    pub(crate) tally: Tally,
    pub(crate) probed: HashSet<InstancePath>,
    /// How many of those each namespace has.
    pub(crate) probed_in: Tally,
    /// Rises whenever a probed instance's record is written or removed.
    pub(crate) probed_edits: u64,
    aliases: HashMap<(Namespace, Alias, CompactString), SmallVec<[InstancePath; 1]>>,
}

fn aliases<'a>(path: &'a InstancePath, record: &'a Record) -> impl Iterator<Item = (Namespace, Alias, CompactString)> {
    let names = record.durable.iter().flat_map(|durable| {
        let check = durable.check_id.as_deref().map(|id| (Alias::CheckId, id));
        check.into_iter().chain([(Alias::Id, path.id.as_str())])
    });
    names.map(|(alias, name)| (path.service.namespace.clone(), alias, name.into()))
}

impl Indexes {
    pub(super) fn add(&mut self, path: &InstancePath, record: &Record) {
        self.instances += 1;
        self.tally.change(&path.service.namespace, 0, record.bytes(path));
        if record.probe.is_some() {
            self.probed.insert(path.clone());
            self.probed_in.change(&path.service.namespace, 0, 1);
            self.probed_edits += 1;
        }
        aliases(path, record).for_each(|alias| self.aliases.entry(alias).or_default().push(path.clone()));
    }

    pub(super) fn remove(&mut self, path: &InstancePath, record: &Record) {
        self.instances -= 1;
        self.tally.change(&path.service.namespace, record.bytes(path), 0);
        if record.probe.is_some() {
            self.probed.remove(path);
            self.probed_in.change(&path.service.namespace, 1, 0);
            self.probed_edits += 1;
        }
        for alias in aliases(path, record) {
            if let Some(paths) = self.aliases.get_mut(&alias) {
                paths.retain(|other| other != path);
                if paths.is_empty() {
                    self.aliases.remove(&alias);
                }
            }
        }
    }

    pub(crate) fn named(&self, namespace: &Namespace, alias: Alias, name: &str) -> &[InstancePath] {
        self.aliases.get(&(namespace.clone(), alias, name.into())).map_or(&[], |paths| paths)
    }
}
