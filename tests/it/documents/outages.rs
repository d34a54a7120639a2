//! Starting without a server, and overriding one.

use std::time::Duration;

use floodwall_client::ErrorKind;
use floodwall_client::documents::Source;
use floodwall_harness::{Backing, Proxy, eventually, on_both_stores};
use serde_json::json;

use super::{Pool, column, put_bytes};
use crate::{sdk, start};

on_both_stores!(
    with_every_server_silent_an_application_starts_from_its_cache_or_a_snapshot,
    an_override_file_wins_and_shows_in_the_proof,
);

async fn with_every_server_silent_an_application_starts_from_its_cache_or_a_snapshot(backing: Backing) {
    let (server, folder) = (start(&backing).await, tempfile::tempdir().unwrap());
    let (proxy, snapshot) = (Proxy::to(&server.url).await, folder.path().join("export.yaml"));
    server.admin.put("/switches/a", json!({"degraded": true})).await.ok();
    put_bytes(&server.admin, "/configs/pool.yaml", "size: 7\n").await.ok();
    std::fs::write(&snapshot, server.run(&["export"]).await.ok()).unwrap();
    let start_from = async |builder: floodwall_client::Builder| {
        let client = builder.connect().await?;
        assert!(client.switch("a").await?.is_degraded());
        assert_eq!(client.config::<Pool>("pool.yaml").await?.get().size, 7);
        Ok::<_, floodwall_client::Error>(client)
    };
    let builder = || sdk([&proxy.url]);
    start_from(builder().cache_dir(folder.path())).await.unwrap().close().await;

    proxy.drop_silently();
    // Waiting for a server, rather than starting without one, would take the whole hour.
    let patient = || builder().timeout(Duration::from_secs(3600));
    let starting = async {
        tokio::join!(start_from(patient().cache_dir(folder.path())), start_from(patient().snapshot(&snapshot)))
    };
    let (cached, exported) = tokio::time::timeout(Duration::from_secs(40), starting).await.unwrap();
    let (cached, exported) = (cached.unwrap(), exported.unwrap());
    assert_eq!(
        [&cached, &exported].map(|client| client.freshness().unwrap().source),
        [Source::Cache, Source::Snapshot]
    );

    let hasty = || builder().timeout(Duration::from_millis(200));
    assert_eq!(start_from(hasty()).await.unwrap_err().kind, ErrorKind::Unavailable);
    let failed_export = folder.path().join("failed.yaml");
    std::fs::write(&failed_export, "").unwrap();
    let refused = start_from(hasty().snapshot(failed_export)).await.unwrap_err();
    assert!(refused.detail.contains("failed.yaml cannot be used: it is empty"), "{refused}");
    let overridden = hasty().overrides(&snapshot);
    let unnamed = start_from(overridden).await.unwrap().switch("b").await.unwrap_err();
    assert_eq!(unnamed.kind, ErrorKind::Unavailable, "an override file stands in only for what it names");

    proxy.cut();
    proxy.restore();
    server.admin.delete("/switches/a").await.ok();
    let switch = exported.switch("a").await.unwrap();
    eventually("the server takes over", async || !switch.is_degraded()).await;
}

async fn an_override_file_wins_and_shows_in_the_proof(backing: Backing) {
    let (server, folder) = (start(&backing).await, tempfile::tempdir().unwrap());
    let (proxy, file) = (Proxy::to(&server.url).await, folder.path().join("overrides.yaml"));
    put_bytes(&server.admin, "/configs/pool.yaml", "size: 1").await.ok();
    let client = sdk([&proxy.url]).overrides(&file).connect().await.unwrap();
    let (switch, pool) = (client.switch("a").await.unwrap(), client.config::<Pool>("pool.yaml").await.unwrap());
    let values = || (switch.is_degraded(), pool.get().size);
    let write = |text: &str| {
        std::fs::write(file.with_extension("new"), text)
            .and_then(|()| std::fs::rename(file.with_extension("new"), &file))
            .unwrap();
    };

    proxy.cut();
    write("\u{feff}switches:\r\n  a: {degraded: true}\r\nrules:\r\nconfigs:\r\n  pool.yaml: {text: 'size: 9'}\r\n");
    eventually("the file is obeyed", async || values() == (true, 9)).await;
    put_bytes(&server.admin, "/configs/pool.yaml", "size: 2").await.ok();
    proxy.restore();
    for path in ["/switches/a/proof", "/configs/pool.yaml/proof"] {
        let states =
            async || server.admin.get(path).await.json().get("clients").map(|clients| column(clients, "state"));
        eventually("the proof shows it", async || states().await == Some(vec![json!("overridden")])).await;
    }
    write("switches:\n  a: {degarded: false}\n");
    eventually("the mistake is named", async || {
        client.freshness().unwrap().override_error.is_some_and(|why| why.contains("degarded"))
    })
    .await;
    assert_eq!(values(), (true, 9));
    std::fs::remove_file(&file).unwrap();
    eventually("the server decides again", async || values() == (false, 2)).await;
}
