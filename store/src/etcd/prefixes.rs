//! What else lies in etcd: other stores, and other programs' keys.

use etcd_client::GetOptions;

use super::Etcd;
use crate::Error;
use crate::identity::Identity;

/// With more stores than this, one etcd is taken to hold other programs' keys.
const MOST_STORES: usize = 100;

impl Etcd {
    /// The shortest prefix of `path`, with its closing `/`, that holds a store.
    pub(super) async fn store_above(&self, path: &str) -> Result<Option<String>, Error> {
        for prefix in path.match_indices('/').map(|(at, _)| &path[..=at]).filter(|prefix| *prefix != "/") {
            let found = self.read(format!("{prefix}{}", Identity::key()), GetOptions::new()).await?;
            if found.kvs().iter().any(|stored| Identity::is_in(stored.value())) {
                return Ok(Some(prefix.into()));
            }
        }
        Ok(None)
    }

    /// Whether every key belongs to a store. It is an error if this user may not see them all.
    pub(super) async fn holds_only_stores(&self) -> Result<bool, Error> {
        let mut from = "\0".to_owned();
        for _ in 0..=MOST_STORES {
            let found = self.read(from, GetOptions::new().with_from_key().with_keys_only().with_limit(1)).await?;
            let Some(next) = found.kvs().first() else { return Ok(true) };
            let Some(prefix) = self.store_above(&String::from_utf8_lossy(next.key())).await? else { break };
            // `0` is the character after `/`.
            from = format!("{}0", &prefix[..prefix.len() - 1]);
        }
        Ok(false)
    }
}
