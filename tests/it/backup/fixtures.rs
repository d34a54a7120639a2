//! What each format's first release wrote, in `tests/fixtures`. Every later release must open all of it, so these
//! files are never changed. For a new format, add its kinds of key to `fill` and to [`KINDS_OF_KEY`], and run:
//!
//! ```sh
//! FLOODWALL_WRITE_FIXTURE=1 cargo test -p floodwall --test it a_new_fixture
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use chrono::{DateTime, Utc};
use floodwall_harness::{Backing, FakeClock, Server, shell};
use floodwall_store::FORMAT_VERSION;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::contents::{Replies, assert_all_there, fill, read_everything};
use super::{DATA_DIR, back_up, keys_in};
use crate::{launch, on_store, start};

/// Every kind that has no lease, but for `stock/deleted/`, which stands only while a deleted stock is cleared away,
/// and a health check's verdict, since a stored check would probe whatever has its port when the fixture is opened.
const KINDS_OF_KEY: [&str; 26] = [
    "access/set-up",
    "access/tokens/",
    "audit/",
    "documents/heads/config/",
    "documents/heads/plan/",
    "documents/heads/rule/",
    "documents/heads/switch/",
    "documents/usage/",
    "documents/versions/",
    "ids/block",
    "ids/layouts/",
    "ids/reports/",
    "ids/reservations/",
    "limits/namespaces/",
    "limits/usage/",
    "quotas/namespaces/",
    "quotas/total",
    "registry/holds/",
    "registry/instances/",
    "registry/settings/",
    "stock/bars/",
    "stock/restore",
    "stock/tallies/",
    "stock/terms/",
    "stock/tickets/",
    "store/signing-key",
];
/// A switch that is written last, and that a crash leaves in the journal alone.
const LAST_WRITE: &str = "/switches/last-write";

/// What the server that wrote a fixture said of it.
#[derive(Serialize, Deserialize)]
struct Expected {
    time: DateTime<Utc>,
    token: String,
    replies: Replies,
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

/// Each format as a `kill -9` left it, and the first after a clean stop too.
fn every_fixture() -> impl Iterator<Item = PathBuf> {
    (1..=FORMAT_VERSION).map(|format| fixture(&format!("format-{format}-killed"))).chain([fixture("format-1")])
}

fn gzip(flag: &str, from: &Path, to: &Path) {
    let (from, to) = (File::open(from).unwrap(), File::create(to).unwrap());
    assert!(Command::new("gzip").arg(flag).stdin(from).stdout(to).status().unwrap().success());
}

/// Fails when a feature stores a new kind of key, which then belongs in `fill`.
#[tokio::test]
async fn a_new_fixture_would_hold_every_kind_of_key_and_no_other() {
    let mut server = start(&Backing::Embedded).await;
    // Only a restore into an empty place writes some kinds.
    let empty = back_up(&server, "empty").await;
    server.stop().await;
    shell(server.process.folder(), "rm -r floodwall-data");
    on_store(&server, &Backing::Embedded, &["restore", &empty]).await.ok();
    server.restart().await;
    let token = fill(&server).await;
    let expected = Expected { token, replies: read_everything(&server).await, time: Utc::now() };
    let file = back_up(&server, "backup").await;
    server.admin.put(LAST_WRITE, json!({"degraded": true})).await.ok();
    server.process.kill();

    let kind = |key: String| KINDS_OF_KEY.into_iter().find(|kind| key.starts_with(kind)).expect(&key);
    let found: Vec<_> = keys_in(&file).into_iter().map(kind).collect();
    KINDS_OF_KEY.iter().for_each(|kind| assert!(found.contains(kind), "there is no {kind}"));

    if std::env::var_os("FLOODWALL_WRITE_FIXTURE").is_some() {
        let folder = fixture(&format!("format-{FORMAT_VERSION}-killed"));
        fs::create_dir(&folder).expect("a format's fixture is written once");
        fs::write(folder.join("backup"), fs::read(file).unwrap()).unwrap();
        fs::write(folder.join("expected.json"), serde_json::to_string_pretty(&expected).unwrap() + "\n").unwrap();
        let data = server.process.folder().join(DATA_DIR);
        let is_committed = String::from_utf8_lossy(&fs::read(data.join("store.redb")).unwrap()).contains("last-write");
        assert!(!is_committed, "the journal holds nothing of its own; run this again");
        for name in ["store.redb", "store.journal"] {
            gzip("-9", &data.join(name), &folder.join(name).with_added_extension("gz"));
        }
    }
}

/// Has `install` put each fixture in place of a stopped server's store, and reads it all back. It says
/// whether that includes the last write.
async fn every_fixture_opens(backing: &Backing, install: impl AsyncFn(&Server, &Path) -> bool) {
    for folder in every_fixture() {
        let expected: Expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
        // At any later time its timers, holds and tokens would have run out.
        let clock = FakeClock::new();
        clock.set((expected.time - Utc::now()).as_seconds_f64());
        let mut server = clock.govern(launch(backing)).start().await;
        server.stop().await;
        let has_last_write = install(&server, &folder).await;
        server.restart().await;
        assert_eq!(server.admin.get(LAST_WRITE).await.status == 200, has_last_write);
        if has_last_write {
            server.admin.delete(LAST_WRITE).await.ok();
        }
        assert_all_there(&server, &expected.replies, &expected.token).await;
        server.stop().await;
    }
}

async fn every_formats_backup_restores(backing: Backing) {
    every_fixture_opens(&backing, async |server, fixture| {
        // A restore saves what it replaces beside the file.
        fs::copy(fixture.join("backup"), server.process.folder().join("backup")).unwrap();
        on_store(server, &backing, &["restore", "backup", "--replace"]).await.ok();
        false
    })
    .await;
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn every_formats_backup_restores_to_the_embedded_store() {
    every_formats_backup_restores(Backing::Embedded).await;
}

#[tokio::test]
#[ignore = "needs etcd and faketime"]
async fn every_formats_backup_restores_to_etcd() {
    every_formats_backup_restores(Backing::etcd().await).await;
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn every_formats_data_file_opens() {
    every_fixture_opens(&Backing::Embedded, async |server, fixture| {
        let (data, was_killed) = (server.process.folder().join(DATA_DIR), fixture.join("store.journal.gz").exists());
        shell(&data, "rm store.*");
        for name in ["store.redb"].into_iter().chain(was_killed.then_some("store.journal")) {
            gzip("-d", &fixture.join(name).with_added_extension("gz"), &data.join(name));
        }
        // From format 2 on, a file knows that it is a copy.
        if !fixture.file_name().unwrap().to_string_lossy().starts_with("format-1") {
            on_store(server, &Backing::Embedded, &["accept-move"]).await.ok();
        }
        was_killed
    })
    .await;
}
