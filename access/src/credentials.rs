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

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TokenRecord {
    pub(crate) name: Name,
    pub(crate) hash: Hash,
    pub(crate) role: Role,
    pub(crate) namespace: Option<Namespace>,
    pub(crate) created: DateTime<Utc>,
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
    pub(crate) grants: HashMap<Hash, Arc<Grant>>,
    pub(crate) sign_ins: HashMap<Key, (Pass, Arc<Grant>)>,
}

#[derive(Default)]
pub(crate) struct Credentials {
    pub(crate) known: RwLock<Known>,
    pub(crate) changed: Notify,
}

impl Known {
    fn put(&mut self, entry: &Entry) {
        if let Err(cause) = self.try_put(entry) {
            tracing::error!(%cause, "ignoring a credential");
        }
    }

    fn try_put(&mut self, entry: &Entry) -> Result<(), Error> {
        if entry.key.below::<1>(TOKENS).is_some() {
            if self.tokens.get(&entry.key).is_some_and(|(_, written)| *written == entry.modified) {
                return Ok(());
            }
            self.delete(&entry.key);
            let record: TokenRecord = entry.json()?;
            let TokenRecord { name, hash, role, namespace, .. } = record.clone();
            self.grants.insert(hash, Arc::new(Grant { name, role, namespace, revoked: CancellationToken::new() }));
            self.tokens.insert(entry.key.clone(), (record, entry.modified));
        } else if entry.key.below::<1>(SIGN_INS).is_some() && !self.sign_ins.contains_key(&entry.key) {
            let pass: Pass = entry.json()?;
            if let Some(Grant { name, role, namespace, revoked }) = self.grants.get(&pass.token).map(Arc::as_ref) {
                let revoked = revoked.child_token();
                let grant = Grant { name: name.clone(), role: *role, namespace: namespace.clone(), revoked };
                self.sign_ins.insert(entry.key.clone(), (pass, Arc::new(grant)));
            }
        }
        Ok(())
    }

    fn delete(&mut self, key: &Key) {
        let token = self.tokens.remove(key).and_then(|(record, _)| self.grants.remove(&record.hash));
        if let Some(grant) = token.or_else(|| self.sign_ins.remove(key).map(|(_, grant)| grant)) {
            grant.revoked.cancel();
        }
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
        // Grants that still stand are kept, so that the streams opened under them carry on.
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
