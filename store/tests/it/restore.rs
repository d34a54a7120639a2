//! Backups and restores, announced or not.

use std::path::{Path, PathBuf};
use std::time::Duration;

use floodwall_harness::{Backing, Etcd, on_both_stores};
use floodwall_store::{
    BackupFile, EmbeddedConfig, Error, EtcdConfig, FORMAT_VERSION, Found, Guard, Op, Outcome, Restore, Store, Target,
    Txn,
};
use futures_util::{StreamExt, TryStreamExt};
use tempfile::tempdir;

use crate::{key, next_changes, open, put, put_leased, read, write};

fn mark(_: chrono::DateTime<chrono::Utc>) -> Vec<Op> {
    vec![put("made-safe", "yes")]
}

async fn save(store: &Store, folder: &Path) -> PathBuf {
    let chunks: Vec<_> = store.backup().await.unwrap().try_collect().await.unwrap();
    std::fs::write(folder.join("backup"), chunks.concat()).unwrap();
    folder.join("backup")
}

on_both_stores!(a_restore_brings_back_one_moment_under_higher_revisions);

async fn a_restore_brings_back_one_moment_under_higher_revisions(backing: Backing) {
    let (source, folder) = (open(Backing::Embedded).await, tempdir().unwrap());
    for batch in 0..3 {
        write(&source, (0..100).map(|n| put(&format!("z{batch}-{n}"), "结\0")).collect::<Vec<_>>()).await;
    }
    write(&source, [put("b", "with c"), put("c", "with b")]).await;
    write(&source, [put("a", "last"), put_leased("leased", source.grant(Duration::from_secs(60)).await.unwrap().id)])
        .await;
    let mut chunks = std::pin::pin!(source.backup().await.unwrap());
    let header = chunks.next().await.unwrap().unwrap();
    let mut newest = write(&source, [put("a", "too late")]).await;
    let file = folder.path().join("backup");
    std::fs::write(&file, [vec![header], chunks.try_collect().await.unwrap()].concat().concat()).unwrap();

    let target = match &backing {
        Backing::Embedded => Target::Embedded(EmbeddedConfig::new(&folder.path().join("data"))),
        Backing::Etcd(etcd) => Target::Etcd(Box::new(EtcdConfig::new(etcd.urls.clone()))),
    };
    assert_eq!(target.inspect().await, Ok(Found::Nothing));
    for _ in 0..2 {
        let amendments = mark(Default::default());
        target.restore(Restore { amendments, ..Restore::of(BackupFile::open(&file).unwrap()) }).await.unwrap();
        let store = target.open().await.unwrap();
        assert_eq!(store.id(), source.id());
        for (name, value) in [
            ("a", Some("last")),
            ("z2-99", Some("结\0")),
            ("made-safe", Some("yes")),
            ("leased", None),
            ("since", None),
        ] {
            assert_eq!(read(&store, name).await.as_deref(), value, "{name}");
        }
        let modified = async |name| store.get(&key(name)).await.unwrap().unwrap().modified;
        let (a, b, c, z) = (modified("a").await, modified("b").await, modified("c").await, modified("z0-0").await);
        assert!(newest < z && z < b && b == c && c < a, "{newest} {z} {b} {c} {a}");

        let mut changes = store.watch(store.snapshot().await.unwrap().revision()).await.unwrap();
        let Outcome::Written(revision) =
            store.txn(Txn::new([Guard::Modified(key("a"), a)], [put("since", "")])).await.unwrap()
        else {
            panic!()
        };
        assert_eq!(next_changes(&mut changes, 1).await[0].revision, revision);
        newest = revision;
        store.close().await.unwrap();
    }
}

#[tokio::test]
async fn any_damage_to_a_backup_is_found_but_windows_line_ends_are_none() {
    let (store, folder) = (open(Backing::Embedded).await, tempdir().unwrap());
    write(&store, [put("a", "one"), put("b", "two")]).await;
    let file = save(&store, folder.path()).await;
    let whole = std::fs::read(&file).unwrap();
    let opens = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        BackupFile::open(&file).map(|backup| backup.keys())
    };
    for at in 0..whole.len() - 1 {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        assert!(opens(&flipped).is_err() && opens(&whole[..at]).is_err(), "byte {at}");
    }
    assert!(opens(&whole.repeat(2)).is_err());
    let text = String::from_utf8(whole).unwrap();
    assert_eq!(opens(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()), Ok(3));
    let newer = opens(text.replace(&format!(r#"backup":{FORMAT_VERSION}"#), r#"backup":99"#).as_bytes());
    assert!(matches!(newer, Err(Error::CannotOpen(why)) if why.contains("newer release")));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_that_has_gone_back_takes_no_write_until_a_new_epoch_has_begun() {
    let mut etcd = Etcd::start(1, &[]).await;
    let config = EtcdConfig { after_restore: mark, ..EtcdConfig::new(etcd.urls.clone()) };
    let (running, stopped) = (Store::etcd(config.clone()).await.unwrap(), Store::etcd(config.clone()).await.unwrap());
    let kept = write(&running, [put("a", "kept")]).await;
    etcd.save().await;
    let lost = write(&running, [put("b", "lost")]).await;
    stopped.snapshot().await.unwrap();

    for was_running in [true, false] {
        etcd.go_back().await;
        // Other tenants take etcd's own revision past ours, which must not hide the loss.
        for _ in 0..5 {
            etcd.call("kv/put", serde_json::json!({"key": "dGhlaXJz"})).await;
        }
        let store = if was_running {
            for _ in 0..2 {
                let claim = running.txn(Txn::new([Guard::absent(key("b"))], [put("b", "again")])).await;
                assert!(matches!(claim, Err(Error::Unavailable(_))), "{claim:?}");
            }
            running.clone()
        } else {
            Store::etcd(EtcdConfig { progress: stopped.progress(), ..config.clone() }).await.unwrap()
        };
        assert!(store.snapshot().await.unwrap().revision() > lost);
        assert_eq!((read(&store, "made-safe").await.as_deref(), read(&store, "b").await), (Some("yes"), None));
        assert!(matches!(store.watch(lost).await, Err(Error::Compacted)));
        let outdated = store.txn(Txn::new([Guard::Modified(key("a"), kept)], [put("a", "edited")])).await;
        assert_eq!(outdated, Ok(Outcome::Refused(Vec::new())));
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_new_server_that_writes_first_does_not_hide_that_etcd_has_gone_back() {
    let mut etcd = Etcd::start(1, &[]).await;
    let config = EtcdConfig { after_restore: mark, ..EtcdConfig::new(etcd.urls.clone()) };
    let old = Store::etcd(config.clone()).await.unwrap();
    etcd.save().await;
    old.snapshot().await.unwrap();
    for _ in 0..2 {
        write(&old, [put("a", "lost")]).await;
    }
    let lost = write(&old, [put("b", "lost")]).await;
    old.snapshot().await.unwrap();

    etcd.go_back().await;
    // This raises etcd's revision, as `--bump-revision` does.
    for _ in 0..5 {
        etcd.call("kv/put", serde_json::json!({"key": "dGhlaXJz"})).await;
    }
    let new = Store::etcd(config).await.unwrap();
    assert!(write(&new, [put("c", "unaware")]).await > lost);
    old.snapshot().await.unwrap();
    assert_eq!(read(&old, "made-safe").await.as_deref(), Some("yes"));

    // The new epoch has had few writes, which must not look like one more loss.
    new.snapshot().await.unwrap();
    assert_eq!(new.progress(), old.progress());
    let before = old.progress();
    old.snapshot().await.unwrap();
    assert_eq!(old.progress(), before);
}
