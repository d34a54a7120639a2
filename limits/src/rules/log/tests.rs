use std::time::Duration;

use floodwall_guard::Clock;
use floodwall_guard::fleet::{PermitAsk, Pool, Request, RuleRequest, Succession};
use serde_json::{Value, json};

use super::*;

const ALGORITHMS: [&str; 4] = ["token_bucket", "leaky_bucket", "fixed_window", "sliding_window"];
/// More than a segment's key takes, with names of a usual length.
const KEY_BYTES: usize = 100;

/// A pool of one rule, and what it has saved.
struct Owner {
    clock: Clock,
    pool: Pool,
    log: Log,
    stored: BTreeMap<SegmentId, Vec<u8>>,
    written: usize,
}

impl Owner {
    fn new(algorithm: &str, limit: u64, per: &str) -> Self {
        let mut rule = json!({"kind": "rate", "resource": "r", "algorithm": algorithm, "limit": limit, "per": per});
        rule["per_key"] = Value::Bool(true);
        let clock = Clock::manual();
        let pool =
            Pool::new(clock.clone(), 1, Succession::First, &[("r".into(), rule.to_string().parse().unwrap())].into());
        pool.stay_open(Duration::MAX);
        Self { clock, pool, log: Log::default(), stored: BTreeMap::new(), written: 0 }
    }

    fn now(&self) -> u64 {
        self.clock.unix_time().as_millis() as u64
    }

    /// A second passes, with a call from each of `users`.
    fn serve(&self, users: impl Iterator<Item = u32>) {
        let ask = |user| PermitAsk { key: Some(format!("{user:036}")), least: 1, need: 1, ..PermitAsk::default() };
        let rules = vec![RuleRequest { rule: "r".into(), permits: users.map(ask).collect(), ..RuleRequest::default() }];
        self.pool.answer(&Request { servers: 1, rules, ..Request::default() }).unwrap();
        self.clock.advance(Duration::from_secs(1));
    }

    /// Makes at most `most` writes of a save, and returns whether that was all.
    fn save_up_to(&mut self, most: usize, all: bool) -> bool {
        let Save { puts, deletes } = self.log.plan(self.pool.take_changes("r", all), self.now());
        let is_all = puts.len() + deletes.len() <= most;
        let writes =
            puts.into_iter().map(|(id, value)| (id, Some(value))).chain(deletes.into_iter().map(|id| (id, None)));
        for (id, value) in writes.take(most) {
            self.written += KEY_BYTES + value.as_ref().map_or(0, Vec::len);
            if let Some(value) = value {
                self.log.put(id, &value, KEY_BYTES + value.len());
                assert_eq!(self.stored.insert(id, value), None);
            } else {
                self.log.delete(id);
                self.stored.remove(&id).unwrap();
            }
        }
        is_all
    }

    fn save(&mut self) {
        self.save_up_to(usize::MAX, false);
    }

    fn reload(&mut self) {
        self.log = Log::default();
        self.stored.iter().for_each(|(id, value)| self.log.put(*id, value, KEY_BYTES + value.len()));
    }

    fn is_saved(&self) -> bool {
        let by_key = |usage: Vec<Usage>| usage.into_iter().map(|it| (it.key.clone(), it)).collect::<BTreeMap<_, _>>();
        let (saved, counted) = (by_key(self.log.usage(self.now())), by_key(self.pool.take_changes("r", true).usage));
        let unused = Usage::default();
        saved.keys().all(|key| counted.contains_key(key))
            && counted.iter().all(|(key, usage)| usage.is_same_as(saved.get(key).unwrap_or(&unused), self.now()))
    }
}

/// 20,000 users and 300 calls a second may write 50 MiB an hour. By default this runs a twentieth of that.
#[test]
fn an_hour_of_a_daily_rule_writes_little_under_any_algorithm() {
    let users: u32 = std::env::var("FLOODWALL_TEST_USERS").map_or(1000, |count| count.parse().unwrap());
    // Under the higher limit a bucket is full again between one user's calls.
    for (algorithm, limit) in ALGORITHMS.map(|name| (name, 1000)).into_iter().chain([("token_bucket", 20_000)]) {
        let (mut owner, mut random) = (Owner::new(algorithm, limit, "1d"), fastrand::Rng::with_seed(1));
        // A sliding window is at its largest once every user has called in every part of a day.
        for _ in 0..if algorithm == "sliding_window" { 64 } else { 0 } {
            owner.serve(0..users);
            owner.clock.advance(Duration::from_secs(1350));
        }
        owner.save();
        for _ in 0..3600 {
            owner.serve((0..users * 300 / 20_000).map(|_| random.u32(..users)));
            owner.save();
        }
        let written = owner.written as f64 / f64::from(1 << 20);
        println!("{algorithm}, {limit} a day: {written:.1} MiB written, {} KiB stored", owner.log.bytes() >> 10);
        assert!(written < 50.0 * f64::from(users) / 20_000.0, "{algorithm}");
        owner.reload();
        assert!(owner.is_saved());
    }
}

