//! Which connection is closed when the server has all that it may have.
//!
//! A connection is *protected* once it has shown a valid token. A new one always gets in, in place of the oldest that
//! is not. Part of the places can never be protected, so that a health check, or the first call with a token, finds
//! one. When the rest are taken, a token gets a place from the token that holds the most.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use floodwall_model::Name;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::backlog::Backlog;

/// One place in this many is never protected.
const UNPROTECTED_ONE_IN: usize = 16;

/// By age.
type Group = BTreeMap<u64, Arc<Backlog>>;

#[derive(Default)]
struct Table {
    opened: u64,
    unprotected: Group,
    by_token: HashMap<Name, Group>,
    /// The token of each protected connection.
    tokens: HashMap<u64, Name>,
}

impl Table {
    fn remove(&mut self, number: u64) -> Option<Arc<Backlog>> {
        let Some(token) = self.tokens.remove(&number) else { return self.unprotected.remove(&number) };
        let group = self.by_token.get_mut(&token)?;
        let removed = group.remove(&number);
        if group.is_empty() {
            self.by_token.remove(&token);
        }
        removed
    }

    /// The newest connection of the token that has the most, if that would still have as many as `token`.
    fn surplus_over(&self, token: &Name) -> Option<u64> {
        let own = self.by_token.get(token).map_or(0, Group::len);
        let largest = self.by_token.values().max_by_key(|group| group.len()).filter(|group| group.len() > own + 1)?;
        largest.keys().next_back().copied()
    }
}

pub(super) struct Connections {
    most: usize,
    table: Mutex<Table>,
    closed: Counter,
}

/// One open connection. It gives up its place when it is dropped.
pub(super) struct Connection {
    pub(super) from: IpAddr,
    pub(super) backlog: Arc<Backlog>,
    number: u64,
    has_shown_token: AtomicBool,
    all: Arc<Connections>,
}

impl Connections {
    pub(super) fn new(most: usize, closed: Counter) -> Arc<Self> {
        Arc::new(Self { most, table: Mutex::default(), closed })
    }

    pub(super) fn open(self: &Arc<Self>, from: IpAddr) -> Connection {
        let mut table = self.table.lock();
        if table.unprotected.len() + table.tokens.len() >= self.most
            && let Some((_, oldest)) = table.unprotected.pop_first()
        {
            oldest.close();
            self.closed.inc();
        }
        table.opened += 1;
        let (number, backlog) = (table.opened, Arc::<Backlog>::default());
        table.unprotected.insert(number, backlog.clone());
        Connection { from, backlog, number, has_shown_token: false.into(), all: self.clone() }
    }
}

impl Connection {
    /// Protects it, if `token` is the first that it shows and can have another place.
    pub(super) fn shows(&self, token: &Name) {
        if self.has_shown_token.load(Ordering::Relaxed) || self.has_shown_token.swap(true, Ordering::Relaxed) {
            return;
        }
        let (most, mut table) = (self.all.most, self.all.table.lock());
        if table.tokens.len() >= most - most.div_ceil(UNPROTECTED_ONE_IN) {
            let Some(number) = table.surplus_over(token) else { return };
            let displaced = table.remove(number).expect("it was just found");
            table.unprotected.insert(number, displaced);
        }
        if let Some(backlog) = table.unprotected.remove(&self.number) {
            table.by_token.entry(token.clone()).or_default().insert(self.number, backlog);
            table.tokens.insert(self.number, token.clone());
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.table.lock().remove(self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn strangers_give_way_first_and_then_the_token_with_the_most() {
        let all = Connections::new(32, Counter::default());
        let open = |count, token: Option<&str>| -> Vec<_> {
            let opened = (0..count).map(|_| all.open([127, 0, 0, 1].into()));
            opened.inspect(|one| token.iter().for_each(|token| one.shows(&Name::new(token).unwrap()))).collect()
        };
        let still_open = |group: &mut Vec<Connection>| {
            group.retain(|one| one.backlog.until_closed().now_or_never().is_none());
            group.len()
        };
        let (mut modest, mut strangers) = (open(5, Some("modest")), open(100, None));
        assert_eq!([&mut modest, &mut strangers].map(still_open), [5, 27]);
        let mut greedy = open(100, Some("greedy"));
        assert_eq!([&mut modest, &mut strangers, &mut greedy].map(still_open), [5, 0, 27]);
        let (mut late, mut strangers) = (open(8, Some("late")), open(100, None));
        assert_eq!([&mut modest, &mut late, &mut greedy, &mut strangers].map(still_open), [5, 8, 17, 2]);
        drop((modest, late, greedy, strangers));
        let table = all.table.lock();
        assert!(table.unprotected.is_empty() && table.by_token.is_empty() && table.tokens.is_empty());
    }
}
