//! Servers whose wall clock is wrong.

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use floodwall_client::ErrorKind;
use floodwall_harness::{Backing, FakeClock, Server, eventually};
use floodwall_idgen::Preset;
use serde_json::Value;

use super::{assert_distinct, assert_rising, has_alert, ids_in, take, until_status};
use crate::{launch, sdk};

const HOUR: f64 = 3600.0;

async fn start_on(clock: &FakeClock) -> Server {
    clock.govern(launch(&Backing::Embedded)).env("FLOODWALL_NODE", "web-1").start().await
}

pub(crate) fn is_from_now(id: i64) -> bool {
    (Preset::Default.layout().decode(id).unwrap().time - Utc::now()).abs() < TimeDelta::minutes(1)
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_crash_and_a_clock_one_second_back_repeat_nothing() {
    let clock = FakeClock::new();
    // Two machine IDs, so that chance cannot keep the two runs apart.
    let two_machines = launch(&Backing::Embedded).env("FLOODWALL_ID_LAYOUT", "machine_bits=1,sequence_bits=4");
    let (mut server, mut ids) = (clock.govern(two_machines).start().await, Vec::new());
    for offset in [-1.0, 0.0] {
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(2) {
            ids.extend(take(&server.admin, "?count=1000").await);
        }
        clock.set(offset);
        server.restart().await;
    }
    assert_distinct(ids);
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_start_just_behind_the_report_waits_and_goes_on_above_it() {
    let clock = FakeClock::new();
    let mut server = start_on(&clock).await;
    let before = take(&server.admin, "").await[0];
    server.stop().await;
    clock.set(-1.8);
    server.restart().await;
    assert!(take(&server.admin, "").await[0] > before);
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_start_far_behind_the_report_refuses_ids_until_the_clock_is_mended() {
    let clock = FakeClock::new();
    let mut server = start_on(&clock).await;
    clock.set(-HOUR);
    server.restart().await;
    let refusal = server.admin.post("/ids", Value::Null).await;
    let detail = refusal.problem(503)["detail"].as_str().unwrap().to_owned();
    assert!(detail.starts_with("the clock of \"web-1\" is 59m "), "{detail}");
    assert!((3540..=3600).contains(&refusal.header("retry-after").unwrap().parse().unwrap()));
    assert!(has_alert(&server.admin, "ids_refused").await);
    assert_eq!(server.admin.metric("floodwall_ids_refusals_total").await, 1.0);
    server.token("service").await;

    // An application's right clock is an hour ahead of this server's, so it is told to try another.
    let client = sdk([&server.url]).connect().await.unwrap();
    let refusal = client.ids().local().await.unwrap_err();
    assert!(refusal.kind == ErrorKind::Unavailable && refusal.detail.contains("ahead of this server's"), "{refusal}");

    clock.set(0.0);
    assert!(is_from_now(ids_in(&until_status(&server.admin, 200).await.ok())[0]));
    assert!(!has_alert(&server.admin, "ids_refused").await);
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn an_operator_clears_a_report_that_a_wrong_clock_left() {
    let clock = FakeClock::new();
    clock.set(24.0 * HOUR);
    let mut server = start_on(&clock).await;
    clock.set(0.0);
    server.restart().await;
    let refused = server.run(&["id"]).await;
    assert!(refused.code == 6 && refused.stderr.contains("floodwall clock clear"), "{refused:?}");
    assert!(server.run(&["clock", "list"]).await.ok().contains("web-1"));

    assert_eq!(server.run(&["clock", "clear", "web-2"]).await.code, 3);
    server.run(&["clock", "clear", "web-1", "--reason", "a day ahead"]).await.ok();
    assert!(is_from_now(ids_in(&until_status(&server.admin, 200).await.ok())[0]));
    assert_eq!(server.admin.get("/audit?action=clock_report.clear").await.ok()["items"][0]["reason"], "a day ahead");
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_clock_that_keeps_jumping_back_costs_no_error_and_no_order() {
    let clock = FakeClock::new();
    let server = start_on(&clock).await;
    let (client, mut random) = (sdk([&server.url]).connect().await.unwrap(), fastrand::Rng::with_seed(7));
    let (mut ids, mut offset) = (Vec::new(), 0.0);
    while ids.len() < 1_000_000 {
        if random.bool() {
            offset -= 0.1;
            clock.set(offset);
        }
        ids.extend(client.ids().batch(5000).await.unwrap());
    }
    assert_rising(&ids);
    let steps_back = "floodwall_ids_clock_steps_total{direction=\"back\"}";
    eventually("the steps are counted", async || server.admin.metric(steps_back).await > 0.0).await;
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn past_the_last_date_ids_are_refused_with_that_date() {
    let clock = FakeClock::new();
    clock.set(70.0 * 366.0 * 24.0 * HOUR);
    let server = start_on(&clock).await;
    let refusal = server.admin.post("/ids", Value::Null).await.problem(409);
    assert!(refusal["detail"].as_str().unwrap().contains("2094-09-07"), "{refusal}");
    assert!(has_alert(&server.admin, "generator_ending").await);
}
