//! Which calls a rule is about, and which of them share a count.

use floodwall_guard::{Call, Reason};
use serde_json::json;

use crate::rig::{BURSTING, Rig, rule};

fn from(caller: &str) -> Call<'_> {
    Call::to("r").caller(caller)
}

fn keyed(key: &str) -> Call<'_> {
    Call::to("r").key(key)
}

#[test]
fn a_whole_process_limit_sums_inbound_calls_to_every_resource() {
    let rig = Rig::new([rule("rate", json!({"resource": "*", "limit": 5}))]);
    assert_eq!(rig.passes(Call::to("db").outbound(), 9), 9);
    assert_eq!([rig.passes("a", 3), rig.passes("b", 3), rig.passes(&*"c".repeat(999), 3)], [3, 2, 0]);
}

#[test]
fn one_caller_has_its_own_limit_and_each_of_the_others_theirs() {
    let rig = Rig::new([
        rule("rate", json!({"limit": 5, "caller": "shop"})),
        rule("rate", json!({"limit": 2, "per_caller": true, "except_callers": ["shop"]})),
    ]);
    assert_eq!(["shop", "a", "b", ""].map(|caller| rig.passes(from(caller), 9)), [5, 2, 2, 9]);
}

#[test]
fn each_key_is_counted_apart_and_named_keys_have_their_own_limit() {
    for algorithm in BURSTING {
        let fields = json!({"limit": 2, "algorithm": algorithm, "per_key": true, "key_limits": {"vip": 5, "bot": 0}});
        let rig = Rig::new([rule("rate", fields)]);
        let long = ["x".repeat(9999), "x".repeat(10_000)];
        assert_eq!(
            ["a", "b", "vip", "bot", &long[0], &long[1]].map(|key| rig.passes(keyed(key), 9)),
            [2, 2, 5, 0, 2, 2]
        );
        assert_eq!(rig.passes("r", 9), 9);
    }
}

#[test]
fn a_limit_holds_through_a_flood_of_a_million_keys() {
    let rig = Rig::new([rule("rate", json!({"limit": 1, "per": "1h", "per_key": true, "key_limits": {"vip": 3}}))]);
    assert_eq!(rig.passes(keyed("abuser"), 9), 1);
    let passed: usize = (0..1_000_000).map(|key| rig.passes(keyed(&key.to_string()), 1)).sum();
    assert_eq!(passed, 99_999 + 1, "the rest of the table, and the shared counter");
    rig.wait(1000);
    assert_eq!(["newcomer", "abuser", "vip"].map(|key| rig.passes(keyed(key), 9)), [0, 0, 3]);
}

#[test]
fn idle_keys_make_room_for_new_ones() {
    for algorithm in BURSTING {
        let rig =
            Rig::new([rule("rate", json!({"limit": 1, "algorithm": algorithm, "per_key": true, "max_keys": 10}))]);
        for round in 0..3 {
            assert_eq!((0..50).map(|key| rig.passes(keyed(&format!("{round}/{key}")), 2)).sum::<usize>(), 11);
            rig.wait(1000);
        }
    }
}

#[test]
fn calls_through_one_entry_are_limited_apart_from_those_through_another() {
    let rig = Rig::new([rule("rate", json!({"limit": 2, "via": "a"}))]);
    assert_eq!([Call::to("r").via("b"), Call::to("r"), Call::to("r").via("a")].map(|it| rig.passes(it, 9)), [9, 9, 2]);
}

#[test]
fn reads_are_held_back_while_writes_are_busy() {
    for algorithm in BURSTING {
        let rig = Rig::new([rule("rate", json!({"limit": 3, "algorithm": algorithm, "related": "writes"}))]);
        assert_eq!([rig.passes("r", 9), rig.passes("writes", 2), rig.passes("r", 9)], [9, 2, 9]);
        assert_eq!([rig.passes("writes", 99), rig.passes("r", 9)], [99, 0]);
        rig.wait(1000);
        assert_eq!(rig.passes("r", 9), 9);
    }
    let rig = Rig::new([rule("concurrency", json!({"limit": 1, "related": "writes"}))]);
    let writes = [(); 2].map(|()| rig.guard.try_enter("writes").unwrap());
    assert_eq!(rig.refusal("r").reason(), Reason::Bulkhead);
    drop(writes);
    assert_eq!(rig.passes("r", 9), 9);
}

#[test]
fn access_lists_judge_named_and_unnamed_callers() {
    for (fields, expected) in [
        (json!({"allow": ["a"]}), [1, 0, 0]),
        (json!({"allow": ["a"], "allow_anonymous": true}), [1, 0, 1]),
        (json!({"deny": ["a"]}), [0, 1, 1]),
        (json!({"deny": ["a"], "allow_anonymous": false}), [0, 1, 0]),
    ] {
        let rig = Rig::new([rule("access", fields)]);
        assert_eq!(["a", "ab", ""].map(|caller| rig.passes(from(caller), 1)), expected);
    }
    let refusal = Rig::new([rule("access", json!({"allow": []}))]).refusal("r");
    assert_eq!((refusal.reason(), refusal.rule(), refusal.retry_after()), (Reason::Access, "0", None));
}
