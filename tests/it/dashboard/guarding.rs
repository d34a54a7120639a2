//! Who gets in, over plain HTTP.

use floodwall_harness::{ADMIN_TOKEN, Backing, Browser, Reply, Rest, Server, on_both_stores};
use reqwest::Method;
use serde_json::json;

on_both_stores!(no_page_or_form_works_without_a_sign_in, a_role_sees_and_does_only_what_it_may);

const PAGES: [&str; 13] = [
    "",
    "traffic",
    "services",
    "switches",
    "rules",
    "plans",
    "configs",
    "ids",
    "stocks",
    "audit",
    "servers",
    "search",
    "switch?name=reviews",
];
const TOGGLE: &str = "switch/toggle?name=reviews&degraded=true";

struct Session {
    rest: Rest,
    cookie: String,
}

impl Session {
    fn none(server: &Server) -> Self {
        Self { rest: Rest::anonymous(&server.url), cookie: "other=1".into() }
    }

    async fn of(server: &Server, token: &str) -> Self {
        let reply = Self::none(server).post(&format!("sign-in?token={token}")).await;
        let cookie = reply.header("set-cookie").unwrap();
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax") && !cookie.contains(token), "{cookie}");
        Self { cookie: cookie.split(';').next().unwrap().into(), ..Self::none(server) }
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.rest.request(method, &format!("//{path}")).header("cookie", &self.cookie)
    }

    async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::POST, path).header("floodwall-script", "1")).await
    }
}

async fn no_page_or_form_works_without_a_sign_in(backing: Backing) {
    let server = crate::start(&backing).await;
    let stranger = Session::none(&server);
    for path in PAGES.into_iter().chain(["tokens", "rule/edit", "no-such-page", "assets/other.js"]) {
        let reply = stranger.get(path).await;
        assert!(reply.status == 303 && reply.body.is_empty(), "{path}: {reply:?}");
        assert!(reply.header("location").unwrap().starts_with("/sign-in"));
    }
    assert_eq!(stranger.post(TOGGLE).await.status, 401);
    assert_eq!(stranger.post("sign-in?token=not-a-token-at-all").await.status, 401);
    let policy = stranger.get("sign-in").await.header("content-security-policy").unwrap().to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");

    // Another site can make the browser send the cookie, but not the script's header.
    let admin = Session::of(&server, ADMIN_TOKEN).await;
    assert_eq!(Reply::to(admin.request(Method::POST, TOGGLE)).await.status, 403);
    assert_eq!(admin.get(TOGGLE).await.status, 405);
    server.admin.get("/switches/reviews").await.problem(404);
    admin.post(TOGGLE).await.ok();
    assert_eq!(server.admin.get("/switches/reviews").await.ok()["degraded"], true);

    // A link that offers to degrade still does so once someone else has.
    assert!(admin.get("switch/edit?name=reviews&degraded=true").await.text().contains("value=\"true\" selected"));
    server.admin.put("/switches/reviews?revert_after=1h", json!({"degraded": false})).await.ok();
    assert!(admin.post(TOGGLE).await.text().contains("Its timer is cancelled."));

    admin.post("sign-out").await.ok();
    assert_eq!(admin.get("switches").await.status, 303);
}

async fn a_role_sees_and_does_only_what_it_may(backing: Backing) {
    let server = crate::start(&backing).await;
    server.admin.put("/switches/reviews", json!({"degraded": false})).await.ok();
    server.admin.put("/switches/own?namespace=team", json!({"degraded": false})).await.ok();
    let viewer = Session::of(&server, &server.token("viewer").await).await;
    for path in PAGES {
        let page = viewer.get(path).await;
        assert_eq!(page.status, 200, "{path}");
        let controls = ["role=\"switch\"", "aria-haspopup", "/edit", "/tokens"];
        assert_eq!(controls.iter().find(|control| page.text().contains(**control)), None, "{path}");
    }
    assert_eq!(
        [viewer.get("tokens").await, viewer.get("rule/edit").await, viewer.post(TOGGLE).await]
            .map(|reply| reply.status),
        [403; 3]
    );

    let made =
        server.admin.post("/tokens", json!({"name": "team", "role": "operator", "namespace": "team"})).await.ok();
    let bound = Session::of(&server, made["token"].as_str().unwrap()).await;
    for path in PAGES {
        assert_eq!(bound.get(path).await.status, 200, "{path}");
    }
    let switches = bound.get("switches").await.text();
    assert!(switches.contains("aria-label=\"own\"") && !switches.contains("reviews"));
    assert_eq!(bound.get("switches?namespace=default").await.status, 403);
    // A reading that another visitor has just got is no way round the permission.
    assert_eq!(viewer.get("traffic").await.status, 200);
    assert_eq!(bound.get("traffic?namespace=default").await.status, 403);
    server.admin.delete("/tokens/team").await.ok();
    assert_eq!(bound.get("switches").await.status, 303);
}

#[tokio::test]
async fn a_rollout_is_steered_only_at_the_revision_that_was_shown() {
    let server = crate::start(&Backing::Embedded).await;
    let admin = Session::of(&server, ADMIN_TOKEN).await;
    let stage = async || server.admin.put("/switches/a?rollout_percent=5", json!({"degraded": true})).await.ok();
    stage().await;
    let page = admin.get("switch?name=a").await.text().replace("&#38;", "&").replace("&amp;", "&");
    server.admin.post("/switches/a/abort", json!(null)).await.ok();
    stage().await;
    for step in ["widen", "promote", "abort"] {
        let url = page.split('"').find(|url| url.starts_with(&format!("/document/{step}?"))).unwrap();
        assert_eq!(admin.post(&format!("{}&percent=50", &url[1..])).await.status, 412, "{url}");
    }
}

#[tokio::test]
async fn a_filtered_list_follows_each_change() {
    let server = crate::start(&Backing::Embedded).await;
    let admin = Session::of(&server, ADMIN_TOKEN).await;
    let is_found = async || admin.get("rules?rules=pAY").await.text().contains("/rule?name=fuse");
    for (resource, found) in [("Payments", true), ("search", false), ("repay", true)] {
        server.admin.put("/rules/fuse", json!({"kind": "timeout", "resource": resource, "after": "1s"})).await.ok();
        assert_eq!([is_found().await, is_found().await], [found; 2], "{resource}");
    }
    server.admin.delete("/rules/fuse").await.ok();
    assert!(!is_found().await);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn the_sign_in_link_outlasts_previews_and_works_once() {
    let server = crate::launch(&Backing::Embedded).env("FLOODWALL_ADMIN_TOKEN", "").start().await;
    let log = server.process.log();
    let link = log.split_whitespace().find(|word| word.contains("/sign-in?code=")).unwrap();
    let (stranger, path) = (Session::none(&server), link.rsplit('/').next().unwrap());
    assert_eq!(stranger.get(path).await.header("set-cookie"), None);
    let browser = Browser::open().await;
    browser.goto(link).await.unwrap();
    browser.click("Sign in").await;
    browser.element("//nav").await;
    assert_eq!(stranger.post(path).await.status, 401);
}
