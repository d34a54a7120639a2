//! What a call pays inside its own process.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use floodwall_guard::rate::{Demand, Limiter};
use floodwall_guard::rule::Kind;
use floodwall_guard::{Clock, Guard, Rule};
use floodwall_harness::Backing;
use governor::{Quota, RateLimiter};
use serde_json::json;

use crate::stage::Stage;
use crate::{allocations, report};

const BATCH: u64 = 10_000;
const RESOURCE: &str = "checkout";

/// Times one side for a while, on some threads.
type Timer<'a> = Box<dyn Fn(Duration, usize) -> Result<f64> + 'a>;

/// Gives nanoseconds a call on each thread. Every call must pass.
fn timer<'a>(call: impl Fn(u64) -> bool + Sync + 'a) -> Timer<'a> {
    Box::new(move |period, threads| {
        let time = || {
            let (mut calls, started) = (0, Instant::now());
            while started.elapsed() < period {
                ensure!((calls..calls + BATCH).all(|number| black_box(call(number))), "a call was refused");
                calls += BATCH;
            }
            Ok(started.elapsed().as_nanos() as f64 / calls as f64)
        };
        std::thread::scope(|scope| {
            let timing: Vec<_> = (0..threads).map(|_| scope.spawn(time)).collect();
            timing.into_iter().map(|thread| Ok(thread.join().expect("it does not panic")? / threads as f64)).sum()
        })
    })
}

fn compare(stage: &Stage, title: &str, threads: &[usize], sides: &[(&str, Timer)]) -> Result<()> {
    for &threads in threads.iter().filter(|_| stage.wants(title)) {
        let mut times = vec![Vec::new(); sides.len()];
        for _ in 0..stage.rounds {
            for ((_, time), times) in sides.iter().zip(&mut times) {
                times.push(time(stage.turn() / 5, threads)?);
            }
        }
        let medians: Vec<_> =
            sides.iter().zip(times).map(|((name, _), times)| (*name, report::median(times))).collect();
        report::figures(&format!("{title}, {threads} thread{}", if threads == 1 { "" } else { "s" }), "ns", &medians);
    }
    Ok(())
}

/// A rate rule and a breaker on each of `resources`.
fn guard(resources: impl Iterator<Item = String>) -> Result<Guard> {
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

pub(super) async fn run(stage: &Stage) -> Result<()> {
    guarded_calls(stage)?;
    bare_limiters(stage)?;
    if stage.wants("switch read") {
        let servers = [stage.floodwall(&Backing::Embedded).await?];
        let (switch, flag) = (super::connect(&servers).await?.switch("extras").await?, AtomicBool::new(false));
        let sides = [
            ("Floodwall", timer(|_| !black_box(&switch).is_degraded())),
            ("an atomic load", timer(|_| !black_box(&flag).load(Relaxed))),
        ];
        compare(stage, "switch read", &[1, 2], &sides)?;
    }
    Ok(())
}

fn guarded_calls(stage: &Stage) -> Result<()> {
    let names: Vec<_> = (1..5000).map(|number| format!("resource-{number}")).collect();
    let (few, many) =
        (guard([RESOURCE.to_owned()].into_iter())?, guard(names.iter().cloned().chain([RESOURCE.into()]))?);
    let sides = [
        ("Floodwall", timer(|_| few.try_enter(black_box(RESOURCE)).is_ok())),
        ("with 10,000 rules", timer(|_| many.try_enter(black_box(RESOURCE)).is_ok())),
        ("and 5,000 resources in turn", timer(|number| many.try_enter(&*names[number as usize % names.len()]).is_ok())),
        #[cfg(feature = "sentinel")]
        ("sentinel-core", super::sentinel::set_up(RESOURCE).map(|()| timer(|_| super::sentinel::call(RESOURCE)))?),
    ];
    compare(stage, "guarded call: rate rule, breaker and statistics", &[1, 2], &sides)?;
    if stage.wants("guarded call: allocations") {
        let before = allocations::so_far();
        (0..1_000_000).for_each(|_| drop(few.try_enter(RESOURCE)));
        println!("guarded call: allocations in 1,000,000 calls: {}", allocations::so_far() - before);
    }
    Ok(())
}

fn bare_limiters(stage: &Stage) -> Result<()> {
    let quota = Quota::per_second(NonZeroU32::new(1_000_000_000).expect("it is not zero"));
    let (ours, theirs) = (limiter(false)?, RateLimiter::direct(quota));
    let sides =
        [("Floodwall", timer(|_| ours.take(Demand::of(1)).is_ok())), ("governor", timer(|_| theirs.check().is_ok()))];
    compare(stage, "bare limiter", &[1, 2], &sides)?;

    let keys: Vec<_> = (0..1024).map(|number| format!("user-{number}")).collect();
    let key = |number| &keys[number as usize % 1024];
    let (ours, theirs) = (limiter(true)?, RateLimiter::keyed(quota));
    let sides = [
        ("Floodwall", timer(|number| ours.take(Demand { key: Some(key(number)), ..Demand::of(1) }).is_ok())),
        ("governor", timer(|number| theirs.check_key(key(number)).is_ok())),
    ];
    compare(stage, "bare limiter, 1,024 keys", &[1, 2], &sides)
}
