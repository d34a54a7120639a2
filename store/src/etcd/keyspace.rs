//! Translates between the contract's types and etcd's, adding and removing the key prefix.

use std::sync::Arc;

use etcd_client::proto::PbKeyValue;
use etcd_client::{Compare, CompareOp, PutOptions, ResponseHeader, TxnOp, TxnOpResponse, TxnResponse};
use floodwall_model::Revision;

use crate::{Entry, Error, Guard, Key, LeaseId, Op, Outcome, Txn};

#[derive(Clone)]
pub(super) struct Keyspace {
    /// With its closing `/`.
    prefix: Arc<str>,
    /// What is added to etcd's revisions, so that ours keep rising through a restore.
    floor: Revision,
}

pub(super) fn revision_of(header: Option<&ResponseHeader>) -> Revision {
    Revision(header.map_or(0, ResponseHeader::revision).cast_unsigned())
}

impl Keyspace {
    pub(super) fn new(prefix: &str) -> Result<Self, Error> {
        match prefix.trim_end_matches('/') {
            "" => Err(Error::CannotOpen("the etcd prefix is empty, and would cover other programs' keys".into())),
            prefix => Ok(Self { prefix: format!("{prefix}/").into(), floor: Revision::ZERO }),
        }
    }

    pub(super) fn raised_by(&self, floor: Revision) -> Self {
        Self { floor, ..self.clone() }
    }

    pub(super) fn public(&self, own: i64) -> Revision {
        Revision(self.floor.0 + own.cast_unsigned())
    }

    /// etcd's own revision for a public one, unless that is from before a restore.
    pub(super) fn own(&self, public: Revision) -> Option<i64> {
        match public {
            Revision::ZERO => Some(0),
            _ => public.0.checked_sub(self.floor.0).filter(|own| *own > 0)?.try_into().ok(),
        }
    }

    pub(super) fn path(&self, key: &str) -> String {
        [&*self.prefix, key].concat()
    }

    pub(super) fn key(&self, path: &[u8]) -> Key {
        Key::from_stored(String::from_utf8_lossy(&path[self.prefix.len()..]).into_owned())
    }

    pub(super) fn entry(&self, stored: PbKeyValue) -> Entry {
        Entry {
            key: self.key(&stored.key),
            value: stored.value.into(),
            modified: self.public(stored.mod_revision),
            lease: LeaseId::unless_zero(stored.lease),
        }
    }

    /// With `epoch`, that key must have been written at or after that revision, and is read last otherwise.
    pub(super) fn request(&self, txn: &Txn, epoch: Option<(&Key, Revision)>) -> etcd_client::Txn {
        let path = |key: &Key| self.path(key.as_str());
        let guards = txn.guards.iter().map(|guard| match guard {
            Guard::Present(key) => Compare::mod_revision(path(key), CompareOp::Greater, 0),
            Guard::Modified(key, at) => Compare::mod_revision(path(key), CompareOp::Equal, self.own(*at).unwrap_or(-1)),
        });
        let writes = txn.ops.iter().map(|op| match op {
            Op::Put { key, value, lease } => {
                TxnOp::put(path(key), &value[..], lease.map(|lease| PutOptions::new().with_lease(lease.0)))
            }
            Op::Delete(key) => TxnOp::delete(path(key), None),
        });
        let unbroken = epoch
            .map(|(key, seen)| Compare::mod_revision(path(key), CompareOp::Greater, self.own(seen).unwrap_or(1) - 1));
        let witness = epoch.filter(|_| txn.is_witnessed()).map(|(key, _)| TxnOp::put(path(key), "0", None));
        let reads = txn.otherwise.iter().chain(epoch.map(|(key, _)| key)).map(|key| TxnOp::get(path(key), None));
        etcd_client::Txn::new()
            .when(guards.chain(unbroken).collect::<Vec<_>>())
            .and_then(writes.chain(witness).collect::<Vec<_>>())
            .or_else(reads.collect::<Vec<_>>())
    }

    /// What each read of a transaction has found.
    pub(super) fn entries(&self, reply: &TxnResponse) -> Vec<Option<Entry>> {
        let found = reply.op_responses().into_iter().map(|result| match result {
            TxnOpResponse::Get(mut found) => found.take_kvs().pop().map(|stored| self.entry(stored.0)),
            _ => None,
        });
        found.collect()
    }

    pub(super) fn outcome(&self, reply: &TxnResponse) -> Outcome {
        let deleted_nothing = |result: &_| matches!(result, TxnOpResponse::Delete(delete) if delete.deleted() == 0);
        if !reply.succeeded() {
            Outcome::Refused(self.entries(reply))
        } else if reply.op_responses().iter().all(deleted_nothing) {
            Outcome::Unchanged
        } else {
            Outcome::Written(self.public(revision_of(reply.header()).0.cast_signed()))
        }
    }
}
