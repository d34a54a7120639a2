//! The command line.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use floodwall_client::documents::Kind;
use floodwall_harness::{Backing, Process, Server, eventually, on_both_stores};
use serde_json::{Value, json};

use super::{Pool, column, put_bytes};
use crate::{sdk, start};

on_both_stores!(export_then_apply_reproduces_every_document_exactly);

/// Runs a command with `FILE` standing for a file that holds `text`.
async fn with_file(server: &Server, arguments: &str, text: &str) -> floodwall_harness::Output {
    let file = server.process.folder().join("input");
    std::fs::write(&file, text).unwrap();
    server
        .run(
            &arguments
                .split(' ')
                .map(|word| if word == "FILE" { file.to_str().unwrap() } else { word })
                .collect::<Vec<_>>(),
        )
        .await
}

async fn export_then_apply_reproduces_every_document_exactly(backing: Backing) {
    let (source, empty) = (start(&Backing::Embedded).await, start(&backing).await);
    let pieces = [
        "a", " ", "  ", "\n", "\n", "\r\n", "\t", "#", ": ", "- ", "---", "'", "\"", "\\", "\0", "\u{85}", "\u{2028}",
        "\u{feff}", "结", "null", "1",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = || (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    let writer = sdk([&source.url]).connect().await.unwrap();
    for n in 0..150 {
        writer.edit(Kind::Config, &format!("text/{n}")).put(text()).await.unwrap();
    }
    for name in ["no", "null", "1.0", "~", "<<", "a: b", "<b>结账</b>"] {
        let rule = json!({"kind": "rate", "resource": name, "limit": 0.5, "per": "60s"});
        writer.edit(Kind::Rule, name).put(rule.to_string()).await.unwrap();
        writer
            .edit(Kind::Switch, name)
            .put(json!({"degraded": true, "percent": 12.5, "owner": name, "description": text()}).to_string())
            .await
            .unwrap();
    }
    for n in 0..2 {
        put_bytes(&source.admin, &format!("/configs/binary/{n}"), vec![0xff - n; 700_000]).await.ok();
    }
    put_bytes(&source.admin, "/configs/set?format=toml", "a = 1").await.ok();
    source.admin.put("/plans/p", json!({"switches": {"no": null}})).await.ok();

    let export = source.run(&["export"]).await.ok();
    assert!(
        with_file(&empty, "apply FILE --dry-run", &export)
            .await
            .ok()
            .ends_with("168 to create, 0 to update, 0 unchanged. Nothing was written.\n")
    );
    assert_eq!(empty.admin.get("/rules").await.ok(), json!({"items": []}));
    with_file(&empty, "apply FILE", &export).await.ok();
    let reader = sdk([&empty.url]).connect().await.unwrap();
    for kind in Kind::ALL {
        let (original, copy) = (writer.documents(kind, "").await.unwrap(), reader.documents(kind, "").await.unwrap());
        assert_eq!(original.len(), copy.len());
        for (original, copy) in original.into_iter().zip(copy) {
            assert_eq!((original.name, original.format, original.body), (copy.name, copy.format, copy.body));
        }
    }
    assert_eq!(with_file(&empty, "apply FILE", &export).await.ok(), "0 created, 0 updated, 168 unchanged.\n");
}

#[tokio::test]
async fn apply_shows_the_difference_and_writes_nothing_from_a_file_with_a_mistake() {
    let server = start(&Backing::Embedded).await;
    server.run(&["switch", "restore", "a"]).await.ok();
    let refused =
        with_file(&server, "apply FILE", "switches: {a: {degraded: true}}\nrules: {r: {kind: timeout, resource: db}}")
            .await;
    assert!(refused.code == 2 && refused.stderr.contains("rules.r.after"), "{refused:?}");
    let failed_export = with_file(&server, "apply FILE", "").await;
    assert!(failed_export.code == 2 && failed_export.stderr.contains("it is empty"), "{failed_export:?}");
    let shown = with_file(&server, "apply FILE", "switches: {a: {degraded: true}}").await.ok();
    assert!(
        shown.starts_with("update switch a\n") && shown.contains("-  \"degraded\": false\n  +  \"degraded\": true"),
        "{shown}"
    );
}

#[tokio::test]
async fn each_kind_is_written_listed_and_rolled_back() {
    let server = start(&Backing::Embedded).await;
    server.run(&["switch", "degrade", "a/b", "--percent=5", "--owner=web", "-m", "slow"]).await.ok();
    assert!(server.run(&["switch", "restore", "a/b", "--revert-after=1h"]).await.ok().contains("it reverts at"));
    with_file(&server, "rule put db FILE", "kind: concurrency\nresource: db\nlimit: 20\n").await.ok();
    with_file(&server, "config put a/b.yaml FILE", "a: 1\n\n").await.ok();
    with_file(&server, "plan put sale FILE", "description: Sale day\nrules: {db: null}").await.ok();
    assert_eq!(server.run(&["config", "get", "a/b.yaml"]).await.ok(), "a: 1\n\n");
    for (kind, name, shown) in [
        ("switch", "a/b", "web"),
        ("rule", "db", "Allow 20 calls"),
        ("config", "a/b.yaml", "yaml"),
        ("plan", "sale", "Sale day"),
    ] {
        assert!(server.run(&[kind, "list"]).await.ok().contains(shown), "{kind}");
        assert_eq!(server.run(&[kind, "delete", name, "--if-revision=1"]).await.code, 4);
        server.run(&[kind, "delete", name]).await.ok();
        assert_eq!(server.run(&[kind, "get", name]).await.code, 3);
        let history: Value = serde_json::from_str(&server.run(&[kind, "history", name, "--json"]).await.ok()).unwrap();
        server.run(&[kind, "rollback", name, &history["items"][1]["revision"].to_string()]).await.ok();
        server.run(&[kind, "get", name]).await.ok();
    }
    server.run(&["plan", "apply", "sale", "--wait"]).await.ok();
    assert_eq!(server.run(&["rule", "get", "db"]).await.code, 3);
    server.run(&["plan", "undo", "sale"]).await.ok();
    assert!(server.run(&["rule", "history", "db", "--diff"]).await.ok().contains("+  \"limit\": 20"));
}

#[tokio::test]
async fn wait_returns_once_all_have_the_change_or_names_the_rest() {
    let server = start(&Backing::Embedded).await;
    put_bytes(&server.admin, "/configs/pool.yaml", "size: 1").await.ok();
    let pool = sdk([&server.url]).id("shop-1").connect().await.unwrap().config::<Pool>("pool.yaml").await.unwrap();
    assert!(with_file(&server, "config put pool.yaml FILE --wait", "size: 2").await.ok().contains("applied on 1 of 1"));
    assert_eq!(pool.get().size, 2);
    let rejected = with_file(&server, "config put pool.yaml FILE --rollout-percent=100 --wait", "size: many").await;
    assert!(rejected.code == 7 && rejected.stdout.contains("shop-1  test  rejected (staged)"), "{rejected:?}");
    server.run(&["config", "abort", "pool.yaml", "--wait=20s"]).await.ok();
}

#[tokio::test]
async fn watch_keeps_a_file_up_to_date_and_takes_back_what_its_command_refuses() {
    let server = start(&Backing::Embedded).await;
    put_bytes(&server.admin, "/configs/app.conf", "good 1\n").await.ok();
    let watcher = Process::spawn(server.command(&[
        "config",
        "watch",
        "app.conf",
        "kept.conf",
        "--",
        "grep",
        "-q",
        "good",
        "kept.conf",
    ]));
    let held = || std::fs::read_to_string(watcher.folder().join("kept.conf")).unwrap_or_default();
    eventually("the file is there", async || held() == "good 1\n").await;
    // Only root can give a file away, and only then is its owner at stake.
    let file = watcher.folder().join("kept.conf");
    drop(chown(&file, Some(1), Some(1)));
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    let access = || file.metadata().map(|found| (found.uid(), found.gid(), found.mode())).unwrap();
    let granted = access();
    for (text, state, kept) in
        [("good 2", "applied", "good 2"), ("bad", "rejected", "good 2"), ("good 3", "applied", "good 3")]
    {
        put_bytes(&server.admin, "/configs/app.conf", text).await.ok();
        let states = async || column(&server.admin.get("/configs/app.conf/proof").await.ok()["clients"], "state");
        eventually(state, async || states().await == [state]).await;
        assert_eq!((held(), access()), (kept.into(), granted));
    }
}

#[tokio::test]
async fn wait_does_not_confirm_a_change_that_was_replaced_meanwhile() {
    let server = start(&Backing::Embedded).await;
    put_bytes(&server.admin, "/configs/app.conf", "old").await.ok();
    let slow = "while [ -e hold ]; do sleep 0.05; done";
    let watcher = Process::spawn(server.command(&["config", "watch", "app.conf", "kept.conf", "--", "sh", "-c", slow]));
    let applied = async || server.admin.get("/configs/app.conf/proof").await.ok()["applied"] == 1;
    eventually("the watcher has it", applied).await;
    let hold = watcher.folder().join("hold");
    std::fs::write(&hold, "").unwrap();
    let aborting = async {
        let abort = async || server.admin.post("/configs/app.conf/abort", Value::Null).await.status == 200;
        eventually("the rollout is aborted", abort).await;
        std::fs::remove_file(&hold).unwrap();
    };
    let staging = with_file(&server, "config put app.conf FILE --rollout-percent 100 --wait", "new");
    let (waited, ()) = tokio::join!(staging, aborting);
    assert!(waited.code == 7 && waited.stderr.contains("has replaced this change"), "{waited:?}");
}

#[tokio::test]
async fn setting_a_switch_that_nothing_reads_warns_and_names_those_like_it() {
    let server = start(&Backing::Embedded).await;
    let client = sdk([&server.url]).connect().await.unwrap();
    let reviews = client.switch("reviews").await.unwrap();
    let is_seen = async || !reviews.is_degraded() && server.admin.get("/switches").await.text().contains("last_read");
    eventually("the read is reported", is_seen).await;
    server.admin.put("/switches/ads", json!({"degraded": false})).await.ok();
    let warning = async |name| {
        let output = server.run(&["switch", "degrade", name]).await;
        assert!(output.code == 0 && output.stdout.contains("is degraded"), "{output:?}");
        output.stderr
    };
    assert_eq!(
        warning("reveiws").await,
        "warning: the switch reveiws is new, and no client has read it, so this changes nothing yet. \
         Did you mean reviews?\n"
    );
    assert!(warning("reveiws").await.starts_with("warning: no client has read the switch reveiws"));
    assert!(warning("search").await.ends_with("nothing yet.\n"));
    assert_eq!(warning("reviews").await, "");
}

#[tokio::test]
async fn a_rollout_or_plan_is_acted_on_only_at_the_revision_given() {
    let server = start(&Backing::Embedded).await;
    let staged = server.admin.put("/switches/a?rollout_percent=5", json!({"degraded": true})).await.ok();
    let plan = server.admin.put("/plans/p", json!({"switches": {"b": {"degraded": true}}})).await.ok();
    let run = async |command: &str, revision: &Value| {
        server.run(&Vec::from_iter(format!("{command} --if-revision={revision}").split(' '))).await.code
    };
    for command in ["switch widen a 50", "switch promote a", "switch abort a", "plan apply p"] {
        assert_eq!(run(command, &json!(1)).await, 4, "{command}");
    }
    assert_eq!(run("switch widen a 50", &staged["rollout"]["revision"]).await, 0);
    assert_eq!(run("switch promote --wait a", &staged["rollout"]["revision"]).await, 0);
    assert_eq!(run("plan apply p", &plan["revision"]).await, 0);
}

#[tokio::test]
async fn times_are_shown_to_the_second_and_a_bad_one_is_answered_with_a_good_one() {
    let server = start(&Backing::Embedded).await;
    server.token("viewer").await;
    for command in [&["token", "list"][..], &["audit"], &["servers"]] {
        let table = server.run(command).await.ok();
        let times: Vec<_> = table.split_whitespace().filter(|word| word.contains(':') && word.ends_with('Z')).collect();
        assert!(!times.is_empty() && times.iter().all(|time| !time.contains('.')), "{table}");
    }
    for refusal in [
        server.run(&["generator", "create", "a", "--layout", "epoch=2020-01-01"]).await.stderr,
        server.admin.get("/audit?since=yesterday").await.text(),
        server.admin.get("/generators/default/range?from=1&to=2").await.text(),
    ] {
        assert!(refusal.contains("such as 2026-03-01T12:00:00Z"), "{refusal}");
    }
}

#[tokio::test]
async fn a_change_says_what_it_reverts_to_and_what_is_live() {
    let server = start(&Backing::Embedded).await;
    let timed = async |verb, name| server.run(&["switch", verb, name, "--revert-after=1h"]).await.ok();
    let plain = super::revision(server.admin.put("/switches/q", json!({"degraded": true})).await);
    for (verb, name, ending) in [
        ("degrade", "q", format!(" to revision {plain}, where it is also degraded.\n")),
        ("restore", "q", format!(" to revision {plain}, where it is degraded.\n")),
        ("degrade", "new", " to not existing.\n".into()),
    ] {
        let said = timed(verb, name).await;
        assert!(said.ends_with(&ending), "{said}");
    }
    server.admin.put("/switches/q", server.admin.get("/switches/q").await.ok()).await.ok();
    server.run(&["switch", "delete", "q"]).await.ok();
    assert!(timed("degrade", "q").await.ends_with(", where it is absent.\n"));

    let staged = with_file(&server, "config put a.txt FILE --rollout-percent=10", "a").await.ok();
    assert!(staged.starts_with("The config a.txt has no live version yet; revision "), "{staged}");
}

#[tokio::test]
async fn commands_of_other_features_take_a_reason_as_documents_do() {
    let server = start(&Backing::Embedded).await;
    let rules = r#"[{"resource": "a", "count": 1, "grade": 1}]"#;
    for (command, reason) in
        [("stock set shoes --total=1", "sale"), ("generator create web", "site"), ("import sentinel FILE", "move")]
    {
        with_file(&server, &format!("{command} -m {reason}"), rules).await.ok();
        assert!(column(&server.admin.get("/audit").await.ok()["items"], "reason").contains(&json!(reason)));
    }
    for command in ["isolate", "resume", "weight", "drain", "release", "clock clear", "switch drill"] {
        assert!(with_file(&server, &format!("{command} --help"), "").await.ok().contains("-m, --reason"), "{command}");
    }
}
