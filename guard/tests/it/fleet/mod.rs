//! Members and a pool over a pretend network, on paused time.

mod outages;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use floodwall_guard::fleet::{Member, Pool, Succession};
use floodwall_guard::{Call, Clock, Guard, Priority, Reason, Rule};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::rig::{ALGORITHMS, BURSTING, ms, rule};

const PATIENCE: Duration = Duration::from_millis(40);

struct Fleet {
    clock: Clock,
    rules: BTreeMap<String, Rule>,
    /// None while the owner is frozen.
    pool: Arc<Mutex<Option<Arc<Pool>>>>,
    exchanges: Arc<AtomicU64>,
    tasks: JoinSet<()>,
}

#[derive(Clone)]
struct Process {
    guard: Guard,
    member: Member,
    is_cut: Arc<AtomicBool>,
    loses_replies: Arc<AtomicBool>,
    passed: Arc<AtomicU64>,
}

impl Fleet {
    fn new(rules: impl IntoIterator<Item = Value>) -> Self {
        fastrand::seed(7);
        let parse = |mut json: Value| {
            json["scope"] = "fleet".into();
            Rule::from_json(&json).expect("a valid rule")
        };
        let rules = (0..).map(|index: u32| index.to_string()).zip(rules.into_iter().map(parse)).collect();
        let (pool, exchanges, tasks) = Default::default();
        let mut fleet = Self { clock: Clock::manual(), rules, pool, exchanges, tasks };
        fleet.start_pool(1, Succession::First);
        let (clock, pool) = (fleet.clock.clone(), fleet.pool.clone());
        fleet.tasks.spawn(async move {
            loop {
                sleep(ms(1)).await;
                clock.advance(ms(1));
                pool.lock().iter().for_each(|pool| pool.tidy());
            }
        });
        fleet
    }

    fn start_pool(&self, term: u64, succession: Succession) -> Arc<Pool> {
        let pool = Arc::new(Pool::new(self.clock.clone(), term, succession, &self.rules));
        pool.stay_open(Duration::from_secs(3600));
        self.pool.lock().insert(pool).clone()
    }

    fn clients<const N: usize>(&mut self) -> [Process; N] {
        std::array::from_fn(|_| self.join(Member::client))
    }

    fn join(&mut self, kind: fn(&str, Clock, Duration) -> Member) -> Process {
        let member = kind(&self.tasks.len().to_string(), self.clock.clone(), PATIENCE);
        let (is_cut, loses_replies, passed) = Default::default();
        let process = Process { guard: Guard::in_fleet(&member), member, is_cut, loses_replies, passed };
        process.guard.load(self.rules.clone());
        let (pool, exchanges, Process { member, is_cut, loses_replies, .. }) =
            (self.pool.clone(), self.exchanges.clone(), process.clone());
        self.tasks.spawn(async move {
            let exchange = |request| {
                let (pool, exchanges) = (pool.lock().clone().filter(|_| !is_cut.load(Relaxed)), &exchanges);
                let is_lost = loses_replies.load(Relaxed);
                async move {
                    let Some(pool) = pool else { return std::future::pending().await };
                    exchanges.fetch_add(1, Relaxed);
                    let reply = pool.answer(&request);
                    if is_lost {
                        std::future::pending().await
                    } else {
                        sleep(ms(2)).await
                    }
                    reply
                }
            };
            match member.keep_up(exchange).await {}
        });
        process
    }

    /// Makes `each_second` calls from now on, evenly, each of which lasts `millis`.
    fn offer(&mut self, process: &Process, call: Call<'static>, each_second: u64, millis: u64) {
        let process = process.clone();
        self.tasks.spawn(async move {
            for tick in 0.. {
                for _ in tick * each_second / 1000..(tick + 1) * each_second / 1000 {
                    let Process { guard, passed, .. } = process.clone();
                    let mut calling = Box::pin(async move {
                        if let Ok(_permit) = guard.enter(call).await {
                            passed.fetch_add(1, Relaxed);
                            if millis > 0 {
                                sleep(ms(millis)).await;
                            }
                        }
                    });
                    if calling.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending()
                    {
                        tokio::spawn(calling);
                    }
                }
                sleep(ms(1)).await;
            }
        });
    }
}

/// What each process passes in the next `seconds`.
async fn passes(processes: &[Process], seconds: u64) -> Vec<u64> {
    processes.iter().for_each(|process| process.passed.store(0, Relaxed));
    sleep(Duration::from_secs(seconds)).await;
    processes.iter().map(|process| process.passed.load(Relaxed)).collect()
}

async fn total(processes: &[Process], seconds: u64) -> u64 {
    passes(processes, seconds).await.iter().sum()
}

