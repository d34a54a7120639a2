//! A data folder that is damaged, or that is not the one that the flags expect.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, chown};
use std::path::Path;

use floodwall_harness::{Backing, Etcd, Launch, Output, Power, Reply, Server, eventually, shell};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::{DATA_DIR, assert_treated_as_restored, back_up, has_alert, sell};
use crate::{BINARY, launch, on_store, start};

const CONFIG: &str = "pool_size = 20 # a value that is easy to find";

type Damage = fn(&Path);

async fn stocked() -> Server {
    let server = start(&Backing::Embedded).await;
    Reply::to(server.admin.request(Method::PUT, "/configs/pool").body(CONFIG)).await.ok();
    sell(&server, 100).await;
    server
}

/// Flips a bit in every copy of `text`.
fn flip(path: &Path, text: &str) {
    let (bytes, file) = (fs::read(path).unwrap(), File::options().write(true).open(path).unwrap());
    let places: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(text.as_bytes())).collect();
    assert!(!places.is_empty(), "{text} is not in {path:?}");
    places.into_iter().for_each(|at| file.write_all_at(&[bytes[at + 3] ^ 1], at as u64 + 3).unwrap());
}

fn cut(path: &Path, to: impl FnOnce(u64) -> u64) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(to(file.metadata().unwrap().len())).unwrap();
}

#[track_caller]
fn assert_says(refusal: &str, words: &[&str]) {
    assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
}

