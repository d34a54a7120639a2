//! Tokens and sign-ins as they are stored, and the view that keeps them in memory.
//!
//! Only hashes are stored. Looking a secret up by its hash also leaves nothing to learn from timing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use floodwall_model::{Name, Namespace, Revision};
use floodwall_store::{Entry, Error, Event, Key, Snapshot, View};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::Memory;
use crate::Role;
use crate::caller::Grant;

pub(crate) const TOKENS: &str = "access/tokens";
pub(crate) const SIGN_INS: &str = "access/sign-ins";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Hash(#[serde(with = "hex")] [u8; 32]);

impl Hash {
    pub(crate) fn of(secret: &str) -> Self {
        Self(Sha256::digest(secret).into())
    }

    pub(crate) fn key_under(self, parent: &'static str) -> Key {
        Key::new(parent).join(&hex::encode(self.0))
    }
}

/// One secret of a token.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Hashed {
    pub(crate) hash: Hash,
    pub(crate) expires: Option<DateTime<Utc>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TokenRecord {
    pub(crate) name: Name,
    pub(crate) role: Role,
    pub(crate) namespace: Option<Namespace>,
    pub(crate) created: DateTime<Utc>,
    pub(crate) current: Hashed,
    /// The secret from before a rotation, during its grace.
    pub(crate) previous: Option<Hashed>,
}

impl TokenRecord {
    pub(crate) fn is_lasting_admin(&self) -> bool {
        self.role == Role::Admin && self.namespace.is_none() && self.current.expires.is_none()
    }

    fn secrets(&self) -> impl Iterator<Item = Hashed> + use<> {
        [self.current].into_iter().chain(self.previous)
    }
}

/// What one secret grants.
pub(crate) struct Held {
    pub(crate) grant: Arc<Grant>,
    expires: Option<DateTime<Utc>>,
}

impl Held {
    /// The clock is read only for a secret that can expire.
    pub(crate) fn has_expired(&self, now: impl FnOnce() -> DateTime<Utc>) -> bool {
        self.expires.is_some_and(|end| end <= now())
    }
}

/// A stand-in for a token, for a limited time: a dashboard sign-in, or a link that gives one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pass {
    pub(crate) token: Hash,
    /// Its lease would do, but a restart of the store renews that.
    pub(crate) expires: DateTime<Utc>,
}

#[derive(Default)]
pub(crate) struct Known {
    pub(crate) tokens: BTreeMap<Key, (TokenRecord, Revision)>,
    pub(crate) grants: HashMap<Hash, Held>,
    pub(crate) sign_ins: HashMap<Key, (Pass, Arc<Grant>)>,
    pub(crate) memory: Memory,
}

#[derive(Default)]
pub(crate) struct Credentials {
    pub(crate) known: RwLock<Known>,
    pub(crate) changed: Notify,
}

impl Credentials {
    /// Ends what is open under expired secrets. One that is good again, because the clock was wrong or the store
    /// has gone back, gets a new grant: under the old one, each new stream would end at once.
    pub(crate) fn follow_expiry(&self, now: DateTime<Utc>) {
        let is_due = |held: &Held| held.has_expired(|| now) != held.grant.revoked.is_cancelled();
        if !self.known.read().grants.values().any(is_due) {
            return;
        }
        for held in self.known.write().grants.values_mut().filter(|held| is_due(held)) {
            if held.has_expired(|| now) {
                held.grant.revoked.cancel();
            } else {
                held.grant = Arc::new(Grant { revoked: CancellationToken::new(), ..Grant::clone(&held.grant) });
            }
        }
    }
}

impl Known {
    fn put(&mut self, entry: &Entry) {
        if let Err(cause) = self.try_put(entry) {
            tracing::error!(%cause, "ignoring a credential");
        }
    }

    fn try_put(&mut self, entry: &Entry) -> Result<(), Error> {
        if entry.key.below::<1>(TOKENS).is_some() {
            self.set_token(&entry.key, Some((entry.json()?, entry.modified)));
        } else if entry.key.below::<1>(SIGN_INS).is_some() && !self.sign_ins.contains_key(&entry.key) {
            let pass: Pass = entry.json()?;
            if let Some(Held { grant, .. }) = self.grants.get(&pass.token) {
                let grant = Grant { revoked: grant.revoked.child_token(), ..Grant::clone(grant) };
                self.sign_ins.insert(entry.key.clone(), (pass, Arc::new(grant)));
            }
        }
        Ok(())
    }

    /// A secret that stays keeps its grant, so that the streams opened under it carry on.
    fn set_token(&mut self, key: &Key, token: Option<(TokenRecord, Revision)>) {
        let stays = |hash| token.iter().flat_map(|(record, _)| record.secrets()).any(|secret| secret.hash == hash);
        for old in
            self.tokens.remove(key).iter().flat_map(|(record, _)| record.secrets()).filter(|old| !stays(old.hash))
        {
            self.grants.remove(&old.hash).inspect(|held| held.grant.revoked.cancel());
        }
        let Some((record, written)) = token else { return };
        for Hashed { hash, expires } in record.secrets() {
            let (name, role, namespace) = (record.name.clone(), record.role, record.namespace.clone());
            let memory = self.memory.account(Some(name.clone()));
            let grant = Arc::new(Grant { name, role, namespace, revoked: CancellationToken::new(), memory });
            self.grants.entry(hash).or_insert(Held { grant, expires }).expires = expires;
        }
        self.tokens.insert(key.clone(), (record, written));
    }

    fn delete(&mut self, key: &Key) {
        self.set_token(key, None);
        self.sign_ins.remove(key).inspect(|(_, grant)| grant.revoked.cancel());
    }
}

#[async_trait]
impl View for Credentials {
    fn root(&self) -> &'static str {
        "access"
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut stored = BTreeMap::new();
        snapshot.each(Key::new("access"), |entry| drop(stored.insert(entry.key.clone(), entry))).await?;
        let mut known = self.known.write();
        let gone = known.tokens.keys().chain(known.sign_ins.keys()).filter(|key| !stored.contains_key(key));
        for key in gone.cloned().collect::<Vec<_>>() {
            known.delete(&key);
        }
        // In reverse, tokens come before the sign-ins that rest on them.
        stored.values().rev().for_each(|entry| known.put(entry));
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        let mut known = self.known.write();
        for event in events {
            match event {
                Event::Put(entry) => known.put(entry),
                Event::Delete(key) => known.delete(key),
            }
        }
        self.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    #[test]
    fn a_token_that_a_wrong_clock_has_expired_holds_streams_again_once_the_clock_is_right() {
        let (credentials, now, hash) = (Credentials::default(), Utc::now(), Hash::of("secret"));
        let (name, current) = (Name::new("shop").unwrap(), Hashed { hash, expires: Some(now + TimeDelta::days(1)) });
        let record = TokenRecord { name, role: Role::Service, namespace: None, created: now, current, previous: None };
        credentials.known.write().set_token(&Key::new(TOKENS).join("shop"), Some((record, Revision(1))));
        let ends_streams_at = |time| {
            credentials.follow_expiry(time);
            credentials.known.read().grants[&hash].grant.revoked.is_cancelled()
        };
        assert_eq!([now, now + TimeDelta::days(2), now].map(ends_streams_at), [false, true, false]);
    }
}
