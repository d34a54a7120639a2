//! Switches, rules, config files and plans.

use floodwall_harness::{Reply, eventually};
use reqwest::Method;
use serde_json::json;

use super::signed_in;

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_switch_is_toggled_proved_undone_timed_and_drilled() {
    let (server, operator) = signed_in().await;
    let client = crate::sdk([&server.url]).connect().await.unwrap();
    let switch = client.switch("reviews").await.unwrap();
    assert!(!switch.is_degraded());
    operator.click("Switches").await;
    operator.press("//*[@role='switch'][@aria-label='reviews'][@aria-checked='false']").await;
    eventually("the client follows", async || switch.is_degraded()).await;
    operator.sees("applied on 1 of 1").await;
    operator.click("Undo").await;
    eventually("the client follows the undo", async || !switch.is_degraded()).await;

    operator.element("//*[@role='switch'][@aria-checked='false']").await;
    operator.click("Options").await;
    operator.fill("Undo after", "soon").await;
    operator.click("Save").await;
    operator.sees_error_beside("Undo after", "duration").await;
    operator.fill("Undo after", "1h").await;
    operator.confirm("Save").await;
    operator.click("Overview").await;
    operator.sees("goes back by itself in 60 min").await;
    operator.click("Keep the change").await;
    operator.sees("stays as it is").await;
    assert_eq!(server.admin.get("/switches/reviews").await.ok().get("revert_at"), None);
    operator.press("//*[@role='switch'][@aria-checked='true']").await;
    operator.sees("All is well").await;

    operator.visit("/switch?name=reviews").await;
    operator.sees(client.id()).await;
    operator.click("Run a drill").await;
    operator.fill("Duration", "3s").await;
    operator.confirm("Start the drill").await;
    eventually("the drill reaches the client", async || switch.is_degraded()).await;
    operator.sees("passed").await;

    operator.visit("/switch/edit").await;
    operator.fill("Name", "reviews").await;
    operator.click("Save").await;
    operator.sees_error_beside("Name", "exists already").await;
    operator.fill("Name", " reviews").await;
    operator.click("Save").await;
    operator.sees("must not start or end with a space").await;
    operator.assert_clean_console(&[400, 412]).await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_rule_is_explained_checked_saved_and_forced_and_a_plan_is_applied() {
    let (server, operator) = signed_in().await;
    operator.click("Rules").await;
    operator.click("New rule").await;
    operator.click("Concurrency").await;
    operator.fill("Calls at once", "many").await;
    operator.fill("Resource", "db").await;
    operator.sees_error_beside("Calls at once", "many").await;
    operator.fill("Calls at once", "20").await;
    operator.sees("Allow 20 calls at once to db, and refuse the rest.").await;
    operator.fill("Name", "db-limit").await;
    operator.confirm("Save the rule").await;
    let saved = server.admin.get("/rules/db-limit").await.ok();
    assert_eq!(
        saved,
        json!({"name": "db-limit", "revision": saved["revision"], "kind": "concurrency", "resource": "db", "limit": 20})
    );

    server.admin.put("/rules/fuse", json!({"kind": "breaker", "resource": "pay", "error_ratio": 0.5})).await.ok();
    operator.visit("/rule?name=fuse").await;
    operator.click("Force open").await;
    operator.sees("forced open").await;
    assert_eq!(server.admin.get("/rules/fuse").await.ok()["force"], "open");

    operator.click("Plans").await;
    operator.click("New plan").await;
    operator.fill("Name", "sale").await;
    operator.confirm("Save the plan").await;
    operator.click("Apply").await;
    operator.confirm("Apply the plan").await;
    assert_eq!(server.admin.get("/switches/reviews").await.ok()["degraded"], true);
    operator.press("//td/a[.='Undo']").await;
    operator.confirm("Undo the plan").await;
    server.admin.get("/switches/reviews").await.problem(404);
    operator.assert_clean_console(&[400]).await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_config_keeps_its_bytes_and_a_conflict_keeps_the_draft() {
    const FILE: &str = "\n\u{feff}a = 1\r\nb = </textarea> &amp;\r\n\r\n";
    let (server, operator) = signed_in().await;
    let put = async |body: &'static str| {
        Reply::to(server.admin.request(Method::PUT, "/configs/app.conf").body(body)).await.ok()
    };
    let stored = async || server.admin.get("/configs/app.conf").await.text();
    put(FILE).await;
    operator.visit("/config/edit?name=app.conf").await;
    operator.sees("No difference").await;
    operator.click("Publish").await;
    operator.element("//*[@id='toasts'][contains(., 'Nothing has changed')]").await;
    assert_eq!(stored().await, FILE);

    operator.click("Edit").await;
    operator.field("Content").await.send_keys("c = 3\n").await.unwrap();
    operator.sees("+c = 3").await;
    let theirs = put("someone else's\n").await["revision"].clone();
    operator.click("Publish").await;
    operator.sees("someone else has changed it").await;
    assert!(operator.value_of("Content").await.ends_with("c = 3\n"));
    assert_eq!(stored().await, "someone else's\n");
    operator.field(&format!("Replace revision {theirs} with my draft")).await.click().await.unwrap();
    operator.press("//button[.='Publish']").await;
    operator.element("//h2[.='Live version']").await;
    assert_eq!(stored().await, format!("{FILE}c = 3\r\n"));

    operator.click("History").await;
    operator.click("Roll back to this").await;
    operator.confirm("Roll back").await;
    assert_eq!(stored().await, "someone else's\n");

    operator.visit("/config/edit?name=app.conf").await;
    operator.fill("Content", "staged").await;
    operator.unfold("Roll out in stages").await;
    operator.fill("Percent of clients", "10").await;
    operator.press("//button[.='Publish']").await;
    operator.click("Widen").await;
    operator.fill("Percent of clients", "50").await;
    operator.confirm("Widen").await;
    assert_eq!(stored().await, "someone else's\n");
    operator.click("Promote").await;
    eventually("it is live", async || stored().await == "staged").await;
    operator.assert_clean_console(&[412]).await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_draft_outlives_escape_and_a_replacement_is_offered_once() {
    const ESCAPE: &str = "\u{e00c}";
    let (server, operator) = signed_in().await;
    let put = async |limit| {
        server.admin.put("/rules/db", json!({"kind": "concurrency", "resource": "db", "limit": limit})).await.ok()
    };
    put(1).await;
    operator.click("Rules").await;
    operator.click("Edit").await;
    operator.fill("Calls at once", &format!("20{ESCAPE}")).await;
    operator.dismiss_alert().await.unwrap();
    assert_eq!(operator.value_of("Calls at once").await, "20");
    operator.field("Calls at once").await.send_keys(ESCAPE).await.unwrap();
    operator.accept_alert().await.unwrap();
    operator.element("//dialog[not(@open)]").await;

    operator.visit("/rule/edit?name=db").await;
    operator.fill("Calls at once", "30").await;
    let theirs = put(2).await["revision"].clone();
    operator.click("Save the rule").await;
    operator.sees("someone else has changed it").await;
    operator.field(&format!("Replace revision {theirs} with my draft")).await.click().await.unwrap();
    operator.click("Save the rule").await;
    operator.sees("is saved").await;
    assert_eq!(server.admin.get("/rules/db").await.ok()["limit"], 30);
    assert!(!operator.text().await.contains("Replace revision"));
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_plan_that_has_changed_since_it_was_shown_is_not_applied() {
    let (server, operator) = signed_in().await;
    let put =
        async |name: &str| server.admin.put("/plans/p", json!({"switches": {name: {"degraded": true}}})).await.ok();
    put("ads").await;
    operator.click("Plans").await;
    operator.click("Apply").await;
    operator.element("//dialog//a[.='ads']").await;
    put("checkout").await;
    operator.click("Apply the plan").await;
    operator.sees("read it again").await;
    server.admin.get("/switches/checkout").await.problem(404);
}
