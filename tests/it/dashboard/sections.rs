//! Services, IDs, stock, tokens, the audit trail and servers.

use floodwall_harness::{Rest, eventually};
use serde_json::json;

use super::signed_in;

#[tokio::test]
#[ignore = "needs Chromium"]
async fn instances_are_weighed_drained_and_released_from_a_hold() {
    let (server, operator) = signed_in().await;
    operator.click("Services").await;
    operator.sees("floodwall register").await;
    let register = async |service: &str, id: &str, ttl: &str| {
        let instance = json!({"address": "127.0.0.1:1", "ttl": ttl});
        server.admin.put(&format!("/services/{service}/instances/{id}"), instance).await.ok();
    };
    register("shop", "shop-1", "1h").await;
    for id in ["a", "b", "c"] {
        register("silent", id, "2s").await;
    }
    let client = crate::sdk([&server.url]).connect().await.unwrap();
    let shop = client.service("shop").await.unwrap();
    operator.press("//td/a[.='shop']").await;
    operator.sees(client.id()).await;
    operator.click("Weight").await;
    operator.fill("Weight", "7").await;
    operator.confirm("Set the weight").await;
    assert_eq!(server.admin.get("/services/shop").await.ok()["instances"][0]["weight"], 7);
    operator.click("Isolate").await;
    operator.confirm("Isolate").await;
    operator.sees("shop-1 is drained: 1 caller confirmed").await;
    assert!(shop.instances().is_empty());
    operator.click("Resume").await;
    eventually("the caller has it back", async || !shop.instances().is_empty()).await;

    operator.click("Overview").await;
    operator.sees("3 of 3 instances of silent are silent").await;
    operator.click("Release the hold").await;
    operator.confirm("Evict the suspects").await;
    assert_eq!(server.admin.get("/services/silent").await.ok()["instances"], json!([]));
    operator.assert_clean_console(&[]).await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn ids_stock_tokens_audit_servers_and_search_each_do_their_job() {
    const ID: &str = "636507967185264641";
    let (server, operator) = signed_in().await;
    operator.click("IDs").await;
    operator.fill("ID", &format!("{ID}\n")).await;
    operator.element(&format!("//dd[.='{ID}']")).await;
    let machine = server.admin.get(&format!("/ids/{ID}")).await.ok()["machine"].clone();
    operator.element(&format!("//dt[.='Machine']/following-sibling::dd[1][.='{machine}']")).await;
    operator.click("Take an ID").await;
    operator.element(&format!("//dd/code[.!='{ID}']")).await;

    operator.click("Stock").await;
    operator.click("New stock").await;
    operator.fill("Name", "shoes").await;
    operator.fill("Total", "1").await;
    operator.confirm("Save the stock").await;
    server.admin.post("/stock/shoes/take", json!({"buyer": "u42"})).await.ok();
    operator.sees("sold out").await;
    operator.element("//body").await.send_keys("/").await.unwrap();
    operator.active_element().await.unwrap().send_keys("SHO\n").await.unwrap();
    operator.element("//h1[.='Search']").await;
    operator.click("shoes").await;
    operator.sees("u42").await;

    operator.click("Tokens").await;
    operator.click("New token").await;
    operator.fill("Name", "night-shift").await;
    operator.confirm("Make the token").await;
    let secret = operator.element("//*[@id='toasts']//pre").await.text().await.unwrap();
    let viewer = Rest::anonymous(&server.url).with_token(&secret);
    viewer.get("/switches").await.ok();
    operator.press("//tr[contains(., 'night-shift')]//a[.='Revoke']").await;
    operator.confirm("Revoke the token").await;
    viewer.get("/switches").await.problem(401);

    operator.click("Audit trail").await;
    operator.fill("Action", "token.revoke\n").await;
    operator.element("//tbody[count(tr)=1][contains(., 'night-shift')]").await;
    operator.click("Servers").await;
    operator.sees(&server.url).await;

    server.admin.put("/switches/theirs?namespace=team", json!({"degraded": false})).await.ok();
    operator.click("Switches").await;
    operator.sees("No switches yet").await;
    operator.press("//summary[starts-with(@aria-label, 'Namespace')]").await;
    operator.click("team").await;
    operator.sees("theirs").await;
    operator.press("//summary[.='admin']").await;
    operator.assert_clean_console(&[]).await;
    operator.click("Sign out").await;
    operator.field("Token").await;
}
