//! Costly answers that all open pages share, so that twenty of them cost little more than one.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OnceCell};

/// Statistics move on once a second.
const SHARED_FOR: Duration = Duration::from_secs(1);

/// It checks no permission: its callers do, before they ask.
pub(crate) struct Shared<K, V>(Mutex<Round<K, V>>);

struct Round<K, V> {
    ends: Instant,
    answers: HashMap<K, Arc<OnceCell<V>>>,
}

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Round { ends: Instant::now(), answers: HashMap::new() }))
    }
}

impl<K: Eq + Hash, V: Clone> Shared<K, V> {
    /// The answer for `key` that someone got, or is getting, within the last second; or else that of `ask`.
    pub async fn get<E>(&self, key: K, now: Instant, ask: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        let answer = {
            let mut round = self.0.lock().await;
            if now >= round.ends {
                *round = Round { ends: now + SHARED_FOR, answers: HashMap::new() };
            }
            round.answers.entry(key).or_default().clone()
        };
        answer.get_or_try_init(|| ask).await.cloned()
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_answer_is_shared_for_a_second_under_its_own_key_and_a_failure_is_not() {
        let (shared, start) = (Shared::default(), Instant::now());
        let get = |key, ms, fresh| shared.get(key, start + Duration::from_millis(ms), ready(fresh)).now_or_never();
        assert_eq!(get("a", 0, Err("down")), Some(Err("down")));
        assert_eq!(get("a", 1, Ok(1)), Some(Ok(1)));
        assert_eq!(get("a", 999, Ok(2)), Some(Ok(1)));
        assert_eq!(get("b", 999, Ok(3)), Some(Ok(3)));
        assert_eq!(get("a", 1000, Ok(4)), Some(Ok(4)));
    }
}
