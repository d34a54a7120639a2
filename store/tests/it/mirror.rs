//! The mirror, through outages of its store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use floodwall_harness::{Backing, Etcd, Proxy, eventually, on_both_stores, stays, within};
use floodwall_model::Revision;
use floodwall_store::{Error, EtcdConfig, Event, Feed, Health, Key, Mirror, Op, Snapshot, Store, Txn, View};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{key, open, put, write};

#[derive(Default)]
struct Values(Mutex<BTreeMap<Key, Bytes>>);

#[async_trait]
impl View for Values {
    fn root(&self) -> &'static str {
        "test"
    }

    async fn load(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let mut values = BTreeMap::new();
        snapshot.each(Key::new("test"), |entry| drop(values.insert(entry.key, entry.value))).await?;
        *self.0.lock() = values;
        Ok(())
    }

    fn apply(&self, _: Revision, events: &[Event]) {
        let mut values = self.0.lock();
        for event in events {
            match event {
                Event::Put(entry) => values.insert(entry.key.clone(), entry.value.clone()),
                Event::Delete(key) => values.remove(key),
            };
        }
    }
}

async fn mirror_of(store: &Store) -> (Mirror, Arc<Values>, DropGuard) {
    let (mirror, values, stop) =
        (Mirror::new(store.clone(), &mut Default::default()), Arc::<Values>::default(), CancellationToken::new());
    tokio::spawn(Feed::load(mirror.clone(), vec![values.clone()]).await.unwrap().run(stop.clone()));
    (mirror, values, stop.drop_guard())
}

async fn connect(url: &str) -> Store {
    Store::etcd(EtcdConfig::new(vec![url.to_owned()])).await.unwrap()
}

on_both_stores!(a_write_returns_once_the_view_shows_it);

async fn a_write_returns_once_the_view_shows_it(backing: Backing) {
    let store = open(backing).await;
    write(&store, [put("before", "start")]).await;
    let (mirror, values, _running) = mirror_of(&store).await;
    for n in 0..50 {
        let elsewhere = Op::put_json(Key::new("other/a"), &n, None);
        mirror.commit(Txn::new([], [put("a", &n.to_string()), elsewhere])).await.unwrap();
        assert_eq!(*values.0.lock(), [(key("a"), n.to_string().into()), (key("before"), "start".into())].into());
    }
    assert!(matches!(mirror.reach(Revision(1 << 40)).await, Err(Error::Unavailable(_))));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_cut_off_through_a_compaction_is_right_soon_after_its_return() {
    let etcd = Etcd::start(1, &[]).await;
    let (proxy, direct) = (Proxy::to(&etcd.urls[0]).await, connect(&etcd.urls[0]).await);
    write(&direct, [put("deleted", "")]).await;
    let (mirror, values, _running) = mirror_of(&connect(&proxy.url).await).await;

    proxy.cut();
    eventually("it is stale", async || mirror.health() == Health::Stale).await;
    write(&direct, [Op::Delete(key("deleted"))]).await;
    futures_util::future::join_all((0..1000).map(|n| write(&direct, [put(&n.to_string(), "")]))).await;
    etcd.compact().await;
    assert_eq!(values.0.lock().len(), 1);

    proxy.restore();
    within(Duration::from_secs(5), "it is fresh", async || mirror.health() != Health::Stale).await;
    let values = values.0.lock();
    assert_eq!((values.len(), values.contains_key(&key("deleted"))), (1000, false));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn traffic_dropped_in_silence_is_noticed() {
    let etcd = Etcd::start(1, &[]).await;
    let proxy = Proxy::to(&etcd.urls[0]).await;
    let (mirror, values, _running) = mirror_of(&connect(&proxy.url).await).await;
    proxy.drop_silently();
    write(&connect(&etcd.urls[0]).await, [put("missed", "")]).await;
    within(Duration::from_secs(15), "it is stale", async || mirror.health() == Health::Stale).await;
    proxy.restore();
    eventually("it is fresh", async || mirror.health() != Health::Stale).await;
    assert!(values.0.lock().contains_key(&key("missed")));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn another_tenants_writes_leave_no_server_behind_the_others() {
    let etcd = Etcd::start(1, &[]).await;
    let (earlier, _, _running) = mirror_of(&connect(&etcd.urls[0]).await).await;
    etcd.call("kv/put", json!({"key": "dGhlaXJz"})).await;
    let (later, _, _running) = mirror_of(&connect(&etcd.urls[0]).await).await;
    earlier.reach(later.revision()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_emptied_etcd_is_not_taken_for_the_same_store() {
    let mut etcd = Etcd::start(1, &[]).await;
    let store = connect(&etcd.urls[0]).await;
    write(&store, [put("a", "kept")]).await;
    let (mirror, values, _running) = mirror_of(&store).await;

    etcd.members[0].kill();
    std::fs::remove_dir_all(etcd.members[0].folder().join("data")).unwrap();
    etcd.members[0].respawn(|_| {});
    etcd.wait_until_healthy().await;
    eventually("it is stale", async || mirror.health() == Health::Stale).await;
    let unchanged = async || mirror.health() == Health::Stale && values.0.lock().contains_key(&key("a"));
    stays(Duration::from_secs(2), "it keeps its state", unchanged).await;
    assert!(matches!(mirror.commit(Txn::new([], [put("b", "")])).await, Err(Error::Unavailable(_))));
    assert_eq!(crate::read(&connect(&etcd.urls[0]).await, "b").await, None);
}
