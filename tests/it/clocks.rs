//! Deadlines and IDs on servers whose wall clock steps, or is wrong from the start.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use floodwall_harness::{Backing, FakeClock, Server, eventually, stays};
use serde_json::{Value, json};

use crate::ids::{has_alert, is_from_now, take};
use crate::{launch, start};

const DAY: f64 = 86_400.0;
const TEN_YEARS: f64 = 3653.0 * DAY;

async fn start_wrong_by(seconds: f64, backing: &Backing) -> (FakeClock, Server) {
    let clock = FakeClock::new();
    clock.set(seconds);
    let server = clock.govern(launch(backing)).start().await;
    (clock, server)
}

/// Gives `name` a hold of 3 minutes and a degrade of 6 hours, and checks that the degrade ends by the real time.
async fn set_deadlines(server: &Server, name: &str) {
    server.admin.put(&format!("/stock/{name}"), json!({"total": 1, "hold": "3m"})).await.ok();
    server.admin.post(&format!("/stock/{name}/take"), json!({"buyer": "slow"})).await.ok();
    server.admin.put(&format!("/switches/{name}"), json!({"degraded": false})).await.ok();
    let degraded = server.admin.put(&format!("/switches/{name}?revert_after=6h"), json!({"degraded": true})).await.ok();
    let ends: DateTime<Utc> = serde_json::from_value(degraded["revert_at"].clone()).unwrap();
    assert!((ends - Utc::now() - TimeDelta::hours(6)).abs() < TimeDelta::minutes(1), "{degraded}");
}

async fn assert_deadlines_stand(server: &Server, names: &[&str]) {
    stays(Duration::from_secs(2), "the holds and the degrades stand", async || {
        let mut stand = true;
        for name in names {
            stand &= server.admin.get(&format!("/stock/{name}")).await.ok()["left"] == 0;
            stand &= server.admin.get(&format!("/switches/{name}")).await.ok()["revert_at"].is_string();
        }
        stand
    })
    .await;
}

async fn issues_from_now(server: &Server) -> bool {
    is_from_now(take(&server.admin, "").await[0])
}

async fn steps_end_nothing_early(backing: Backing) {
    let (clock, server) = start_wrong_by(0.0, &backing).await;
    set_deadlines(&server, "before").await;
    let replaced = server.token("viewer").await;
    server.admin.post("/tokens/viewer/rotate?grace=3m", Value::Null).await.ok();
    for (name, step) in [("far-ahead", 2.0 * DAY), ("ahead", 240.0), ("behind", -240.0), ("far-behind", -2.0 * DAY)] {
        clock.set(step);
        assert!(has_alert(&server.admin, "clock_jumped").await, "{name}");
        set_deadlines(&server, name).await;
        assert_deadlines_stand(&server, &["before"]).await;
        assert!(issues_from_now(&server).await, "{name}");
        server.admin.with_token(&replaced).get("/switches").await.ok();
    }
    clock.set(0.0);
    eventually("the alert is over", async || !has_alert(&server.admin, "clock_jumped").await).await;
    assert_deadlines_stand(&server, &["far-ahead", "ahead", "behind", "far-behind"]).await;
    let trail = server.admin.get("/audit?action=stock.put").await.ok();
    let subjects: Vec<_> = trail["items"].as_array().unwrap().iter().map(|entry| &entry["subject"]).collect();
    assert_eq!(subjects, ["far-behind", "behind", "ahead", "far-ahead", "before"], "{trail}");
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn steps_end_nothing_early_on_the_embedded_store() {
    steps_end_nothing_early(Backing::Embedded).await;
}

#[tokio::test]
#[ignore = "needs etcd and faketime"]
async fn steps_end_nothing_early_on_etcd() {
    steps_end_nothing_early(Backing::etcd().await).await;
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_step_back_holds_up_no_deadline_and_a_restart_takes_the_new_time() {
    let (clock, mut server) = start_wrong_by(0.0, &Backing::Embedded).await;
    server.admin.put("/stock/shoes", json!({"total": 1, "hold": "2s"})).await.ok();
    server.admin.post("/stock/shoes/take", json!({"buyer": "gone"})).await.ok();
    clock.set(-DAY);
    eventually("the hold lapses", async || server.admin.get("/stock/shoes").await.ok()["left"] == 1).await;

    clock.set(DAY);
    server.restart().await;
    assert!(!issues_from_now(&server).await && !has_alert(&server.admin, "clock_jumped").await);
}

#[tokio::test]
#[ignore = "needs etcd and faketime"]
async fn a_server_that_starts_with_a_wrong_clock_goes_by_its_peers_time_even_once_it_leads() {
    for error in [TEN_YEARS, 240.0, -DAY] {
        let backing = Backing::etcd().await;
        let mut right = start(&backing).await;
        set_deadlines(&right, "before").await;
        let daily = json!({"kind": "rate", "resource": "sms", "limit": 1, "per": "1d"});
        right.admin.put("/rules/sms", daily).await.ok();
        right.admin.post("/check", json!({"resource": "sms"})).await.ok();

        let (clock, wrong) = start_wrong_by(error, &backing).await;
        assert!(issues_from_now(&wrong).await, "{error}");
        right.stop().await;
        eventually("it leads and counts", async || {
            wrong.admin.metric("floodwall_leader").await + wrong.admin.metric("floodwall_limits_owned").await == 2.0
        })
        .await;
        set_deadlines(&wrong, "after").await;
        assert_deadlines_stand(&wrong, &["before", "after"]).await;
        assert_eq!(wrong.admin.post("/check", json!({"resource": "sms"})).await.status, 429);
        assert!(has_alert(&wrong.admin, "clock_jumped").await);
        clock.set(0.0);
        assert!(!has_alert(&wrong.admin, "clock_jumped").await);
    }
}

#[tokio::test]
#[ignore = "needs etcd and faketime"]
async fn a_wrong_common_time_ends_with_a_rolling_restart_once_the_clocks_are_mended() {
    let backing = Backing::etcd().await;
    let (clock, mut first) = start_wrong_by(-DAY, &backing).await;
    let mut second = start(&backing).await;
    assert!(!issues_from_now(&second).await && has_alert(&first.admin, "clock_jumped").await);
    clock.set(0.0);
    for server in [&mut first, &mut second] {
        server.restart().await;
        assert!(issues_from_now(server).await);
    }
}

#[tokio::test]
#[ignore = "needs etcd and faketime"]
async fn a_server_that_is_behind_its_own_report_misleads_no_other_and_takes_their_time() {
    let backing = Backing::etcd().await;
    let (clock, mut first) = start_wrong_by(0.0, &backing).await;
    clock.set(-DAY);
    first.restart().await;
    first.admin.post("/ids", Value::Null).await.problem(503);
    let second = start(&backing).await;
    eventually("it issues again", async || first.admin.post("/ids", Value::Null).await.status == 200).await;
    assert!(issues_from_now(&first).await && issues_from_now(&second).await);
}
