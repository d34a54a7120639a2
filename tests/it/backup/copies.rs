//! A store that is put back by other means than `floodwall restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use floodwall_client::Client;
use floodwall_harness::{Backing, Server, eventually, on_both_stores, roll_back, shell, stays};
use floodwall_proto::v1::AttendRequest;
use floodwall_proto::v1::fleet_client::FleetClient;
use serde_json::{Value, json};

use super::{DATA_DIR, assert_treated_as_restored, has_alert, sell};
use crate::traffic::channel;
use crate::{on_store, sdk, start};

on_both_stores!(
    a_rolled_back_volume_is_noticed_from_a_connected_client,
    a_rolled_back_volume_is_noticed_from_a_clients_cache,
    crashes_and_made_up_revisions_are_no_restore,
);

async fn toggle(server: &Server, degraded: bool) -> u64 {
    server.admin.put("/switches/a", json!({"degraded": degraded})).await.ok()["revision"].as_u64().unwrap()
}

/// A stopped server with 100 items on sale, and a copy of its folder as `yesterday`.
async fn stopped_and_copied(backing: &Backing) -> Server {
    let mut server = start(backing).await;
    sell(&server, 0).await;
    toggle(&server, false).await;
    server.stop().await;
    shell(server.process.folder(), "cp -a floodwall-data yesterday");
    server
}

#[tokio::test]
async fn yesterdays_copy_is_treated_as_a_restore_however_it_is_put_back() {
    for put_back in ["rm -r floodwall-data && cp -a yesterday floodwall-data", "cp -a yesterday/. floodwall-data"] {
        let mut server = stopped_and_copied(&Backing::Embedded).await;
        server.restart().await;
        sell(&server, 100).await;
        let newest = toggle(&server, true).await;
        server.process.kill();
        shell(server.process.folder(), put_back);
        server.restart().await;

        assert_treated_as_restored(&server).await;
        let switch = server.admin.get("/switches/a").await.ok();
        assert!(switch["degraded"] == false && switch["revision"].as_u64() > Some(newest), "{switch}");
        server.admin.post("/stock/shoes/recount", json!({"left": 5})).await.ok();
        server.restart().await;
        assert_eq!(server.admin.get("/switches/a").await.ok()["revision"], switch["revision"]);
        server.admin.post("/stock/shoes/take", json!({"buyer": "late"})).await.ok();
    }
}

