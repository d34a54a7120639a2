//! Documents, exports, backups and the SDK's cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, fuzz};
use floodwall_store::BackupFile;
use floodwall_switches::{Bundle, Content, Format, Kind, unified_diff};
use reqwest::Method;
use serde_json::{Value, json};

use super::runtime;
use crate::{sdk, start};

const EXPORT: &str = "switches:
  reviews: &off {degraded: true, percent: 12.5, owner: web}
  ads: {<<: *off, description: \"Hides 2 banners\"}
rules:
  pay: {kind: rate, resource: pay, limit: 100, per: 1s}
configs:
  pool.yaml:
    text: |
      size: 4
  logo: {format: raw, base64: /wA=}
plans:
  sale: {switches: {ads: null}}
";

#[test]
fn a_document_that_is_accepted_is_accepted_again_as_it_is_stored() {
    for (kind, name, sample) in [
        (Kind::Config, "a.json", "{\"a\": [1, 2.5e3, null],\r\n \"b\": {\"c\": \"\\u7ed3\"}}"),
        (Kind::Config, "a.yaml", "a: &a [1, 2.5]\nb: !Ref {c: *a}\n---\n- >\n  text 3\n- 'd'\n"),
        (Kind::Config, "a.toml", "a = [1, 2.5]\n[b.c]\nwhen = 2024-01-02T03:04:05Z\n[[d]]\ne = {f = \"g\"}\n"),
        (Kind::Switch, "a", r#"{"degraded": true, "percent": 12.5, "owner": "web", "revision": 7}"#),
        (Kind::Plan, "a", r#"{"switches": {"a": null}, "rules": {"b": {"kind": "overload", "cpu": 0.5}}}"#),
    ] {
        let check = |body: &[u8]| Content::checked(kind, name, body.to_vec().into(), None);
        let original = check(sample.as_bytes()).unwrap();
        fuzz(600, &[sample], |body| {
            let Ok(content) = check(body) else { return false };
            assert_eq!(check(&content.body).as_ref(), Ok(&content));
            drop(unified_diff(kind, Some(&original), Some(&content)));
            true
        });
    }
}

#[test]
fn an_export_is_read_back_as_it_is_written() {
    fuzz(600, &[EXPORT], |file| {
        drop(Format::Yaml.parse::<Value>(file));
        let Ok(bundle) = Bundle::from_yaml(file) else { return false };
        assert_eq!(Bundle::from_yaml(bundle.to_yaml().as_bytes()), Ok(bundle));
        true
    });
}

#[test]
fn a_changed_backup_is_refused_unless_it_still_holds_the_same() {
    let (runtime, file) = (runtime(), tempfile::NamedTempFile::new().unwrap());
    let backup = runtime.block_on(async { start(&Backing::Embedded).await.admin.get("/backup").await.body });
    let open = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        BackupFile::open(file.path()).map(|backup| (backup.keys(), backup.header().revision, backup.header().time))
    };
    let original = open(&backup).unwrap();
    fuzz(500, &[&backup], |bytes| open(bytes).inspect(|found| assert_eq!(*found, original)).is_ok());
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[test]
fn an_application_starts_or_fails_cleanly_from_any_cache() {
    let cache = tempfile::tempdir().unwrap();
    let server = runtime().block_on(start(&Backing::Embedded));
    let elsewhere = json!({"name": "elsewhere", "role": "service", "namespace": "elsewhere"});
    let elsewhere = runtime().block_on(server.admin.post("/tokens", elsewhere)).ok();
    let start_from = async |token, patience| {
        let client = sdk([&server.url]).token(token).cache_dir(cache.path()).timeout(patience).connect().await?;
        client.switch("reviews").await?.is_degraded_for("7");
        drop(client.guard().await?.try_enter("pay"));
        client.config::<Value>("pool.yaml").await?;
        Ok::<_, floodwall_client::Error>(client)
    };
    runtime().block_on(async {
        Reply::to(server.admin.request(Method::POST, "/apply").body(EXPORT)).await.ok();
        start_from(ADMIN_TOKEN, Duration::from_secs(30)).await.unwrap().close().await;
    });
    let files = files_below(cache.path());
    assert!(files.len() > 1);
    for file in files {
        let saved = fs::read(&file).unwrap();
        fuzz(15, &[&saved], |bytes| {
            fs::write(&file, bytes).unwrap();
            // What the cache lacks is waited for this long.
            let patience = Duration::from_millis(if bytes == saved { 30_000 } else { 10 });
            // Another namespace's token sends it to its cache at once. An unknown one, or no server, takes a while.
            runtime().block_on(start_from(elsewhere["token"].as_str().unwrap(), patience)).is_ok()
        });
        fs::write(&file, saved).unwrap();
    }
}
