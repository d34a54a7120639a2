//! Concurrency limits and their queues.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use floodwall_guard::{Call, Permit, Priority, Reason, Refusal};
use serde_json::json;

use crate::rig::{Rig, ms, rule};

type Waiter<'a> = Pin<Box<dyn Future<Output = Result<Permit, Refusal>> + 'a>>;

fn poll(waiter: &mut Waiter) -> Poll<Result<Permit, Refusal>> {
    waiter.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

fn queued(rig: &Rig, priority: Priority) -> Waiter<'_> {
    let mut waiter: Waiter = Box::pin(rig.guard.enter(Call::to("r").priority(priority)));
    assert!(poll(&mut waiter).is_pending());
    waiter
}

fn full(queue: u32) -> (Rig, Permit) {
    let rig = Rig::new([rule("concurrency", json!({"limit": 1, "queue": queue, "max_wait": "2s"}))]);
    let permit = rig.guard.try_enter("r").expect("the one place");
    (rig, permit)
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_and_served_by_priority_then_arrival() {
    let (rig, mut inside) = full(3);
    let [low, normal, high] = [Priority::Low, Priority::Normal, Priority::High].map(|it| queued(&rig, it));
    assert!(matches!(poll(&mut (Box::pin(rig.guard.enter("r")) as Waiter)), Poll::Ready(Err(_))));
    for waiter in [high, normal, low] {
        drop(inside);
        assert_eq!(rig.passes("r", 1), 0, "nobody overtakes");
        inside = waiter.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_in_the_queue_runs_out() {
    let (rig, _inside) = full(1);
    let started = tokio::time::Instant::now();
    assert_eq!(rig.guard.enter("r").await.unwrap_err().reason(), Reason::Bulkhead);
    assert_eq!(started.elapsed(), ms(2_000));
    assert_eq!(rig.totals().refused["0"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_gives_up_its_place_even_one_just_granted() {
    let (rig, inside) = full(1);
    drop(queued(&rig, Priority::Normal));
    let granted = queued(&rig, Priority::Normal);
    drop(inside);
    drop(granted);
    assert_eq!(rig.passes("r", 1), 1);
}

#[tokio::test(start_paused = true)]
async fn raising_the_limit_lets_waiters_in() {
    let (rig, _inside) = full(1);
    let waiter = queued(&rig, Priority::Normal);
    rig.load([rule("concurrency", json!({"limit": 2}))]);
    let _second = waiter.await.unwrap();
    assert_eq!(rig.passes("r", 1), 0);
}

#[test]
fn a_blocked_thread_gives_up_too() {
    let rig = Rig::new([rule("concurrency", json!({"limit": 1, "queue": 1, "max_wait": "1ms"}))]);
    let _inside = rig.guard.enter_blocking("r").unwrap();
    assert_eq!(rig.guard.enter_blocking("r").unwrap_err().reason(), Reason::Bulkhead);
}

#[test]
fn each_key_has_its_own_bulkhead_and_low_priority_a_part_of_it() {
    let rig = Rig::new([rule("concurrency", json!({"limit": 5, "per_key": true, "key_limits": {"vip": 7}}))]);
    let calls = [Call::to("r").key("a").priority(Priority::Low), Call::to("r").key("a"), Call::to("r").key("vip")];
    let held = calls.map(|call| (0..9).flat_map(|_| rig.guard.try_enter(call)).collect::<Vec<_>>());
    assert_eq!(held.each_ref().map(Vec::len), [4, 1, 7]);
}
