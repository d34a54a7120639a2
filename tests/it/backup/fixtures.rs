//! What each format's first release wrote, in `tests/fixtures/format-N`. Every later release must open all of it, so
//! these files are never changed. For a new format, add its kinds of key to `fill` and to [`KINDS_OF_KEY`], and run:
//!
//! ```sh
//! FLOODWALL_WRITE_FIXTURE=1 cargo test -p floodwall --test it a_new_fixture
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use chrono::{DateTime, Utc};
use floodwall_harness::{Backing, FakeClock, Server};
use floodwall_store::FORMAT_VERSION;
use serde::{Deserialize, Serialize};

use super::contents::{Replies, assert_all_there, fill, read_everything};
use super::{back_up, keys_in, restore};
use crate::{launch, on_store, start};

/// Every kind that has no lease, but for `stock/deleted/`, which stands only while a deleted stock is cleared away,
/// and a health check's verdict, since a stored check would probe whatever has its port when the fixture is opened.
const KINDS_OF_KEY: [&str; 23] = [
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
    "registry/holds/",
    "registry/instances/",
    "registry/settings/",
    "stock/bars/",
    "stock/restore",
    "stock/tallies/",
    "stock/terms/",
    "stock/tickets/",
];
const DATA_FILE: &str = "floodwall-data/store.redb";

/// What the server that wrote a fixture said of it.
#[derive(Serialize, Deserialize)]
struct Expected {
    time: DateTime<Utc>,
    token: String,
    replies: Replies,
}

fn folder_of(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/fixtures/format-{format}"))
}

fn gzip(flag: &str, from: &Path, to: &Path) {
    let (from, to) = (File::open(from).unwrap(), File::create(to).unwrap());
    assert!(Command::new("gzip").arg(flag).stdin(from).stdout(to).status().unwrap().success());
}

/// Fails when a room stores a new kind of key, which then belongs in `fill`.
#[tokio::test]
async fn a_new_fixture_would_hold_every_kind_of_key_and_no_other() {
    let mut server = start(&Backing::Embedded).await;
    // Only a restore writes some kinds.
    let empty = back_up(&server, "empty").await;
    restore(&mut server, &Backing::Embedded, &empty).await;
    let token = fill(&server).await;
    let expected = Expected { token, replies: read_everything(&server).await, time: Utc::now() };
    let file = back_up(&server, "backup").await;
    server.stop().await;

    let kind = |key: String| KINDS_OF_KEY.into_iter().find(|kind| key.starts_with(kind)).expect(&key);
    let found: Vec<_> = keys_in(&file).into_iter().map(kind).collect();
    KINDS_OF_KEY.iter().for_each(|kind| assert!(found.contains(kind), "there is no {kind}"));

    if std::env::var_os("FLOODWALL_WRITE_FIXTURE").is_some() {
        let folder = folder_of(FORMAT_VERSION);
        fs::create_dir(&folder).expect("a format's fixture is written once");
        fs::write(folder.join("backup"), fs::read(file).unwrap()).unwrap();
        fs::write(folder.join("expected.json"), serde_json::to_string_pretty(&expected).unwrap() + "\n").unwrap();
        gzip("-9", &server.process.folder().join(DATA_FILE), &folder.join("store.redb.gz"));
    }
}

/// Has `install` put each fixture in place of a stopped server's store, and reads it all back.
async fn every_fixture_opens(backing: &Backing, install: impl AsyncFn(&Server, &Path)) {
    for folder in (1..=FORMAT_VERSION).map(folder_of) {
        let expected: Expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
        // At any later time its timers, holds and tokens would have run out.
        let clock = FakeClock::new();
        clock.set((expected.time - Utc::now()).as_seconds_f64());
        let mut server = clock.govern(launch(backing)).start().await;
        server.stop().await;
        install(&server, &folder).await;
        server.restart().await;
        assert_all_there(&server, &expected.replies, &expected.token).await;
        server.stop().await;
    }
}

async fn every_formats_backup_restores(backing: Backing) {
    every_fixture_opens(&backing, async |server, fixture| {
        // A restore saves what it replaces beside the file.
        fs::copy(fixture.join("backup"), server.process.folder().join("backup")).unwrap();
        on_store(server, &backing, &["restore", "backup", "--replace"]).await.ok();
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
        gzip("-d", &fixture.join("store.redb.gz"), &server.process.folder().join(DATA_FILE));
    })
    .await;
}
