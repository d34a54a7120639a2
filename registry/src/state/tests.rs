//! The state under seeded runs of events.

use std::collections::BTreeMap;

use floodwall_model::{Instance, InstanceFilter, InstanceId, Name, Namespace, Revision};
use floodwall_store::{Entry, Event, Key, LeaseId};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::State;
use crate::{InstancePath, Registration, ServicePath};

fn shop() -> ServicePath {
    ServicePath { namespace: Namespace::default(), name: "shop".parse().unwrap() }
}

fn put(key: Key, value: Value, modified: Revision) -> Event {
    Event::Put(Entry { key, value: value.to_string().into(), modified, lease: Some(LeaseId(1)) })
}

fn any_event(random: &mut fastrand::Rng, path: &InstancePath, revision: Revision) -> Event {
    let zone = if random.bool() { "eu" } else { "us" };
    let record = json!({"address": "127.0.0.1:80", "session": "s", "ttl_ms": 1000, "weight": 1, "zone": zone});
    match random.u8(..7) {
        0 | 1 => put(path.record_key(), record, revision),
        2 | 3 => Event::Delete(path.record_key()),
        4 => put(path.alive_key(), json!("passing"), revision),
        5 => Event::Delete(path.alive_key()),
        _ => put(path.settings_key(), json!({"isolated": random.bool()}), revision),
    }
}

#[test]
fn updates_from_any_revision_add_up_to_the_listing() {
    let mut random = fastrand::Rng::with_seed(7);
    let in_eu = InstanceFilter { zone: Some(Name::new("eu").unwrap()), ..InstanceFilter::default() };
    // Each watcher looks at about every `lag`th revision.
    let mut watchers: Vec<_> = [1, 5, 50, 700]
        .into_iter()
        .flat_map(|lag| [(lag, in_eu.clone()), (lag, InstanceFilter::default())])
        .map(|(lag, filter)| (lag, filter, Revision::ZERO, BTreeMap::<InstanceId, Instance>::new()))
        .collect();
    let (mut state, mut snapshots) = (State::default(), 0);
    for revision in (1..4000).map(Revision) {
        let path = shop().instance(random.u8(..12).to_string().parse().unwrap());
        state.apply(revision, &any_event(&mut random, &path, revision), Instant::now());
        for (_, filter, cursor, held) in watchers.iter_mut().filter(|watcher| random.u32(..watcher.0) == 0) {
            let (update, listed) = state.read(&shop(), |it| {
                let mut instances = Vec::new();
                let Ok(update) = it.update(it.resumable(*cursor), filter, |one| {
                    instances.push(one);
                    Ok::<_, std::convert::Infallible>(())
                });
                (crate::Update { instances, ..update }, Vec::from_iter(it.list(filter)))
            });
            snapshots += usize::from(update.snapshot && *cursor != Revision::ZERO);
            held.retain(|id, _| !update.snapshot && !update.removed.contains(id));
            held.extend(update.instances.into_iter().map(|instance| (instance.id.clone(), instance)));
            *cursor = update.revision;
            assert!(held.values().eq(listed.iter().map(|listed| &listed.instance)), "at {revision}");
        }
    }
    assert!((1..20).contains(&snapshots), "only the slowest fall behind what is kept, but {snapshots} did");
}

#[test]
fn an_empty_service_is_forgotten_and_its_revision_does_not_go_back() {
    let (mut state, path) = (State::default(), shop().instance("a".parse().unwrap()));
    let record = json!({"address": "127.0.0.1:80", "session": "s", "weight": 1});
    state.apply(Revision(1), &put(path.record_key(), record, Revision(1)), Instant::now());
    state.apply(Revision(2), &Event::Delete(path.record_key()), Instant::now());
    state.forget_empty(Revision(1), |_| false);
    state.forget_empty(Revision(2), |_| true);
    assert!(state.service(&shop()).is_some());
    state.forget_empty(Revision(2), |_| false);
    assert!(state.spaces.is_empty());
    assert_eq!(state.read(&shop(), |service| service.revision), Revision(2));
}

#[test]
fn a_probe_with_a_field_from_a_later_release_is_read_from_the_store_and_refused_in_a_request() {
    let (mut state, path) = (State::default(), shop().instance("a".parse().unwrap()));
    let probe = json!({"protocol": "http", "path": "/up", "interval": "5s", "timeout": "1s", "tls": true});
    let record = json!({"address": "127.0.0.1:80", "session": "s", "weight": 1, "probe": probe, "rack": 7});
    state.apply(Revision(1), &put(path.record_key(), record, Revision(1)), Instant::now());
    assert_eq!(state.slot(&path).unwrap().record.probe.as_ref().unwrap().path, "/up");

    let request = json!({"address": "127.0.0.1:80", "check": probe});
    let refusal = floodwall_model::json::read::<Registration, _>(request, "body").unwrap_err();
    assert_eq!(refusal.field.as_deref(), Some("check.tls"));
}
