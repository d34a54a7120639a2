//! One suite for both back ends.

use std::collections::BTreeMap;
use std::time::Duration;

use floodwall_harness::{Backing, eventually, on_both_stores, stays};
use floodwall_model::Revision;
use floodwall_store::{Error, Event, Guard, Key, Op, Outcome, Range, Txn};
use futures_util::future::join_all;

use crate::{key, next_changes, open, put, put_leased, read, write};

on_both_stores!(
    random_transactions_agree_with_a_model,
    of_racing_edits_of_one_version_exactly_one_wins,
    transactions_that_may_share_a_revision_keep_their_own_outcomes,
    pages_cover_a_path_and_nothing_beside_it,
    a_snapshot_stays_at_its_revision,
    a_lease_keeps_its_keys_while_it_is_renewed,
    a_revoked_lease_takes_only_the_keys_that_it_still_holds,
    large_values_pass_and_oversized_transactions_do_not,
    a_closed_store_refuses_calls,
);

/// Checks every outcome, and then that a watch from the start replays exactly the writes.
async fn random_transactions_agree_with_a_model(backing: Backing) {
    let (store, mut random) = (open(backing).await, fastrand::Rng::with_seed(7));
    let start = store.snapshot().await.unwrap().revision();
    let (mut model, mut history) = (BTreeMap::<Key, Revision>::new(), Vec::new());
    for step in 0..300 {
        let mut names = ["a", "b", "c", "d/e", "结"];
        random.shuffle(&mut names);
        let guarded = key(random.choice(names).unwrap());
        let current = model.get(&guarded).copied();
        let (guard, holds) = match random.u8(..4) {
            0 => (Guard::absent(guarded.clone()), current.is_none()),
            1 => (Guard::Present(guarded.clone()), current.is_some()),
            2 => (Guard::Modified(guarded.clone(), current.unwrap_or_default()), true),
            _ => (Guard::Modified(guarded.clone(), start), false),
        };
        let names = &names[..random.usize(..4)];
        let op = |name: &&str| if random.bool() { put(name, &step.to_string()) } else { Op::Delete(key(name)) };
        let ops: Vec<_> = names.iter().map(op).collect();
        let changes_something = |op: &&Op| matches!(op, Op::Put { .. }) || model.contains_key(op.key());
        let effective: Vec<_> = ops.iter().filter(changes_something).cloned().collect();

        match store.txn(Txn { otherwise: vec![guarded], ..Txn::new([guard], ops) }).await.unwrap() {
            Outcome::Refused(found) => {
                assert_eq!((holds, found[0].as_ref().map(|entry| entry.modified)), (false, current))
            }
            Outcome::Unchanged => assert!(holds && effective.is_empty(), "step {step}"),
            Outcome::Written(revision) => {
                assert!(holds && !effective.is_empty(), "step {step}");
                assert!(revision > history.last().map_or(start, |(last, _)| *last));
                for op in &effective {
                    match op {
                        Op::Put { key, .. } => model.insert(key.clone(), revision),
                        Op::Delete(key) => model.remove(key),
                    };
                }
                history.push((revision, effective));
            }
        }
    }

    let as_op = |event| match event {
        Event::Put(entry) => Op::Put { key: entry.key, value: entry.value, lease: entry.lease },
        Event::Delete(key) => Op::Delete(key),
    };
    for from in [0, history.len() / 2] {
        let after = from.checked_sub(1).map_or(start, |last_seen| history[last_seen].0);
        let seen = next_changes(&mut store.watch(after).await.unwrap(), history.len() - from).await;
        let seen: Vec<(_, Vec<_>)> =
            seen.into_iter().map(|change| (change.revision, change.events.into_iter().map(as_op).collect())).collect();
        assert_eq!(seen, history[from..]);
    }
}

