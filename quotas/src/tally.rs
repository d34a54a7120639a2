//! Bytes by namespace.

use std::collections::HashMap;

use floodwall_model::Namespace;

/// What bytes are of.
#[derive(Clone, Copy, Debug)]
pub enum Category {
    /// Switches, rules, configs and plans, with their history.
    Documents,
    /// Instances and their settings.
    Instances,
    /// Saved counts of rate rules.
    Counters,
    /// Tickets and bars.
    Stock,
}

/// A feature's state in memory, which knows how many bytes it stands for.
pub trait Metered: Send + Sync {
    /// Shows the tally to `reader`.
    fn read(&self, reader: &mut dyn FnMut(&Tally));
}

/// Bytes by namespace, and in all.
#[derive(Debug, Default)]
pub struct Tally {
    by_namespace: HashMap<Namespace, u64>,
    total: u64,
}

impl Tally {
    /// Notes that something in `namespace` has gone from `before` bytes to `after`.
    pub fn change(&mut self, namespace: &Namespace, before: u64, after: u64) {
        self.total = self.total + after - before;
        match self.by_namespace.get_mut(namespace) {
            Some(bytes) if *bytes + after > before => *bytes = *bytes + after - before,
            Some(_) => _ = self.by_namespace.remove(namespace),
            None => self.by_namespace.extend((after > 0).then(|| (namespace.clone(), after))),
        }
    }

    /// The bytes of `namespace`.
    pub fn of(&self, namespace: &Namespace) -> u64 {
        self.by_namespace.get(namespace).copied().unwrap_or(0)
    }

    /// The bytes of all.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Namespace, u64)> {
        self.by_namespace.iter().map(|(namespace, bytes)| (namespace, *bytes))
    }
}
