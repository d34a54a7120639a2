//! What holds on every page: it stays live, spares what the user is doing, and shows names as text.

use floodwall_harness::{Signal, eventually};
use serde_json::json;

use super::{AWKWARD, encoded, signed_in};

#[tokio::test]
#[ignore = "needs Chromium"]
async fn an_update_spares_focus_selection_and_drafts_and_an_outage_is_marked() {
    let (mut server, operator) = signed_in().await;
    let put = async |name: &str| server.admin.put(&format!("/switches/{name}"), json!({"degraded": false})).await.ok();
    put("middle").await;
    operator.click("Switches").await;
    operator.element("//*[@role='switch']").await;
    operator.script("document.querySelector('[role=switch]').focus(); getSelection().selectAllChildren(document.querySelector('td .name'))").await;
    put("earlier").await;
    operator.sees("earlier").await;
    assert_eq!(
        operator.script("return [document.activeElement.ariaLabel, String(getSelection())]").await,
        json!(["middle", "middle"])
    );

    let filter = operator.element("//input[@aria-label='Filter switches']").await;
    filter.send_keys("MID").await.unwrap();
    operator.element("//tbody[count(tr)=1]").await;
    assert!(operator.current_url().await.unwrap().as_str().ends_with("?switches=MID"));
    operator.click("Options").await;
    operator.fill("Reason", "half a thought").await;
    put("midnight").await;
    operator.sees("midnight").await;
    assert_eq!(operator.value_of("Reason").await, "half a thought");
    operator.assert_clean_console(&[]).await;

    server.process.signal(Signal::STOP);
    operator.sees("Connection lost").await;
    server.restart().await;
    eventually("it is live again", async || !operator.text().await.contains("Connection lost")).await;
    operator.confirm("Save").await;
    assert_eq!(server.admin.get("/switches/middle/history").await.ok()["items"][0]["reason"], "half a thought");
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn names_with_markup_quotes_and_chinese_show_as_text() {
    let (server, operator) = signed_in().await;
    let name = encoded(AWKWARD);
    let namespace = format!("namespace={name}");
    for (path, body) in [
        (format!("switches/{name}"), json!({"degraded": true, "description": AWKWARD})),
        (format!("rules/{name}"), json!({"kind": "rate", "resource": AWKWARD, "limit": 0})),
        (format!("configs/{name}"), json!(AWKWARD)),
        (format!("plans/{name}"), json!({"switches": {AWKWARD: null}})),
        (format!("stock/{name}"), json!({"total": 1})),
        (format!("services/{name}/instances/{name}"), json!({"address": "127.0.0.1:1", "ttl": "1h", "zone": AWKWARD})),
    ] {
        server.admin.put(&format!("/{path}?{namespace}"), body).await.ok();
    }
    let lists = ["", "switches", "rules", "configs", "plans", "stocks", "services", "audit", "search"];
    let details = ["switch", "rule", "config", "plan", "stock", "service", "traffic/resource", "history", "rule/edit"];
    for path in lists.into_iter().chain(details) {
        operator.visit(&format!("/{path}?{namespace}&name={name}&kind=config")).await;
        let main = operator
            .script("const main = document.querySelector('main'); return [main.innerText, main.querySelector('img')]")
            .await;
        assert!(main[0].as_str().unwrap().contains(AWKWARD) && main[1].is_null(), "{path}: {main}");
    }
    operator.visit(&format!("/switches?{namespace}")).await;
    let toggle = operator.element("//*[@role='switch']").await;
    assert_eq!(toggle.attr("aria-label").await.unwrap().unwrap(), AWKWARD);
    toggle.click().await.unwrap();
    operator.sees(&format!("Switch \"{AWKWARD}\" is back to normal")).await;
    operator.assert_clean_console(&[]).await;
}
