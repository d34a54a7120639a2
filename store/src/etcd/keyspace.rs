//! Translates between the contract's types and etcd's, adding and removing the key prefix.

use std::sync::Arc;

use etcd_client::proto::PbKeyValue;
use etcd_client::{Compare, CompareOp, PutOptions, ResponseHeader, TxnOp, TxnOpResponse, TxnResponse};
use floodwall_model::Revision;

use crate::{Entry, Error, Guard, Key, LeaseId, Op, Outcome, Txn};

/// The prefix, with its closing `/`.
#[derive(Clone)]
pub(super) struct Keyspace(Arc<str>);

pub(super) fn revision_of(header: Option<&ResponseHeader>) -> Revision {
    Revision(header.map_or(0, ResponseHeader::revision).cast_unsigned())
}

impl Keyspace {
    pub(super) fn new(prefix: &str) -> Result<Self, Error> {
        match prefix.trim_end_matches('/') {
            "" => Err(Error::CannotOpen("the etcd prefix is empty, and would cover other programs' keys".into())),
            prefix => Ok(Self(format!("{prefix}/").into())),
        }
    }

    pub(super) fn path(&self, key: &str) -> String {
        [&*self.0, key].concat()
    }

    pub(super) fn key(&self, path: &[u8]) -> Key {
        Key::from_stored(String::from_utf8_lossy(&path[self.0.len()..]).into_owned())
    }

    pub(super) fn entry(&self, stored: PbKeyValue) -> Entry {
        Entry {
            key: self.key(&stored.key),
            value: stored.value.into(),
            modified: Revision(stored.mod_revision.cast_unsigned()),
            lease: LeaseId::unless_zero(stored.lease),
        }
    }

    pub(super) fn request(&self, txn: &Txn) -> etcd_client::Txn {
        let path = |key: &Key| self.path(key.as_str());
        let guards = txn.guards.iter().map(|guard| match guard {
            Guard::Present(key) => Compare::mod_revision(path(key), CompareOp::Greater, 0),
            Guard::Modified(key, at) => Compare::mod_revision(path(key), CompareOp::Equal, at.0.cast_signed()),
        });
        let writes = txn.ops.iter().map(|op| match op {
            Op::Put { key, value, lease } => {
                TxnOp::put(path(key), &value[..], lease.map(|lease| PutOptions::new().with_lease(lease.0)))
            }
            Op::Delete(key) => TxnOp::delete(path(key), None),
        });
        let reads = txn.otherwise.iter().map(|key| TxnOp::get(path(key), None));
        etcd_client::Txn::new()
            .when(guards.collect::<Vec<_>>())
            .and_then(writes.collect::<Vec<_>>())
            .or_else(reads.collect::<Vec<_>>())
    }

    pub(super) fn outcome(&self, reply: &TxnResponse) -> Outcome {
        let mut results = reply.op_responses().into_iter();
        if !reply.succeeded() {
            let found = results.map(|result| match result {
                TxnOpResponse::Get(mut found) => found.take_kvs().pop().map(|stored| self.entry(stored.0)),
                _ => None,
            });
            Outcome::Refused(found.collect())
        } else if results.all(|result| matches!(result, TxnOpResponse::Delete(delete) if delete.deleted() == 0)) {
            Outcome::Unchanged
        } else {
            Outcome::Written(revision_of(reply.header()))
        }
    }
}
