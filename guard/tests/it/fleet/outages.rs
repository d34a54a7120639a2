//! Members without their pool, and pools that take over.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodwall_guard::fleet::Succession;
use floodwall_guard::{Call, Rule};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Fleet, PATIENCE, assert_within, passes, total};
use crate::rig::{ALGORITHMS, BURSTING, ms, rule};

#[tokio::test(start_paused = true)]
async fn with_the_owner_frozen_one_call_waits_briefly_and_each_client_keeps_its_share() {
    for algorithm in ALGORITHMS {
        let mut fleet = Fleet::new([rule("rate", json!({"limit": 100, "algorithm": algorithm}))]);
        let clients = fleet.clients::<10>();
        clients.iter().for_each(|client| fleet.offer(client, Call::to("r"), 100, 0));
        total(&clients, 2).await;
        *fleet.pool.lock() = None;
        total(&clients, 2).await;
        passes(&clients, 10).await.into_iter().for_each(|passed| assert_within(passed, 90..=110, algorithm));
        assert!(clients.iter().all(|client| client.member.standing().cut_off_for.is_some()));
    }
    let mut fleet = Fleet::new([rule("rate", json!({"limit": 100}))]);
    let [client] = fleet.clients();
    sleep(ms(10)).await;
    *fleet.pool.lock() = None;
    for expected in [PATIENCE, Duration::ZERO, Duration::ZERO] {
        let started = Instant::now();
        drop(client.guard.enter("r").await.expect("it is within the share"));
        assert_eq!(started.elapsed(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_pool_leaves_room_for_those_that_it_hears_but_cannot_answer() {
    for algorithm in ALGORITHMS {
        let mut fleet = Fleet::new([rule("rate", json!({"limit": 1000, "algorithm": algorithm}))]);
        let clients = fleet.clients::<4>();
        clients.iter().for_each(|client| fleet.offer(client, Call::to("r"), 1500, 0));
        total(&clients, 2).await;
        for are_lost in [true, false] {
            clients[..2].iter().for_each(|client| client.loses_replies.store(are_lost, Relaxed));
            total(&clients, 3).await;
            assert_within(total(&clients, 20).await, 19_000..=20_600, algorithm);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_pool_leaves_room_for_the_silent_for_15_seconds() {
    for algorithm in ALGORITHMS {
        let mut fleet = Fleet::new([rule("rate", json!({"limit": 1000, "algorithm": algorithm}))]);
        let clients = fleet.clients::<4>();
        clients.iter().for_each(|client| fleet.offer(client, Call::to("r"), 1500, 0));
        total(&clients, 2).await;
        clients[..2].iter().for_each(|client| client.is_cut.store(true, Relaxed));
        total(&clients, 3).await;
        assert_within(total(&clients, 10).await, 9_500..=10_300, algorithm);
        total(&clients, 4).await;
        assert_within(total(&clients[2..], 5).await, 4_800..=5_200, algorithm);
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_gives_no_second_burst_and_leaves_room_for_those_who_have_not_come() {
    for algorithm in ALGORITHMS {
        let mut fleet = Fleet::new([rule("rate", json!({"limit": 1000, "algorithm": algorithm}))]);
        let clients = fleet.clients::<4>();
        clients.iter().for_each(|client| fleet.offer(client, Call::to("r"), 1500, 0));
        total(&clients, 2).await;
        *fleet.pool.lock() = None;
        clients[0].is_cut.store(true, Relaxed);
        let mut seconds = Vec::new();
        for second in 0..14 {
            if second == 5 {
                fleet.start_pool(2, Succession::Takeover);
            }
            seconds.push(total(&clients, 1).await);
        }
        assert_within(seconds.iter().sum(), 12_500..=15_000, algorithm);
        assert!(seconds.iter().all(|passed| *passed > 300), "{algorithm}: {seconds:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_used_during_an_outage_is_counted_afterwards() {
    let mut fleet = Fleet::new([rule("rate", json!({"limit": 100, "per": "30d"}))]);
    let clients = fleet.clients::<2>();
    for client in clients.iter().cycle().take(20) {
        drop(client.guard.enter("r").await.expect("a permit"));
        sleep(ms(300)).await;
    }
    clients[0].is_cut.store(true, Relaxed);
    fleet.offer(&clients[0], Call::to("r"), 100, 0);
    let alone = total(&clients, 5).await;
    assert_within(alone, 38..=41, "half of what was left");
    clients[0].is_cut.store(false, Relaxed);
    assert_eq!(total(&clients, 5).await, 80 - alone);
}

#[tokio::test(start_paused = true)]
async fn a_dead_clients_places_come_back_and_a_successor_learns_those_of_the_living() {
    let mut fleet = Fleet::new([rule("concurrency", json!({"limit": 2, "queue": 1, "max_wait": "1m"}))]);
    let [dying, living, waiting] = fleet.clients();
    let _held = [dying.guard.enter("r").await, living.guard.enter("r").await].map(|held| held.expect("a place"));
    sleep(ms(1000)).await;
    fleet.start_pool(2, Succession::Handover);
    sleep(ms(2000)).await;
    dying.is_cut.store(true, Relaxed);
    let started = Instant::now();
    let _place = waiting.guard.enter("r").await.expect("the dead client's place");
    assert_within(started.elapsed().as_secs(), 14..=15, "seconds in the queue");
}

#[tokio::test(start_paused = true)]
async fn in_a_long_outage_keys_that_have_gone_leave_room_for_new_ones() {
    let mut fleet = Fleet::new([rule("rate", json!({"limit": 10, "per_key": true, "max_keys": 1e6}))]);
    let [client] = fleet.clients();
    client.is_cut.store(true, Relaxed);
    drop(client.guard.enter(Call::to("r").key("first")).await);
    for wave in 0..3 {
        let passes = |key: &u32| client.guard.try_enter(Call::to("r").key(&*format!("{wave}-{key}"))).is_ok();
        assert_eq!((0..70_000).filter(passes).count(), 70_000, "wave {wave}");
        sleep(ms(3000)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_keeps_being_refused_uses_up_none_of_the_share() {
    for algorithm in BURSTING {
        let all = json!({"limit": 100, "per": "1h", "algorithm": algorithm});
        let mut fleet =
            Fleet::new([rule("rate", all), rule("rate", json!({"limit": 1, "per": "1h", "per_key": true}))]);
        let [client] = fleet.clients();
        client.is_cut.store(true, Relaxed);
        for _ in 0..50 {
            drop(client.guard.enter(Call::to("r").key("greedy")).await);
        }
        let others = (0..50).filter(|_| client.guard.try_enter("r").is_ok()).count();
        assert_eq!(others, 9, "{algorithm}: a tenth of the limit, less the one call that passed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_frees_no_refused_key() {
    let fields = json!({"limit": 1000, "per_key": true, "max_keys": 1_000_000, "key_limits": {"bot": 0}});
    let mut fleet = Fleet::new([rule("rate", fields)]);
    let [client] = fleet.clients();
    client.is_cut.store(true, Relaxed);
    drop(client.guard.enter(Call::to("r").key("first")).await);
    let passes = |key: &str| client.guard.try_enter(Call::to("r").key(key)).is_ok();
    let flood = (0..201_000).filter(|key| passes(&key.to_string())).count();
    assert_eq!((passes("bot"), flood), (false, 201_000));
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_becomes_a_quota_is_not_emptied_by_an_earlier_takeover() {
    for algorithm in BURSTING {
        let per = |per| json!({"limit": 10, "per": per, "per_key": true, "algorithm": algorithm, "scope": "fleet"});
        let mut fleet = Fleet::new([rule("rate", per("1s"))]);
        sleep(ms(7000)).await;
        let pool = fleet.start_pool(2, Succession::Takeover);
        sleep(ms(2000)).await;
        fleet.rules.insert("0".into(), Rule::from_json(&rule("rate", per("1m"))).expect("a valid rule"));
        pool.load(&fleet.rules);
        let [client] = fleet.clients();
        assert!(client.guard.enter(Call::to("r").key("new").cost(10)).await.is_ok(), "{algorithm}");
    }
}
