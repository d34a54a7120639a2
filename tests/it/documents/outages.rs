//! Starting without a server, and overriding one.

use std::time::Duration;

use floodwall_client::ErrorKind;
use floodwall_client::documents::Source;
use floodwall_harness::{Backing, Proxy, Server, eventually, on_both_stores};
use futures_util::future::{join_all, try_join_all};
use serde_json::json;

use super::{Pool, column, put_bytes};
use crate::{sdk, start};

on_both_stores!(
    with_every_server_silent_an_application_starts_from_its_cache_or_a_snapshot,
    an_override_file_wins_and_shows_in_the_proof,
    configs_that_were_written_together_come_from_the_cache_together,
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

async fn write_twins(server: &Server, value: u32) {
    let config = json!({"text": value.to_string()});
    server.admin.post("/apply", json!({"configs": {"a.json": config, "b.json": config}})).await.ok();
}

async fn configs_that_were_written_together_come_from_the_cache_together(backing: Backing) {
    let (server, cache) = (start(&backing).await, tempfile::tempdir().unwrap());
    let dead_end = Proxy::to(&server.url).await;
    dead_end.cut();
    let process = async |url| sdk([url]).cache_dir(cache.path()).connect().await.unwrap();
    let cached = async || {
        let client = sdk([&dead_end.url]).cache_dir(cache.path()).timeout(Duration::ZERO).connect().await.ok()?;
        let read = async |name| client.config::<u32>(name).await.ok().map(|config| *config.get());
        let twins = (read("a.json").await?, read("b.json").await?);
        assert_eq!(twins.0, twins.1);
        Some(twins.0)
    };

    // Two processes at once, which read one each.
    write_twins(&server, 1).await;
    let (first, second) = (process(&server.url).await, process(&server.url).await);
    let _read = (first.config::<u32>("a.json").await.unwrap(), second.config::<u32>("b.json").await.unwrap());
    eventually("the cache has both", async || cached().await == Some(1)).await;
    second.close().await;
    write_twins(&server, 2).await;
    eventually("the one that is left keeps both", async || cached().await == Some(2)).await;
    first.close().await;

    // A later run, which gets to read only one.
    write_twins(&server, 3).await;
    let later = process(&server.url).await;
    let a = later.config::<u32>("a.json").await.unwrap();
    eventually("it has the change", async || *a.get() == 3).await;
    eventually("the cache has all of it", async || cached().await == Some(3)).await;
}

#[tokio::test]
async fn configs_that_only_the_cache_wants_make_way_for_those_that_code_does() {
    let (server, cache) = (start(&Backing::Embedded).await, tempfile::tempdir().unwrap());
    write_twins(&server, 1).await;
    let process = async || sdk([&server.url]).cache_dir(cache.path()).connect().await.unwrap();
    let earlier = process().await;
    earlier.config::<u32>("a.json").await.unwrap();
    earlier.close().await;

    let (client, names) = (process().await, Vec::from_iter((1..1000).map(|n| format!("{n}.json"))));
    join_all(names.iter().map(|name| client.config::<u32>(name))).await;
    assert_eq!(*client.config::<u32>("b.json").await.unwrap().get(), 1);
    assert_eq!(client.config::<u32>("a.json").await.unwrap_err().kind, ErrorKind::Exhausted);
}

#[tokio::test]
async fn a_server_that_falls_silent_after_its_welcome_does_not_stop_a_start_from_the_cache() {
    let (server, cache) = (start(&Backing::Embedded).await, tempfile::tempdir().unwrap());
    write_twins(&server, 1).await;
    let (proxy, names) = (Proxy::to(&server.url).await, Vec::from_iter((0..20).map(|n| n.to_string())));
    for source in [Source::Server, Source::Cache] {
        let client = sdk([&proxy.url]).cache_dir(cache.path()).connect().await.unwrap();
        if source == Source::Cache {
            proxy.drop_silently();
        }
        let mut services = Vec::new();
        for name in &names {
            client.switch(name).await.unwrap();
            services.push(client.service(name).await.unwrap());
        }
        try_join_all(["a.json", "b.json"].map(|name| client.config::<u32>(name))).await.unwrap();
        assert_eq!(client.freshness().unwrap().source, source);
        client.close().await;
    }
}