#[track_caller]
fn assert_within(found: u64, range: std::ops::RangeInclusive<u64>, what: &str) {
    assert!(range.contains(&found), "{what}: {found} is not in {range:?}");
}

#[tokio::test(start_paused = true)]
async fn uneven_clients_at_five_times_the_limit_pass_the_limit_with_few_exchanges() {
    for algorithm in ALGORITHMS {
        let mut fleet = Fleet::new([rule("rate", json!({"limit": 10_000, "algorithm": algorithm}))]);
        let clients = fleet.clients::<10>();
        for (client, rate) in clients.iter().zip([25_000, 12_000, 6_000, 3_000, 2_000, 1_000, 600, 300, 90, 10]) {
            fleet.offer(client, Call::to("r"), rate, 0);
        }
        total(&clients, 2).await;
        fleet.exchanges.store(0, Relaxed);
        let passed = passes(&clients, 4).await;
        assert_within(passed.iter().sum(), 38_800..=40_800, algorithm);
        assert!(passed[0] > 2 * passed[4] && passed[9] > 0, "{algorithm}: {passed:?}");
        assert_within(fleet.exchanges.load(Relaxed), 1..=2_000, algorithm);
    }
}

#[tokio::test(start_paused = true)]
async fn a_low_limit_holds_over_two_clients_with_each_algorithm() {
    for (algorithm, key) in ALGORITHMS.into_iter().flat_map(|algorithm| [(algorithm, None), (algorithm, Some("k"))]) {
        let mut fleet =
            Fleet::new([rule("rate", json!({"limit": 30, "algorithm": algorithm, "per_key": key.is_some()}))]);
        let clients = fleet.clients::<2>();
        clients.iter().for_each(|client| fleet.offer(client, Call::to("r").key(key), 100, 0));
        total(&clients, 2).await;
        assert_within(total(&clients, 10).await, 280..=310, algorithm);
    }
}

