//! What a call pays inside its own process.

use std::hint::black_box;
use std::num::NonZeroU32;

use anyhow::{Result, bail};
use floodwall_guard::rate::{Demand, Limiter};
use floodwall_guard::rule::Kind;
use floodwall_guard::{Clock, Guard, Rule};
use governor::{Quota, RateLimiter};
use serde_json::json;

use crate::allocations;
use crate::report::{Goal, Role, Row, median};
use crate::stage::Stage;
use crate::threads::{self, ONE_AND_TWO, side};

const RESOURCE: &str = "checkout";
const GOVERNOR: &str = "governor";
const SENTINEL: &str = "sentinel-core";

/// A rate rule and a breaker on each of `resources`.
fn guard(resources: &[String]) -> Result<Guard> {
    let mut rules = Vec::new();
    for resource in resources {
        let rate = json!({"kind": "rate", "resource": resource, "limit": 1e9});
        let breaker = json!({"kind": "breaker", "resource": resource, "error_ratio": 0.5});
        rules.push((format!("{resource} rate"), Rule::from_json(&rate)?));
        rules.push((format!("{resource} breaker"), Rule::from_json(&breaker)?));
    }
    let guard = Guard::new();
    guard.load(rules);
    Ok(guard)
}

fn limiter(per_key: bool) -> Result<Limiter> {
    let rule = Rule::from_json(&json!({"kind": "rate", "resource": RESOURCE, "limit": 1e9, "per_key": per_key}))?;
    let Kind::Rate(rate) = rule.kind() else { bail!("it is a rate rule") };
    Ok(Limiter::new(rate, Clock::system()))
}

pub(super) async fn run(stage: &Stage) {
    for ((ending, threads), of_sentinel) in ONE_AND_TWO.into_iter().zip([0.1, 0.25]) {
        stage.row(&format!("Guarded call{ending}"), guarded_calls(stage, threads, of_sentinel)).await;
        stage.row(&format!("Bare limiter{ending}"), one_limiter(stage, threads)).await;
        stage.row(&format!("Bare limiter, 1,024 keys{ending}"), keyed_limiter(stage, threads)).await;
    }
    stage.row("Allocations in 1,000 guarded calls", async { count_allocations() }).await;
}

/// `resources` with `RESOURCE` among them, which makes twice as many rules.
fn names(resources: u32) -> Vec<String> {
    (1..resources).map(|number| format!("resource-{number}")).chain([RESOURCE.into()]).collect()
}

async fn guarded_calls(stage: &Stage, threads: usize, of_sentinel: f64) -> Result<Row> {
    let all = names(5000);
    let (few, many) = (guard(&names(5))?, guard(&all)?);
    let in_turn = |number| many.try_enter(&*all[number as usize % all.len()]).is_ok();
    #[cfg(feature = "sentinel")]
    super::sentinel::set_up(RESOURCE)?;
    let (ahead, flat) = (Role::Ours(Goal::Within(of_sentinel, SENTINEL.into())), Role::Ours(Goal::same_as("SDK")));
    let sides = vec![
        side("SDK", ahead, threads, |_| few.try_enter(black_box(RESOURCE)).is_ok()),
        side("SDK, 10,000 rules", flat, threads, |_| many.try_enter(black_box(RESOURCE)).is_ok()),
        side("SDK, cold", Role::Ours(Goal::Lead), threads, in_turn),
        #[cfg(feature = "sentinel")]
        side(SENTINEL, Role::Peer, threads, |_| super::sentinel::call(RESOURCE)),
    ];
    let row = threads::compare(stage, sides).await?;
    Ok(row.note("A rate rule, a breaker and statistics. Cold: each call is to another of 5,000 resources."))
}

fn count_allocations() -> Result<Row> {
    let guard = guard(&names(5))?;
    let thousand_calls = |_| {
        let before = allocations::so_far();
        (0..1000).for_each(|_| drop(guard.try_enter(RESOURCE)));
        (allocations::so_far() - before) as f64
    };
    let counts: Vec<_> = (0..1000).map(thousand_calls).collect();
    let note = format!("The median of 1,000 such runs, which make {} allocations in all.", counts.iter().sum::<f64>());
    Ok(Row::new("allocations").ours("SDK", Goal::AtMost(0.0), median(counts)).note(note))
}

fn quota() -> Quota {
    Quota::per_second(NonZeroU32::new(1_000_000_000).expect("it is not zero"))
}

fn near_governor() -> Role {
    Role::Ours(Goal::Within(1.5, GOVERNOR.into()))
}

async fn one_limiter(stage: &Stage, threads: usize) -> Result<Row> {
    let (ours, theirs) = (limiter(false)?, RateLimiter::direct(quota()));
    let sides = vec![
        side("SDK", near_governor(), threads, |_| ours.take(Demand::of(1)).is_ok()),
        side(GOVERNOR, Role::Peer, threads, |_| theirs.check().is_ok()),
    ];
    threads::compare(stage, sides).await
}

async fn keyed_limiter(stage: &Stage, threads: usize) -> Result<Row> {
    let keys: Vec<_> = (0..1024).map(|number| format!("user-{number}")).collect();
    let key = |number| &keys[number as usize % 1024];
    let (ours, theirs) = (limiter(true)?, RateLimiter::keyed(quota()));
    let keyed = |number| ours.take(Demand { key: Some(key(number)), ..Demand::of(1) }).is_ok();
    let sides = vec![
        side("SDK", near_governor(), threads, keyed),
        side(GOVERNOR, Role::Peer, threads, |number| theirs.check_key(key(number)).is_ok()),
    ];
    threads::compare(stage, sides).await
}
