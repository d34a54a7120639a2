//! Restarts and crashes of the embedded store. A crash is a copy of the files, taken while they are open.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use floodwall_store::{
    Accept, Durability, EmbeddedConfig, Entry, Error, FORMAT_VERSION, Key, Op, Outcome, Range, Store, Target, Txn,
};
use futures_util::StreamExt;
use serde_json::json;
use tempfile::{TempDir, tempdir};
use tokio::time::sleep;

use crate::{key, put, put_leased, read, write};

const FILES: [&str; 2] = ["store.redb", "store.journal"];

async fn after_a_crash(folder: &Path) -> (Store, TempDir) {
    let copy = tempdir().unwrap();
    for file in FILES {
        std::fs::copy(folder.join(file), copy.path().join(file)).unwrap();
    }
    let moved = EmbeddedConfig { accept: Accept::Move, ..EmbeddedConfig::new(copy.path()) };
    (Target::Embedded(moved).open().await.unwrap(), copy)
}

fn soon(name: &str) -> Txn {
    Txn { durability: Durability::Soon, ..Txn::new([], [put(name, "soon")]) }
}

#[tokio::test]
async fn a_clean_restart_keeps_the_id_the_keys_and_the_revision() {
    let folder = tempdir().unwrap();
    let store = Store::embedded(folder.path()).await.unwrap();
    let Outcome::Written(revision) = store.txn(soon("a")).await.unwrap() else { panic!() };
    store.close().await.unwrap();

    let reopened = Store::embedded(folder.path()).await.unwrap();
    assert_eq!((reopened.id(), read(&reopened, "a").await.as_deref()), (store.id(), Some("soon")));
    assert_eq!(reopened.get(&key("a")).await.unwrap().unwrap().modified, revision);
    assert!(write(&reopened, [put("b", "")]).await > revision);
    assert_ne!(Store::embedded(tempdir().unwrap().path()).await.unwrap().id(), store.id());
}

#[tokio::test(start_paused = true)]
async fn a_crash_loses_only_unflushed_writes_and_reuses_no_revision() {
    let folder = tempdir().unwrap();
    Store::embedded(folder.path()).await.unwrap().close().await.unwrap();
    let store = Store::embedded(folder.path()).await.unwrap();
    for name in ["first", "second"] {
        let Outcome::Written(seen) = store.txn(soon(name)).await.unwrap() else { panic!() };
        let (crashed, _copy) = after_a_crash(folder.path()).await;
        assert!(write(&crashed, [put("next", "")]).await > seen, "{name}");
    }

    write(&store, [put("durable", "yes")]).await;
    store.txn(soon("late")).await.unwrap();
    let (crashed, _copy) = after_a_crash(folder.path()).await;
    assert_eq!((read(&crashed, "durable").await.as_deref(), read(&crashed, "late").await), (Some("yes"), None));

    sleep(Duration::from_secs(1)).await;
    assert!(read(&after_a_crash(folder.path()).await.0, "late").await.is_some());
}

#[tokio::test]
async fn a_crash_after_any_write_keeps_every_key_with_its_revision_and_lease() {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let store = Store::embedded(folder.path()).await.unwrap();
    let lease = store.grant(Duration::from_secs(3600)).await.unwrap().id;
    let mut expected = BTreeMap::new();
    for _ in 0..40 {
        let name = random.u8(..6).to_string();
        // The long ones fill the journal, so that crashes fall before and after commits.
        let op = match random.u8(..4) {
            0 if expected.contains_key(&name) => Op::Delete(key(&name)),
            1 => put_leased(&name, lease),
            _ => put(&name, &name.repeat(random.usize(..600_000))),
        };
        let modified = write(&store, [op.clone()]).await;
        match op {
            Op::Put { key, value, lease } => expected.insert(name, Entry { key, value, modified, lease }),
            Op::Delete(_) => expected.remove(&name),
        };
        let (crashed, _copy) = after_a_crash(folder.path()).await;
        let all = Range::new(Key::new("test"), 10);
        assert!(crashed.range(&all).await.unwrap().entries.iter().eq(expected.values()), "at {modified}");
        crashed.revoke(lease).await.unwrap();
        let unleased = expected.values().filter(|entry| entry.lease.is_none());
        assert!(crashed.range(&all).await.unwrap().entries.iter().eq(unleased), "at {modified}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_gives_every_lease_a_fresh_ttl() {
    let folder = tempdir().unwrap();
    let store = Store::embedded(folder.path()).await.unwrap();
    let lease = store.grant(Duration::from_secs(10)).await.unwrap();
    write(&store, [put_leased("a", lease.id)]).await;
    sleep(Duration::from_secs(9)).await;
    store.close().await.unwrap();

    let store = Store::embedded(folder.path()).await.unwrap();
    sleep(Duration::from_secs(9)).await;
    assert!(read(&store, "a").await.is_some());
    sleep(Duration::from_secs(2)).await;
    assert_eq!(read(&store, "a").await, None);
}

#[tokio::test]
async fn a_watch_that_falls_far_behind_is_told_to_list_again() {
    let folder = tempdir().unwrap();
    let store = Store::embedded(folder.path()).await.unwrap();
    let mut changes = store.watch(store.snapshot().await.unwrap().revision()).await.unwrap();
    for _ in 0..4 {
        write(&store, [put("a", &"x".repeat(1 << 20))]).await;
    }
    assert_eq!(changes.next().await, Some(Err(Error::Compacted)));
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let folder = tempdir().unwrap();
    let store = Store::embedded(folder.path()).await.unwrap();
    let newer = json!({"id": store.id(), "format": FORMAT_VERSION + 1});
    write(&store, [Op::put_json(Key::new("store/identity"), &newer, None)]).await;
    store.close().await.unwrap();
    assert!(
        matches!(Store::embedded(folder.path()).await, Err(Error::CannotOpen(why)) if why.contains("newer release"))
    );
}

#[tokio::test]
async fn only_its_owner_can_read_the_files() {
    let folder = tempdir().unwrap();
    let _store = Store::embedded(folder.path()).await.unwrap();
    let mode = |file| folder.path().join(file).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(FILES.map(mode), [0o600; 2]);
}