#[tokio::test(start_paused = true)]
async fn a_steady_load_just_under_the_limit_is_never_refused() {
    let tight = json!({"limit": 2000, "algorithm": "sliding_window"});
    let small_burst = json!({"limit": 2000, "burst": 20});
    for (fields, rate) in ALGORITHMS
        .map(|it| (json!({"limit": 200, "algorithm": it}), 95))
        .into_iter()
        .chain([(small_burst, 900), (tight, 950)])
    {
        let mut fleet = Fleet::new([rule("rate", fields.clone())]);
        let clients = fleet.clients::<2>();
        clients.iter().for_each(|client| fleet.offer(client, Call::to("r"), rate, 0));
        total(&clients, 2).await;
        clients.iter().for_each(|client| drop(client.guard.drain()));
        total(&clients, 10).await;
        let refused = clients.iter().flat_map(|client| client.guard.drain()).map(|second| second.stats.total_refused());
        assert_eq!(refused.sum::<u64>(), 0, "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_spike_that_outruns_the_refill_waits_and_is_not_refused() {
    let mut fleet = Fleet::new([rule("rate", json!({"limit": 1e6}))]);
    let [client] = fleet.clients();
    for call in 0..20_000 {
        assert!(client.guard.enter("r").await.is_ok(), "call {call}");
        if call % 50 == 0 {
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_used_to_its_last_permit_and_no_further() {
    for algorithm in BURSTING {
        let mut fleet = Fleet::new([rule("rate", json!({"limit": 1000, "per": "30d", "algorithm": algorithm}))]);
        let clients = fleet.clients::<3>();
        // What this one took ahead must come back for the others.
        for _ in 0..100 {
            drop(clients[0].guard.enter("r").await.expect("a permit"));
        }
        clients[1..].iter().for_each(|client| fleet.offer(client, Call::to("r"), 3000, 0));
        assert_eq!(total(&clients, 4).await, 900, "{algorithm}");
    }
}

#[tokio::test(start_paused = true)]
async fn servers_count_exactly_and_a_later_rules_refusal_costs_nothing() {
    let per_key = json!({"limit": 1, "per": "1h", "per_key": true});
    let mut fleet = Fleet::new([rule("rate", json!({"limit": 5, "per": "1h"})), rule("rate", per_key)]);
    let servers = [(); 3].map(|()| fleet.join(Member::server));
    let mut refused_by = String::new();
    for (server, key) in servers.iter().cycle().zip(["a", "a", "a", "a", "b", "c", "d", "e", "f"]) {
        let refusal = server.guard.enter(Call::to("r").key(key)).await.err();
        refused_by += refusal.as_ref().map_or("-", |refusal| refusal.rule());
    }
    assert_eq!(refused_by, "-111----0");
    assert_eq!(servers[0].guard.enter(Call::to("r").cost(0)).await.expect_err("it is used up").rule(), "0");
    assert_eq!(servers[1].guard.enter(Call::to("r").cost(6)).await.expect_err("too much").reason(), Reason::TooCostly);
}

#[tokio::test(start_paused = true)]
async fn calls_that_cannot_wait_pass_when_there_is_room_and_are_counted() {
    for algorithm in BURSTING {
        let mut fleet = Fleet::new([rule("rate", json!({"limit": 20, "algorithm": algorithm}))]);
        let clients = fleet.clients::<4>();
        let passed_of = async |rounds, pause| {
            let mut passed = 0;
            for client in clients.iter().cycle().take(rounds) {
                passed += u64::from(client.guard.try_enter("r").is_ok());
                sleep(ms(pause)).await;
            }
            passed
        };
        assert_eq!(passed_of(12, 700).await, 12, "{algorithm}");
        assert_within(passed_of(2000, 5).await, 180..=230, algorithm);
    }
}

#[tokio::test(start_paused = true)]
async fn low_priority_gives_way_to_calls_in_another_process() {
    let mut fleet = Fleet::new([rule("rate", json!({"limit": 1000}))]);
    let clients = fleet.clients::<2>();
    fleet.offer(&clients[0], Call::to("r").priority(Priority::Low), 3000, 0);
    total(&clients, 2).await;
    assert_within(total(&clients, 5).await, 4_800..=5_200, "alone, it has all");
    fleet.offer(&clients[1], Call::to("r").priority(Priority::High), 900, 0);
    total(&clients, 2).await;
    let passed = passes(&clients, 5).await;
    assert_within(passed[1], 4_490..=4_510, "high");
    assert_within(passed[0], 300..=700, "low");
}

#[tokio::test(start_paused = true)]
async fn a_resource_gives_way_while_its_related_one_is_busy_in_another_process() {
    for (kind, limit) in [("rate", 100), ("concurrency", 5)] {
        let mut fleet = Fleet::new([rule(kind, json!({"limit": limit, "related": "payments"}))]);
        let clients = fleet.clients::<2>();
        fleet.offer(&clients[0], Call::to("r"), 200, 0);
        assert_within(total(&clients[..1], 2).await, 398..=400, kind);
        fleet.offer(&clients[1], Call::to("payments"), 200, 50);
        total(&clients, 2).await;
        assert_eq!(passes(&clients, 5).await, [0, 1000], "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn places_are_never_over_the_limit_and_go_round() {
    for limit in [1, 20] {
        let mut fleet = Fleet::new([rule("concurrency", json!({"limit": limit}))]);
        let clients = fleet.clients::<3>();
        let (in_flight, most) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
        for client in clients.iter().cycle().take(60) {
            let Process { guard, passed, .. } = client.clone();
            let (in_flight, most) = (in_flight.clone(), most.clone());
            fleet.tasks.spawn(async move {
                loop {
                    let permit = guard.enter("r").await.ok();
                    let inside = u64::from(permit.is_some());
                    passed.fetch_add(inside, Relaxed);
                    most.fetch_max(in_flight.fetch_add(inside, Relaxed) + inside, Relaxed);
                    sleep(ms(fastrand::u64(5..=15))).await;
                    in_flight.fetch_sub(inside, Relaxed);
                }
            });
        }
        let passed = passes(&clients, 20).await;
        assert_eq!(most.load(Relaxed), limit);
        assert!(passed.iter().all(|passed| *passed > 100 * limit), "{passed:?}");
        assert!(passed.iter().sum::<u64>() > 1200 * limit, "{passed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_can_never_fit_take_no_permits_from_other_clients() {
    let mut fleet = Fleet::new([rule("rate", json!({"limit": 1000, "algorithm": "sliding_window"}))]);
    let clients = fleet.clients::<2>();
    fleet.offer(&clients[0], Call::to("r").cost(1_000_000), 20, 0);
    fleet.offer(&clients[0], Call::to("r"), 10, 0);
    fleet.offer(&clients[1], Call::to("r"), 500, 0);
    total(&clients, 2).await;
    assert_within(total(&clients, 10).await, 5_090..=5_110, "all that fits");
}

#[tokio::test(start_paused = true)]
async fn a_key_with_a_limit_of_its_own_gets_places_while_the_table_is_full() {
    let fields = json!({"limit": 1, "per_key": true, "max_keys": 1, "key_limits": {"vip": 1}});
    let mut fleet = Fleet::new([rule("concurrency", fields)]);
    let [client] = fleet.clients();
    let _held = client.guard.enter(Call::to("r").key("a")).await.expect("a place");
    assert!(client.guard.enter(Call::to("r").key("b")).await.is_err());
    assert!(client.guard.enter(Call::to("r").key("vip")).await.is_ok());
}
