//! The store's contract, checked on both back ends, and what is particular to each.
#![expect(clippy::unwrap_used, reason = "a step that fails, fails its test")]

mod conformance;
mod embedded;
mod etcd;
mod mirror;
mod restore;

use std::ops::Deref;
use std::time::Duration;

use floodwall_harness::Backing;
use floodwall_model::Revision;
use floodwall_store::{Change, Changes, EtcdConfig, Key, LeaseId, Op, Outcome, Store, Txn};
use futures_util::StreamExt;
use tempfile::TempDir;

/// An open store, with what it needs to stay open.
struct Opened {
    store: Store,
    _backing: Backing,
    _folder: TempDir,
}

impl Deref for Opened {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

async fn open(backing: Backing) -> Opened {
    let folder = tempfile::tempdir().unwrap();
    let store = match &backing {
        Backing::Embedded => Store::embedded(folder.path()).await,
        Backing::Etcd(etcd) => Store::etcd(EtcdConfig::new(etcd.urls.clone())).await,
    };
    Opened { store: store.unwrap(), _backing: backing, _folder: folder }
}

fn key(name: &str) -> Key {
    Key::new("test").join(name)
}

fn put(name: &str, value: &str) -> Op {
    Op::Put { key: key(name), value: value.to_owned().into(), lease: None }
}

fn put_leased(name: &str, lease: LeaseId) -> Op {
    Op::Put { key: key(name), value: "leased".into(), lease: Some(lease) }
}

async fn write(store: &Store, ops: impl Into<Vec<Op>>) -> Revision {
    match store.txn(Txn::new([], ops)).await.unwrap() {
        Outcome::Written(revision) => revision,
        other => panic!("nothing was written: {other:?}"),
    }
}

async fn read(store: &Store, name: &str) -> Option<String> {
    store.get(&key(name)).await.unwrap().map(|entry| String::from_utf8(entry.value.into()).unwrap())
}

/// At least the next `count` changes.
async fn next_changes(changes: &mut Changes, count: usize) -> Vec<Change> {
    let mut seen = Vec::new();
    while seen.len() < count {
        seen.extend(tokio::time::timeout(Duration::from_secs(30), changes.next()).await.unwrap().unwrap().unwrap());
    }
    seen
}
