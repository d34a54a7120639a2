//! What is particular to etcd: members that fail, tenants beside us, compaction and expiring tokens.

use std::time::Duration;

use floodwall_harness::{Etcd, Signal, eventually, stays};
use floodwall_store::{Error, EtcdConfig, Store, Txn};
use futures_util::StreamExt;
use serde_json::json;

use crate::{key, next_changes, put, read, write};

async fn connect(etcd: &Etcd) -> Store {
    Store::etcd(EtcdConfig::new(etcd.urls.clone())).await.unwrap()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn calls_move_on_from_a_dead_or_frozen_member() {
    let mut etcd = Etcd::start(3, &[]).await;
    let store = connect(&etcd).await;
    let lease = store.grant(Duration::from_secs(600)).await.unwrap().id;
    let works = async || store.txn(Txn::new([], [put("a", "")])).await.is_ok() && store.renew(lease).await.is_ok();

    etcd.members[0].kill();
    eventually("the others serve", works).await;
    stays(Duration::from_millis(500), "the dead member gets no share", works).await;

    etcd.members[0].respawn(|_| {});
    etcd.wait_until_healthy().await;
    for frozen in &etcd.members[1..] {
        frozen.signal(Signal::STOP);
        eventually("the others serve", works).await;
        frozen.signal(Signal::CONT);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn stores_under_different_prefixes_do_not_meet() {
    let etcd = Etcd::start(1, &[]).await;
    let under = async |prefix: &str| {
        Store::etcd(EtcdConfig { prefix: prefix.into(), ..EtcdConfig::new(etcd.urls.clone()) }).await
    };
    let (app, apple) = (under("app").await.unwrap(), under("apple").await.unwrap());
    assert_ne!(app.id(), apple.id());
    assert_eq!(app.id(), under("app/").await.unwrap().id());

    let mut changes = app.watch(app.snapshot().await.unwrap().revision()).await.unwrap();
    write(&apple, [put("a", "apple")]).await;
    assert_eq!(read(&app, "a").await, None);
    let own = write(&app, [put("a", "app")]).await;
    assert_eq!(next_changes(&mut changes, 1).await[0].revision, own);
    assert!(matches!(under("/").await, Err(Error::CannotOpen(_))));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn compaction_is_an_error_to_watches_and_snapshots() {
    let etcd = Etcd::start(1, &[]).await;
    let store = connect(&etcd).await;
    let snapshot = store.snapshot().await.unwrap();
    write(&store, [put("a", "1")]).await;
    etcd.compact().await;
    assert_eq!(store.watch(snapshot.revision()).await.unwrap().next().await, Some(Err(Error::Compacted)));
    assert_eq!(snapshot.get(&key("a")).await, Err(Error::Compacted));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn watches_and_renewals_outlive_the_auth_token() {
    let etcd = Etcd::start(1, &["--auth-token-ttl", "1", "--bcrypt-cost", "4"]).await;
    etcd.call("auth/user/add", json!({"name": "root", "password": "secret"})).await;
    etcd.call("auth/user/grant", json!({"user": "root", "role": "root"})).await;
    etcd.call("auth/enable", json!({})).await;
    let with = |password: &str| EtcdConfig {
        user: Some(("root".into(), password.into())),
        ..EtcdConfig::new(etcd.urls.clone())
    };
    assert!(matches!(Store::etcd(with("wrong")).await, Err(Error::CannotOpen(why)) if why.contains("password")));

    let store = Store::etcd(with("secret")).await.unwrap();
    let mut changes = store.watch(store.snapshot().await.unwrap().revision()).await.unwrap();
    let lease = store.grant(Duration::from_secs(60)).await.unwrap().id;
    for _ in 0..2 {
        store.renew(lease).await.unwrap();
        let revision = write(&store, [put("a", "")]).await;
        assert_eq!(next_changes(&mut changes, 1).await[0].revision, revision);
        // Any use would keep the token alive, so there is nothing to poll.
        tokio::time::sleep(Duration::from_millis(2500)).await;
    }
    store.renew(lease).await.unwrap();
}
