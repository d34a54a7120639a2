//! `floodwall import sentinel`.

use floodwall_harness::{Backing, Output, Server, on_both_stores};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::start;

on_both_stores!(importing_twice_changes_nothing, an_edited_rule_replaces_its_old_self_and_no_other);

const FLOW: &str = "\u{feff}// for the sale\r\n[{\"resource\": \"GET:/orders\", \"count\": \"20\"},]\r\n";
const BREAKER: &str =
    r#"[{"resource": "pay", "strategy": 2, "threshold": 3, "retryTimeoutMs": 1500, "statIntervalMs": 1000}]"#;

/// Imports files of these names and contents.
async fn import(server: &Server, files: &[(&str, &str)], options: &[&str]) -> Output {
    let (folder, mut command) = (TempDir::new().unwrap(), server.command(&["import", "sentinel"]));
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
        command.arg(name);
    }
    command.args(options).current_dir(folder.path());
    Output::of(command).await
}

async fn rules(server: &Server) -> Vec<Value> {
    server.admin.get("/rules?limit=10000").await.ok()["items"].as_array().unwrap().clone()
}

async fn importing_twice_changes_nothing(backing: Backing) {
    let server = start(&backing).await;
    let (flow, breaker) = (("a.json", FLOW), ("b.json", BREAKER));
    let shown = import(&server, &[flow, breaker], &["--dry-run"]).await.ok();
    assert!(shown.contains("b.json: go/circuit-breaker, 1 rule") && shown.contains("Would be: 2 created"), "{shown}");
    assert!(rules(&server).await.is_empty());

    import(&server, &[flow, breaker], &[]).await.ok();
    let saved = rules(&server).await;
    let fields = json!([saved[0]["open_for"], saved[0]["error_count"], saved[1]["resource"], saved[1]["limit"]]);
    assert_eq!(fields, json!(["1500ms", 3, "GET:/orders", 20]));

    let again: Value = serde_json::from_str(&import(&server, &[breaker, flow], &["--json"]).await.ok()).unwrap();
    assert_eq!([&again["rules"][0]["change"], &again["rules"][1]["change"]], ["none", "none"]);
    assert_eq!(rules(&server).await, saved);
}

async fn an_edited_rule_replaces_its_old_self_and_no_other(backing: Backing) {
    let server = start(&backing).await;
    let limits = async || {
        let mut limits: Vec<_> = rules(&server).await.iter().map(|rule| rule["limit"].as_u64().unwrap()).collect();
        limits.sort();
        limits
    };
    let own = json!({"kind": "rate", "resource": "GET:/orders", "limit": 99});
    server.admin.put("/rules/sentinel.mine", own).await.ok();
    import(&server, &[("a.json", FLOW)], &[]).await.ok();
    let keyed = ("k.json", r#"[{"resource": "GET:/orders", "paramIdx": 0, "count": 1}]"#);
    let named_alike = ("n.json", r#"[{"resource": "GET-orders", "count": 2}]"#);
    import(&server, &[keyed, named_alike], &[]).await.ok();

    let edited = [("a.json", &*FLOW.replace("20", "50"))];
    let shown = import(&server, &edited, &["--dry-run"]).await.ok();
    assert!(shown.contains("1 deleted") && shown.contains("also stay in force"), "{shown}");
    assert_eq!(limits().await, [1, 2, 20, 99]);
    import(&server, &edited, &[]).await.ok();
    assert_eq!(limits().await, [1, 2, 50, 99]);
    import(&server, &edited, &["--prune"]).await.ok();
    assert_eq!(limits().await, [50, 99]);
}

#[tokio::test]
async fn a_rule_that_is_left_out_is_named_and_changes_the_exit_code() {
    let server = start(&Backing::Embedded).await;
    let files =
        [("s.json", r#"[{"qps": 10, "avgRt": 200}]"#), ("f.json", r#"[{"resource": "\u001b[2J", "count": 1}]"#)];
    let Output { code, stdout, .. } = import(&server, &files, &[]).await;
    assert!(
        code == 8 && stdout.contains("s.json, rule 1: unsupported: `avgRt`") && !stdout.contains('\u{1b}'),
        "{stdout}"
    );
    assert_eq!(rules(&server).await.len(), 1);
}

#[tokio::test]
async fn one_unreadable_file_stops_the_whole_import() {
    let server = start(&Backing::Embedded).await;
    let Output { code, stderr, .. } = import(&server, &[("a.json", FLOW), ("b.json", "[\n{")], &[]).await;
    assert!(code == 2 && stderr.contains("b.json") && stderr.contains("line 2"), "{stderr}");
    assert_eq!(import(&server, &[("a.json", FLOW)], &["missing.json"]).await.code, 2);
    assert!(rules(&server).await.is_empty());
}

#[tokio::test]
async fn prune_sees_past_the_first_page_of_rules() {
    let server = start(&Backing::Embedded).await;
    let many = Value::from_iter((0..1100).map(|number| json!({"resource": number, "count": 1}))).to_string();
    import(&server, &[("a.json", &many)], &[]).await.ok();
    assert!(import(&server, &[("a.json", "[]")], &["--prune", "--dry-run"]).await.ok().contains("1100 deleted"));
}
