//! The memory that a server's keys may take, over all rules. `max_keys` bounds only one rule's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use floodwall_model::share_of;

/// A server holds a key in its count, its share and its saved log, and copies it to save it.
const COPIES: usize = 4;
const BYTES_PER_COPY: usize = 128;

/// Memory that [`KeyAccount`]s share. Threads that race may each pass a share by one key.
pub struct KeyBudget {
    size: usize,
    used: AtomicUsize,
    was_short: AtomicBool,
}

/// One namespace's part of a [`KeyBudget`]: four fifths of what the others leave.
pub struct KeyAccount {
    budget: Arc<KeyBudget>,
    held: AtomicUsize,
}

/// What one rule's keys hold of an account, until it is dropped.
pub(crate) struct KeyCharge {
    pub account: Arc<KeyAccount>,
    held: AtomicUsize,
}

impl KeyBudget {
    /// A budget of `size` bytes.
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { size, used: 0.into(), was_short: false.into() })
    }

    /// A new account that holds nothing.
    pub fn account(self: &Arc<Self>) -> Arc<KeyAccount> {
        Arc::new(KeyAccount { budget: self.clone(), held: 0.into() })
    }

    /// The bytes that all accounts hold.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a key has found no room since the last call.
    pub fn take_shortage(&self) -> bool {
        self.was_short.swap(false, Relaxed)
    }
}

fn bytes_of(key: &str) -> usize {
    COPIES * (BYTES_PER_COPY + key.len())
}

impl KeyCharge {
    pub fn new(account: Arc<KeyAccount>) -> Self {
        Self { account, held: 0.into() }
    }

    pub fn has_room_for(&self, key: &str) -> bool {
        let (budget, held) = (&self.account.budget, self.account.held.load(Relaxed));
        let has_room = held + bytes_of(key) <= share_of(budget.size, held, budget.used());
        if !has_room {
            budget.was_short.store(true, Relaxed);
        }
        has_room
    }

    pub fn add(&self, key: &str) {
        self.sums().into_iter().for_each(|sum| _ = sum.fetch_add(bytes_of(key), Relaxed));
    }

    pub fn remove(&self, key: &str) {
        self.give_back(bytes_of(key));
    }

    fn give_back(&self, bytes: usize) {
        self.sums().into_iter().for_each(|sum| _ = sum.fetch_sub(bytes, Relaxed));
    }

    fn sums(&self) -> [&AtomicUsize; 3] {
        [&self.held, &self.account.held, &self.account.budget.used]
    }
}

impl Drop for KeyCharge {
    fn drop(&mut self) {
        self.give_back(self.held.load(Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::rate::{Demand, Limiter};
    use crate::rule::Kind;
    use crate::{Clock, Rule};

    #[test]
    fn keys_past_the_budget_share_a_count_and_none_that_is_limited_is_freed() {
        let rule: Rule = r#"{"kind": "rate", "resource": "a", "limit": 1, "per_key": true}"#.parse().unwrap();
        let Kind::Rate(rate) = rule.kind() else { unreachable!() };
        let (clock, budget) = (Clock::manual(), KeyBudget::new(100 * bytes_of("000")));
        let limiter = |account: &Arc<KeyAccount>| Limiter::new(rate, clock.clone()).charged_to(Some(account));
        let passed = |limiter: &Limiter| {
            (0..200)
                .filter(|key| limiter.take(Demand { key: Some(&format!("{key:03}")), ..Demand::of(1) }).is_ok())
                .count()
        };
        let (greedy, other) = (budget.account(), budget.account());
        let (first, second, others) = (limiter(&greedy), limiter(&greedy), limiter(&other));
        // One more passes on the shared count.
        assert_eq!([&first, &second, &others].map(passed), [81, 1, 17]);
        assert!(budget.take_shortage() && !budget.take_shortage());

        let (edited, restored) = (first.changed_to(rate), limiter(&greedy));
        first.usage().iter().for_each(|usage| restored.restore(usage));
        assert_eq!([&edited, &restored].map(|limiter| limiter.usage().len()), [81; 2]);

        drop((edited, restored, others));
        clock.advance(Duration::from_secs(2));
        first.drop_idle_keys();
        assert_eq!((budget.used(), passed(&second)), (0, 81));
    }
}