#[test]
fn keys_that_never_come_back_are_dropped() {
    let mut owner = Owner::new("token_bucket", 1, "1m");
    for minute in 0..150 {
        owner.serve(minute * 1000..(minute + 1) * 1000);
        owner.save();
        owner.clock.advance(Duration::from_secs(60));
    }
    assert!(owner.written > 6 << 20 && owner.log.bytes() < 3 << 20, "{} bytes", owner.log.bytes());
}

#[test]
fn saves_that_stop_anywhere_are_made_good_by_the_next_and_the_log_stays_small() {
    for algorithm in ALGORITHMS {
        let (mut owner, mut random, mut has_failed) =
            (Owner::new(algorithm, 5, "1m"), fastrand::Rng::with_seed(2), false);
        for second in 0..1500 {
            // Users come and go.
            owner.serve((0..10).map(|_| second / 10 + random.u32(..50)));
            has_failed =
                !owner.save_up_to(if random.u8(..4) == 0 { random.usize(..4) } else { usize::MAX }, has_failed);
            if random.u8(..20) == 0 {
                owner.reload();
            }
            assert!(has_failed || owner.is_saved(), "{algorithm}, after {second} s");
            assert!(owner.log.bytes() < 40 << 10, "{algorithm}: {} bytes", owner.log.bytes());
        }
    }
}

#[test]
fn a_large_compaction_is_spread_over_saves_that_each_hold_the_latest_changes() {
    let mut owner = Owner::new("fixed_window", 1000, "1d");
    while owner.log.0.len() < 2 {
        owner.serve(0..if owner.log.bytes() < 1 << 20 { 20_000 } else { 2000 });
        owner.save();
    }
    while owner.log.0.len() > 1 {
        let before = owner.written;
        owner.serve(19_990..20_010);
        owner.save();
        owner.reload();
        assert!(owner.is_saved() && owner.written - before < 2 * SEGMENT_BYTES);
    }
}

#[test]
fn json_pages_are_read_and_then_replaced() {
    let mut owner = Owner::new("sliding_window", 5, "1d");
    for (number, page) in [(0, r#"[{"lapses": [[9000, 1]]}]"#), (7, r#"[{"key": "a", "lapses": [[9000, 3]]}]"#)] {
        owner.stored.insert(SegmentId { generation: PAGES, number }, page.into());
    }
    owner.reload();
    let inherited = owner.log.usage(0);
    assert_eq!(inherited.iter().map(|usage| usage.lapses[0].1).collect::<Vec<_>>(), [1, 3]);
    owner.pool.restore("r", &inherited);
    owner.save();
    owner.reload();
    assert!(owner.log.usage(0) == inherited && owner.stored.keys().all(|id| id.generation != PAGES));
}

#[test]
fn a_damaged_segment_loses_only_what_follows_it_and_saving_goes_on() {
    let mut owner = Owner::new("token_bucket", 5, "1d");
    for user in 0..3 {
        owner.serve(user..=user);
        owner.save();
    }
    owner.stored.entry(SegmentId { generation: 1, number: 1 }).and_modify(|segment| segment.truncate(9));
    owner.reload();
    assert_eq!(owner.log.usage(owner.now()).len(), 1);
    owner.save_up_to(usize::MAX, true);
    owner.reload();
    assert!(owner.is_saved());
}

#[test]
fn a_log_that_may_not_grow_is_still_compacted_once_its_keys_lapse() {
    let mut owner = Owner::new("token_bucket", 1, "1h");
    (0..30).for_each(|second| owner.serve(second * 4000..(second + 1) * 4000));
    owner.save();
    owner.save();
    owner.clock.advance(Duration::from_secs(7200));
    owner.serve(0..10);
    // As after a save that was refused.
    let save = owner.log.plan(owner.pool.take_changes("r", true), owner.now());
    assert!(owner.log.bytes_freed_by(&save) > 4 << 20 && save.puts[0].0.generation == 2);
}