#[tokio::test]
async fn a_move_takes_one_command_and_a_rename_or_new_permissions_none() {
    let mut server = stopped_and_copied(&Backing::Embedded).await;
    let (home, folder) = (server.process.folder().to_owned(), server.process.folder().join(DATA_DIR));
    let assert_as_it_was = async |server: &mut Server| {
        server.restart().await;
        assert!(!has_alert(server, "store_restored").await);
        sell(server, 1).await;
        server.admin.post("/ids", Value::Null).await.ok();
        server.stop().await;
    };
    shell(&home, "mv floodwall-data away && mv away floodwall-data");
    fs::set_permissions(folder.join("store.redb"), fs::Permissions::from_mode(0o640)).unwrap();
    assert_as_it_was(&mut server).await;

    shell(&home, "mv floodwall-data old && cp -r old floodwall-data");
    assert!(!on_store(&server, &Backing::Embedded, &["accept-move"]).await.ok().contains("restored"));
    assert_as_it_was(&mut server).await;

    shell(&home, "cp -a yesterday/. floodwall-data");
    assert!(on_store(&server, &Backing::Embedded, &["accept-move"]).await.stderr.contains("an earlier copy"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_snapshot_restore_of_etcd_is_noticed_by_servers_with_empty_folders() {
    for flags in ["", "--bump-revision 1000000 --mark-compacted"] {
        let mut backing = Backing::etcd().await;
        let mut server = start(&backing).await;
        sell(&server, 0).await;
        let Backing::Etcd(etcd) = &mut backing else { unreachable!() };
        // `/floodwall/store/raft-index`, which a young cluster has yet to write past where a restore starts.
        let index = json!({"key": "L2Zsb29kd2FsbC9zdG9yZS9yYWZ0LWluZGV4"});
        eventually("it has noted etcd's index", async || {
            etcd.call("kv/range", index.clone()).await["kvs"][0]["version"] != "1"
        })
        .await;
        server.stop().await;
        etcd.save().await;
        let server = start(&backing).await;
        assert!(!has_alert(&server, "store_restored").await, "a restart of etcd is no restore");
        sell(&server, 100).await;
        drop(server);

        let Backing::Etcd(etcd) = &mut backing else { unreachable!() };
        etcd.restore_snapshot(flags).await;
        let (first, second) = tokio::join!(start(&backing), start(&backing));
        assert_treated_as_restored(&first).await;
        assert_treated_as_restored(&second).await;
    }
}

/// Goes back to `yesterday` in a way that leaves no trace in the store or the data folder.
async fn roll_back_and_start(server: &mut Server, backing: &mut Backing) {
    server.process.kill();
    let home = server.process.folder();
    roll_back(&home.join("yesterday"), &home.join(DATA_DIR));
    if let Backing::Etcd(etcd) = backing {
        etcd.go_back().await;
    }
    server.restart().await;
}

async fn restarted_since_yesterday(backing: &mut Backing) -> Server {
    let mut server = stopped_and_copied(backing).await;
    if let Backing::Etcd(etcd) = backing {
        etcd.save().await;
    }
    server.restart().await;
    server
}

fn has_signed_revision(cache: &Path) -> bool {
    let mut files = fs::read_dir(cache).unwrap().flat_map(|folder| fs::read_dir(folder.unwrap().path()).unwrap());
    files.any(|file| file.unwrap().file_name().to_string_lossy().starts_with("signed-revision"))
}

/// A client that has seen the switch degraded, with the revision of that.
async fn client_ahead(server: &Server, cache: &Path) -> (Client, u64) {
    let client = sdk([&server.url]).cache_dir(cache).connect().await.unwrap();
    let (switch, newest) = (client.switch("a").await.unwrap(), toggle(server, true).await);
    eventually("it has the change", async || switch.is_degraded() && has_signed_revision(cache)).await;
    (client, newest)
}

async fn assert_goes_forward(server: &Server, client: &Client, newest: u64) {
    let switch = client.switch("a").await.unwrap();
    eventually("the client gets the restored state", async || !switch.is_degraded()).await;
    assert!(server.admin.get("/switches/a").await.ok()["revision"].as_u64() > Some(newest));
    assert_treated_as_restored(server).await;
}

async fn a_rolled_back_volume_is_noticed_from_a_connected_client(mut backing: Backing) {
    let (mut server, cache) = (restarted_since_yesterday(&mut backing).await, tempfile::tempdir().unwrap());
    let (client, newest) = client_ahead(&server, cache.path()).await;
    roll_back_and_start(&mut server, &mut backing).await;
    assert_goes_forward(&server, &client, newest).await;
}

async fn a_rolled_back_volume_is_noticed_from_a_clients_cache(mut backing: Backing) {
    let (mut server, cache) = (restarted_since_yesterday(&mut backing).await, tempfile::tempdir().unwrap());
    let (client, newest) = client_ahead(&server, cache.path()).await;
    client.close().await;
    roll_back_and_start(&mut server, &mut backing).await;
    // The store's revisions pass the client's again.
    while toggle(&server, false).await < newest + 20 {}
    assert!(!has_alert(&server, "store_restored").await, "only the client can tell");
    let client = sdk([&server.url]).cache_dir(cache.path()).connect().await.unwrap();
    assert_goes_forward(&server, &client, newest).await;
}

async fn crashes_and_made_up_revisions_are_no_restore(backing: Backing) {
    let (mut server, cache) = (start(&backing).await, tempfile::tempdir().unwrap());
    let (client, _) = client_ahead(&server, cache.path()).await;
    let switch = client.switch("a").await.unwrap();
    for degraded in [false, true] {
        server.restart().await;
        toggle(&server, degraded).await;
        eventually("the client is back", async || switch.is_degraded() == degraded).await;
    }
    let client = floodwall_proto::v1::ClientInfo { id: "a".into(), app: "a".into(), ..Default::default() };
    let made_up = AttendRequest { client: Some(client), signed_revision: vec![1; 48].into(), ..Default::default() };
    FleetClient::new(channel(&server)).attend(made_up).await.unwrap();
    stays(Duration::from_millis(500), "no alert", async || !has_alert(&server, "store_restored").await).await;
}