#[tokio::test]
async fn a_damaged_data_file_is_refused_at_every_start_with_the_way_out() {
    let damages: [(Damage, &str); 5] = [
        (|file| flip(file, r#""total":100"#), "is damaged"),
        (|file| flip(file, CONFIG), "is damaged"),
        (|file| cut(file, |_| 0), "it is empty"),
        (|file| cut(file, |length| length / 2), "is damaged"),
        (|file| fs::remove_file(file).unwrap(), "is missing"),
    ];
    for (damage, cause) in damages {
        let mut server = stocked().await;
        let backup = back_up(&server, "backup").await;
        server.stop().await;
        let folder = server.process.folder().join(DATA_DIR);
        damage(&folder.join("store.redb"));
        for _ in 0..2 {
            assert_says(&server.refused_start().await, &["store.redb", cause, "floodwall restore"]);
        }
        // A file that is missing leaves nothing to move.
        if folder.join("store.redb").exists() {
            shell(&folder, "mkdir ../aside && mv store.* ../aside");
        }
        on_store(&server, &Backing::Embedded, &["restore", &backup]).await.ok();
        server.restart().await;
        assert_eq!(server.admin.get("/configs/pool").await.text(), CONFIG);
    }
}

#[tokio::test]
async fn damage_under_a_running_server_is_not_served_or_backed_up() {
    let server = stocked().await;
    // More than redb's cache, so that the first version has to be read from the file.
    for name in 0..8 {
        Reply::to(server.admin.request(Method::PUT, &format!("/configs/{name}")).body(vec![b'x'; 1 << 20])).await.ok();
    }
    back_up(&server, "before").await;
    let file = server.process.folder().join(DATA_DIR).join("store.redb");
    flip(&file, CONFIG);
    flip(&file, &"x".repeat(1 << 19).replacen('x', "\nx", 1));
    let refused = server.run(&["backup", server.process.folder().join("after").to_str().unwrap()]).await;
    assert_ne!(refused.code, 0, "{refused:?}");
    assert_eq!(server.admin.get("/configs/pool").await.text(), CONFIG);
    eventually("it says why it takes no write", async || {
        server.admin.put("/switches/a", json!({"degraded": true})).await.text().contains("store.redb is damaged")
    })
    .await;
}

#[tokio::test]
async fn a_journal_that_is_lost_in_a_crash_is_refused_until_the_loss_is_accepted() {
    let damages: [(Damage, &str); 4] = [
        (|file| fs::remove_file(file).unwrap(), "store.journal is missing"),
        (|file| cut(file, |length| length / 2), "store.journal is cut short"),
        (|file| cut(file, |_| 0), "store.journal is cut short"),
        (|file| flip(file, "the last write"), "store.journal is damaged"),
    ];
    for (damage, cause) in damages {
        let mut server = stocked().await;
        let journal = server.process.folder().join(DATA_DIR).join("store.journal");
        // Any read of the store commits, and so empties the journal. One that is left in it must be there to damage.
        eventually("the crash leaves the write in the journal", async || {
            server.restart().await;
            let mark = format!("the last write {}", fastrand::u64(..));
            Reply::to(server.admin.request(Method::PUT, "/configs/last").body(mark.clone())).await.ok();
            server.process.kill();
            let holds = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(&mark);
            holds(journal.clone()) && !holds(journal.with_extension("redb"))
        })
        .await;
        damage(&journal);
        for _ in 0..2 {
            assert_says(&server.refused_start().await, &[cause, "floodwall restore", "floodwall accept-loss"]);
        }
        assert_says(&on_store(&server, &Backing::Embedded, &["accept-loss"]).await.ok(), &["treated as restored"]);
        server.restart().await;
        assert_treated_as_restored(&server).await;
    }
}

#[tokio::test]
async fn a_server_takes_no_write_while_its_folder_is_gone() {
    let mut server = stocked().await;
    let (folder, admin) = (server.process.folder().join(DATA_DIR), server.admin.clone());
    let toggle = async || admin.put("/switches/a", json!({"degraded": true})).await;
    fs::rename(&folder, folder.with_extension("moved")).unwrap();
    toggle().await.problem(503);
    eventually("it has tried to open the folder again", async || toggle().await.text().contains("cannot open")).await;
    assert_says(&toggle().await.text(), &["store.redb has been moved"]);
    assert!(!folder.exists() && admin.get("/configs/pool").await.text() == CONFIG);

    fs::rename(folder.with_extension("moved"), &folder).unwrap();
    eventually("it writes again", async || toggle().await.status < 300).await;
    server.restart().await;
    assert_eq!(admin.get("/stock/shoes").await.ok()["left"], 0);
    assert!(!has_alert(&server, "store_restored").await);
}

/// A start in the data folder of `server`, with no admin token chosen.
fn in_folder_of(server: &Server, backing: &Backing) -> Launch {
    let folder = server.process.folder().join(DATA_DIR);
    Launch::new(BINARY, backing).env("FLOODWALL_ADMIN_TOKEN", "").env("FLOODWALL_DATA_DIR", folder.to_str().unwrap())
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_folder_knows_its_store_and_keeps_its_admin_token() {
    let (own, empty, taken) = tokio::join!(Backing::etcd(), Backing::etcd(), Backing::etcd());
    let _other = start(&taken).await;
    for (backing, wrong) in [
        (
            &own,
            vec![(&Backing::Embedded, "Pass --etcd"), (&empty, "etcd holds no store"), (&taken, "belongs to store")],
        ),
        (&Backing::Embedded, vec![(&empty, "etcd holds no store"), (&taken, "holds the embedded store")]),
    ] {
        let mut server = launch(backing).env("FLOODWALL_ADMIN_TOKEN", "").start().await;
        let token = server.process.folder().join(DATA_DIR).join("admin-token");
        let before = fs::read_to_string(&token).unwrap();
        server.process.kill();
        for (backing, cause) in wrong {
            assert_says(&in_folder_of(&server, backing).spawn().refused_start().await, &[cause]);
        }
        server.restart().await;
        assert_eq!(fs::read_to_string(&token).unwrap(), before);
        server.admin.with_token(before.trim()).get("/tokens").await.ok();
    }
    let Backing::Etcd(empty) = empty else { unreachable!() };
    assert_eq!(empty.call("kv/range", json!({"key": "AA==", "range_end": "AA=="})).await.get("kvs"), None);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn one_prefix_cannot_lie_inside_another() {
    for (first, second, cause) in
        [("/floodwall", "/floodwall/staging", "lies inside"), ("/floodwall/staging", "/floodwall", "keys below it")]
    {
        let backing = Backing::Etcd(Etcd::start(1, &[]).await);
        let server = launch(&backing).env("FLOODWALL_ETCD_PREFIX", first).start().await;
        let backup = back_up(&server, "backup").await;
        assert_says(&launch(&backing).env("FLOODWALL_ETCD_PREFIX", second).spawn().refused_start().await, &[cause]);
        let restore = ["restore", &backup, "--replace", "--etcd-prefix", second, "--data-dir", "other"];
        assert_says(&on_store(&server, &backing, &restore).await.stderr, &[cause]);
        server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn what_root_restores_belongs_to_the_folders_owner() {
    const SERVICE_USER: u32 = 4242;
    let server = stocked().await;
    let (backup, home) = (back_up(&server, "backup").await, tempfile::tempdir().unwrap());
    chown(home.path(), Some(SERVICE_USER), Some(SERVICE_USER)).unwrap();
    for folder in [home.path().to_owned(), home.path().join("new/data")] {
        let folder_flag = format!("--data-dir={}", folder.display());
        for command in [["restore", &backup, &folder_flag].as_slice(), &["recover-admin", &folder_flag]] {
            Output::of(server.command(command)).await.ok();
        }
        let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
        let paths: Vec<_> = files.chain([folder.clone()]).collect();
        assert!(
            paths.len() > 3 && paths.iter().all(|path| path.metadata().unwrap().uid() == SERVICE_USER),
            "{paths:?}"
        );
    }
}

#[tokio::test]
async fn a_power_cut_is_no_damage_and_loses_no_acknowledged_write() {
    let (power, mut random) = (Power::new(), fastrand::Rng::with_seed(1));
    let mut server = power.supply(launch(&Backing::Embedded)).start().await;
    let (admin, folder, mut dropped) = (server.admin.clone(), server.process.folder().join(DATA_DIR), 0);
    // Large values fill the journal, so that many cuts fall into a commit of the data file.
    let write_until_the_cut = async |writer: usize| {
        let put = |count| admin.request(Method::PUT, &format!("/configs/{writer}")).body(format!("{count:<60000}"));
        let mut acknowledged = 0;
        while put(acknowledged + 1).send().await.is_ok_and(|reply| reply.status() == 200) {
            acknowledged += 1;
        }
        acknowledged
    };
    for _ in 0..12 {
        power.watch_syncs();
        let cutting = async {
            eventually("the data file is synced", async || power.has_seen_sync_of("store.redb")).await;
            tokio::time::sleep(std::time::Duration::from_millis(random.u64(..200))).await;
            power.cut(&mut server.process, &folder, &mut random)
        };
        let (acknowledged, sectors) = tokio::join!(join_all((0..4).map(write_until_the_cut)), cutting);
        dropped += sectors;
        server.restart().await;
        for (writer, count) in acknowledged.into_iter().enumerate().filter(|(_, count)| *count > 0) {
            let stored = admin.get(&format!("/configs/{writer}")).await.text();
            assert!([count, count + 1].contains(&stored.trim().parse().unwrap()), "{} of {count}", stored.trim());
        }
    }
    assert!(dropped > 0 && !has_alert(&server, "store_restored").await);
}