async fn of_racing_edits_of_one_version_exactly_one_wins(backing: Backing) {
    let store = open(backing).await;
    let version = write(&store, [put("a", "first")]).await;
    let edits = (0..50).map(|n| store.txn(Txn::new([Guard::Modified(key("a"), version)], [put("a", &n.to_string())])));
    let outcomes = join_all(edits).await.into_iter().map(Result::unwrap).enumerate();
    let winners: Vec<_> =
        outcomes.filter(|(_, outcome)| matches!(outcome, Outcome::Written(_))).map(|(n, _)| n.to_string()).collect();
    assert_eq!(winners, [read(&store, "a").await.unwrap()]);
}

async fn transactions_that_may_share_a_revision_keep_their_own_outcomes(backing: Backing) {
    let (is_shared, store) = (backing.is_shared(), open(backing).await);
    let dead = store.grant(Duration::from_secs(60)).await.unwrap().id;
    store.revoke(dead).await.unwrap();
    let all_at_once = async |txns: Vec<Txn>| {
        join_all(txns.into_iter().map(|txn| store.txn(Txn { may_share_revision: true, ..txn }))).await
    };
    let create =
        |name: &str| Txn { otherwise: vec![key(name)], ..Txn::new([Guard::absent(key(name))], [put(name, "")]) };

    let outcomes = all_at_once((0..300).map(|n| create(&n.to_string())).collect()).await;
    let mut revisions = Vec::new();
    for (n, outcome) in outcomes.into_iter().enumerate() {
        revisions.push(store.get(&key(&n.to_string())).await.unwrap().unwrap().modified);
        assert_eq!(outcome, Ok(Outcome::Written(revisions[n])));
    }
    let entries = store.get_all(&Vec::from_iter((0..=300).map(|n| key(&n.to_string())))).await.unwrap();
    let read_at_once = entries.into_iter().map(|entry| entry.map(|entry| entry.modified));
    assert!(read_at_once.eq(revisions.iter().copied().map(Some).chain([None])));
    revisions.dedup();
    assert_eq!(revisions.len() < 300, is_shared);

    let mixed = (0..60).map(|n| match n % 4 {
        0 => create(&n.to_string()),
        1 => create(&format!("new {n}")),
        2 => create("contested"),
        _ => Txn::new([], [put_leased(&n.to_string(), dead)]),
    });
    let outcomes = all_at_once(mixed.collect()).await;
    let count = |kind: usize, is: fn(&Result<Outcome, Error>) -> bool| {
        outcomes.iter().skip(kind).step_by(4).filter(|outcome| is(outcome)).count()
    };
    assert_eq!(count(0, |outcome| matches!(outcome, Ok(Outcome::Refused(found)) if found[0].is_some())), 15);
    assert_eq!([1, 2].map(|kind| count(kind, |outcome| matches!(outcome, Ok(Outcome::Written(_))))), [15, 1]);
    assert_eq!(count(3, |outcome| *outcome == Err(Error::LeaseGone)), 15);
}

async fn pages_cover_a_path_and_nothing_beside_it(backing: Backing) {
    let store = open(backing).await;
    let inside: Vec<_> = (0..7).map(|n| key("app").join_number(n)).collect();
    let beside = [key("app"), key("apple").join("x"), key("app.").join("x"), key("app0"), key("app/x")];
    write(&store, inside.iter().chain(&beside).map(|key| Op::put_json(key.clone(), &1, None)).collect::<Vec<_>>())
        .await;

    for descending in [false, true] {
        let (mut range, mut found) =
            (Range { descending, keys_only: descending, ..Range::new(key("app"), 3) }, Vec::new());
        for more in [true, true, false] {
            let page = store.range(&range).await.unwrap();
            assert_eq!(page.more, more);
            assert!(page.entries.iter().all(|entry| entry.value.is_empty() == descending));
            found.extend(page.entries.into_iter().map(|entry| entry.key));
            range.after = found.last().cloned();
        }
        assert!(store.range(&range).await.unwrap().entries.is_empty());
        if descending {
            found.reverse();
        }
        assert_eq!(found, inside);
    }
    let everything = store.range(&Range::new(Key::new(""), 100)).await.unwrap().entries;
    assert_eq!(everything.iter().filter(|entry| entry.key.root() == "test").count(), 12);
}

async fn a_snapshot_stays_at_its_revision(backing: Backing) {
    let store = open(backing).await;
    for batch in 0..20 {
        write(&store, (0..120).map(|n| put(&format!("{batch}-{n}"), "old")).collect::<Vec<_>>()).await;
    }
    let snapshot = store.snapshot().await.unwrap();
    let later = write(&store, [put("9-9", "new"), put("added", "new"), Op::Delete(key("0-0"))]).await;
    assert!(snapshot.revision() < later);
    let mut values = Vec::new();
    snapshot.each(Key::new("test"), |entry| values.push(entry.value)).await.unwrap();
    assert_eq!(values, vec!["old"; 20 * 120]);
    assert!(snapshot.get(&key("0-0")).await.unwrap().is_some());
}

async fn a_lease_keeps_its_keys_while_it_is_renewed(backing: Backing) {
    let store = open(backing).await;
    let lease = store.grant(Duration::from_millis(2500)).await.unwrap();
    assert!(lease.ttl >= Duration::from_millis(2500));
    let written = write(&store, [put_leased("a", lease.id), put_leased("b", lease.id)]).await;
    stays(lease.ttl + Duration::from_secs(1), "it can be renewed", async || store.renew(lease.id).await.is_ok()).await;
    assert_eq!(store.snapshot().await.unwrap().revision(), written, "a renewal is no write");

    let ended = next_changes(&mut store.watch(written).await.unwrap(), 1).await;
    assert_eq!(ended[0].events, [Event::Delete(key("a")), Event::Delete(key("b"))]);
    assert_eq!(store.renew(lease.id).await, Err(Error::LeaseGone));
    assert_eq!(store.txn(Txn::new([], [put("c", "x"), put_leased("a", lease.id)])).await, Err(Error::LeaseGone));
    assert_eq!(read(&store, "c").await, None);
}

async fn a_revoked_lease_takes_only_the_keys_that_it_still_holds(backing: Backing) {
    let store = open(backing).await;
    let grant = async || store.grant(Duration::from_secs(600)).await.unwrap().id;
    let (first, second) = (grant().await, grant().await);
    write(&store, ["held", "freed", "moved"].map(|name| put_leased(name, first))).await;
    write(&store, [put("freed", "plain"), put_leased("moved", second)]).await;
    store.renew(second).await.unwrap();
    for _ in 0..2 {
        store.revoke(first).await.unwrap();
    }
    assert_eq!(read(&store, "held").await, None);
    assert_eq!(read(&store, "freed").await.unwrap(), "plain");
    assert_eq!(store.get(&key("moved")).await.unwrap().unwrap().lease, Some(second));
    assert_eq!((store.renew(first).await, store.renew(second).await), (Err(Error::LeaseGone), Ok(())));
}

async fn large_values_pass_and_oversized_transactions_do_not(backing: Backing) {
    let (store, mebibyte) = (open(backing).await, "x".repeat(1 << 20));
    for name in ["a", "b", "c", "d", "e"] {
        let mut changes = store.watch(store.snapshot().await.unwrap().revision()).await.unwrap();
        let revision = write(&store, [put(name, &mebibyte)]).await;
        assert_eq!(next_changes(&mut changes, 1).await[0].revision, revision);
    }
    assert_eq!(store.range(&Range::new(Key::new("test"), 10)).await.unwrap().entries.len(), 5);

    let many: Vec<_> = (0..=Txn::MAX_PARTS).map(|n| put(&n.to_string(), "")).collect();
    for ops in [vec![put("f", &mebibyte), put("g", &mebibyte)], many] {
        assert!(matches!(store.txn(Txn::new([], ops)).await, Err(Error::TooLarge(_))));
    }
    write(&store, [put("h", &"x".repeat(Txn::MAX_BYTES - 10))]).await;
}

async fn a_closed_store_refuses_calls(backing: Backing) {
    let store = open(backing).await;
    store.close().await.unwrap();
    eventually("calls fail", async || matches!(store.get(&key("a")).await, Err(Error::Unavailable(_)))).await;
}
