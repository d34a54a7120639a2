//! The whole room on the embedded store, with time that jumps ahead whenever all tasks wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use floodwall_access::{Audit, Caller};
use floodwall_fleet::{Peers, Servers};
use floodwall_model::{InstanceFilter, InstanceState, Namespace};
use floodwall_store::{Feed, Mirror, Store};
use futures_util::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::*;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

struct Room {
    registry: Arc<Registry>,
    caller: Caller,
    /// What every probe finds.
    healthy: Arc<AtomicBool>,
    _folder: tempfile::TempDir,
}

fn path(service: &str, id: &str) -> InstancePath {
    ServicePath { namespace: Namespace::default(), name: service.parse().unwrap() }.instance(id.parse().unwrap())
}

fn plain() -> Registration {
    Registration::new("127.0.0.1:80".parse().unwrap())
}

impl Room {
    async fn open() -> Self {
        let (folder, stop, metrics) = (tempfile::tempdir().unwrap(), CancellationToken::new(), &mut Default::default());
        let mirror = Mirror::new(Store::embedded(folder.path()).await.unwrap(), metrics);
        let servers = Servers::new(mirror.clone(), "node".parse().unwrap(), String::new(), metrics);
        let peers = Peers::new(servers.clone(), Box::new(|_| unreachable!("there is one server")));
        let audit = Audit::new(mirror.clone());
        let quotas = floodwall_quotas::Quotas::new(mirror.clone(), audit.clone(), u64::MAX, metrics);
        let registry = Registry::new(mirror.clone(), audit, servers.clone(), peers, quotas, metrics);
        tokio::spawn(Feed::load(mirror, vec![servers.clone(), registry.view()]).await.unwrap().run(stop.clone()));
        servers.join().await.unwrap();
        tokio::spawn(servers.run(stop.clone()));
        let healthy = Arc::new(AtomicBool::new(true));
        let found = healthy.clone();
        let verdict = move || if found.load(Ordering::Relaxed) { Verdict::PASSING } else { Verdict::critical("down") };
        let run = Box::new(move |_, _| std::future::ready(Some(verdict())).boxed());
        tokio::spawn(registry.clone().run(crate::Prober { run, most_at_once: 512 }, stop));
        Self { registry, caller: Caller::system(), healthy, _folder: folder }
    }

    async fn register(&self, id: &str, instance: Registration) {
        self.registry.register(&self.caller, &path("shop", id), instance, None).await.unwrap();
    }

    /// It stays listed for 10 minutes of being critical.
    async fn register_durably(&self, path: &InstancePath, instance: Registration, status: Option<CheckStatus>) {
        let durable = Durable { deregister_after: 10 * MINUTE, check_id: Some("alive".parse().unwrap()) };
        let registration = DurableRegistration { instance, durable, status };
        self.registry.register_durably(&self.caller, path, registration).await.unwrap();
    }

    fn listed(&self) -> Vec<Listed> {
        self.registry
            .instances(&self.caller, &path("shop", "-").service, &InstanceFilter::default(), |_, all| all.collect())
            .unwrap()
    }

    fn status(&self) -> Option<CheckStatus> {
        self.listed().pop().map(|listed| listed.check.unwrap().status)
    }
}

#[tokio::test(start_paused = true)]
async fn eight_of_ten_that_die_are_suspect_and_gone_after_the_hold() {
    let room = Room::open().await;
    for id in 0..10 {
        room.register(&id.to_string(), Registration { ttl: (id < 2).then_some(60 * MINUTE), ..plain() }).await;
    }
    sleep(14 * SECOND).await;
    assert_eq!(room.registry.alerts().len(), 1);
    sleep(15 * MINUTE - 2 * SECOND).await;
    assert_eq!(room.listed().iter().filter(|listed| listed.instance.state == InstanceState::Suspect).count(), 8);
    sleep(3 * SECOND).await;
    assert_eq!((room.listed().len(), room.registry.alerts().len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_frozen_client_is_suspect_within_12_seconds_and_gone_within_16() {
    let room = Room::open().await;
    room.register("frozen", plain()).await;
    sleep(12 * SECOND).await;
    assert_eq!(room.listed()[0].instance.state, InstanceState::Suspect);
    sleep(4 * SECOND).await;
    assert!(room.listed().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_release_evicts_more_than_one_transaction_holds() {
    let room = Room::open().await;
    for id in 0..100 {
        room.register(&id.to_string(), plain()).await;
    }
    sleep(MINUTE).await;
    assert_eq!(room.registry.release(&room.caller, &path("shop", "-").service, None).await, Ok(100));
    assert_eq!((room.listed().len(), room.registry.alerts().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_durable_ttl_check_starts_critical_and_comes_back_with_a_late_pass() {
    let (room, a) = (Room::open().await, path("shop", "a"));
    let with_ttl = Registration { ttl: Some(10 * SECOND), ..plain() };
    room.register_durably(&a, with_ttl.clone(), None).await;
    assert_eq!(room.status(), Some(CheckStatus::Critical));
    for status in [CheckStatus::Passing, CheckStatus::Warning, CheckStatus::Critical, CheckStatus::Passing] {
        assert_eq!(room.registry.report(&room.caller, &a, status).await, Ok(Beat::Renewed));
        assert_eq!(room.status(), Some(status));
    }
    room.register_durably(&a, with_ttl, None).await;
    assert_eq!(room.status(), Some(CheckStatus::Passing));

    sleep(9 * MINUTE).await;
    assert_eq!(room.status(), Some(CheckStatus::Critical));
    room.registry.report(&room.caller, &a, CheckStatus::Passing).await.unwrap();
    assert_eq!(room.status(), Some(CheckStatus::Passing));
    for _ in 0..121 {
        room.registry.report(&room.caller, &a, CheckStatus::Critical).await.unwrap();
        sleep(5 * SECOND).await;
    }
    assert_eq!(room.status(), None);
}

#[tokio::test(start_paused = true)]
async fn a_durable_instance_that_fails_its_probe_stays_until_its_time_is_up() {
    let room = Room::open().await;
    room.register_durably(&path("shop", "a"), Registration { check: Some(Probe::new(Protocol::Tcp)), ..plain() }, None)
        .await;
    for (healthy, period, status) in [
        (true, SECOND, Some(CheckStatus::Passing)),
        (false, 9 * MINUTE, Some(CheckStatus::Critical)),
        (true, 11 * SECOND, Some(CheckStatus::Passing)),
        (false, 11 * MINUTE, None),
    ] {
        room.healthy.store(healthy, Ordering::Relaxed);
        sleep(period).await;
        assert_eq!(room.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_durable_instance_with_no_check_stays_up_and_is_found_by_its_id_alone() {
    let (room, namespace) = (Room::open().await, Namespace::default());
    let (before, after) = (path("old", "a"), path("shop", "a"));
    room.register_durably(&before, plain(), None).await;
    room.register_durably(&after, plain(), None).await;
    sleep(30 * MINUTE).await;
    assert_eq!(room.listed()[0].instance.state, InstanceState::Up);
    assert_eq!(room.registry.services(&room.caller, &namespace).unwrap().items.len(), 1);
    assert_eq!(room.registry.find_instance(&room.caller, &namespace, "a").await, Ok(Some(after.clone())));
    assert_eq!(room.registry.find_check(&room.caller, &namespace, "alive").await, Ok(Some(after.clone())));
    assert!(room.registry.heartbeat(&room.caller, &after, None).await.is_err());
    room.registry.deregister(&room.caller, &after, None).await.unwrap();
    assert_eq!(room.registry.find_instance(&room.caller, &namespace, "a").await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn an_old_process_that_keeps_registering_does_not_keep_its_dead_successor_up() {
    let (room, a) = (Room::open().await, path("shop", "a"));
    let old = room.registry.register(&room.caller, &a, plain(), None).await.unwrap().session;
    room.register("a", plain()).await;
    for _ in 0..4 {
        assert!(room.registry.register(&room.caller, &a, plain(), Some(&old)).await.is_err());
        sleep(3 * SECOND).await;
    }
    assert_eq!(room.listed()[0].instance.state, InstanceState::Suspect);
}

#[tokio::test(start_paused = true)]
async fn a_deregistration_leaves_the_lease_of_a_racing_registration_alone() {
    let (room, a) = (Room::open().await, path("shop", "a"));
    let lasting = Registration { ttl: Some(60 * MINUTE), ..plain() };
    room.register("a", lasting.clone()).await;
    let (gone, ()) =
        tokio::join!(biased; room.registry.deregister(&room.caller, &a, None), room.register("a", lasting));
    gone.unwrap();
    sleep(SECOND).await;
    assert_eq!(room.listed()[0].instance.state, InstanceState::Up);
}

#[tokio::test(start_paused = true)]
async fn registering_again_gives_a_whole_ttl() {
    let room = Room::open().await;
    for _ in 0..3 {
        room.register("a", plain()).await;
        sleep(8 * SECOND).await;
        assert_eq!(room.listed()[0].instance.state, InstanceState::Up);
    }
    sleep(4 * SECOND).await;
    assert_eq!(room.listed()[0].instance.state, InstanceState::Suspect);
}

#[tokio::test(start_paused = true)]
async fn a_silent_majority_is_presumed_alive_even_before_its_hold_and_a_minority_is_not() {
    for (silent, presumed) in [(1, 0), (2, 0), (3, 3)] {
        let room = Room::open().await;
        for id in 0..4 {
            room.register(&id.to_string(), Registration { ttl: (id >= silent).then_some(60 * MINUTE), ..plain() })
                .await;
        }
        sleep(12 * SECOND).await;
        assert_eq!((room.listed().len(), room.registry.alerts().len()), (4, 0));
        assert_eq!(room.listed().iter().filter(|listed| listed.presumed_alive).count(), presumed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_on_its_namespace_changes_what_a_lone_suspect_shows() {
    let (room, shop) = (Room::open().await, path("shop", "-").service);
    for service in ["shop", "other"] {
        room.registry.register(&room.caller, &path(service, "a"), plain(), None).await.unwrap();
    }
    sleep(12 * SECOND).await;
    let before =
        room.registry.instances(&room.caller, &shop, &InstanceFilter::default(), |revision, _| revision).unwrap();
    assert!(!room.listed()[0].presumed_alive);
    room.registry.service_changed(&shop, before).await;
    assert!(room.listed()[0].presumed_alive);
}

fn probed_every(interval: Duration) -> Registration {
    let check = Some(Probe { interval, ..Probe::new(Protocol::Tcp) });
    Registration { check, ttl: Some(60 * MINUTE), ..plain() }
}

#[tokio::test(start_paused = true)]
async fn a_failing_instance_that_registers_again_is_probed_at_once() {
    let room = Room::open().await;
    for (healthy, status) in [(false, CheckStatus::Critical), (true, CheckStatus::Passing)] {
        room.healthy.store(healthy, Ordering::Relaxed);
        room.register("a", probed_every(60 * MINUTE)).await;
        sleep(SECOND).await;
        assert_eq!(room.status(), Some(status));
    }
}

#[tokio::test(start_paused = true)]
async fn instances_that_keep_registering_are_still_probed_once_an_interval() {
    let room = Room::open().await;
    for second in 0..22 {
        room.healthy.store(second == 0, Ordering::Relaxed);
        for id in 0..10 {
            room.register(&id.to_string(), probed_every(20 * SECOND)).await;
        }
        sleep(SECOND).await;
        let failing = room.listed().iter().filter(|listed| listed.instance.failing).count();
        assert_eq!(failing, if second < 20 { 0 } else { 10 }, "after second {second}");
    }
}

#[tokio::test]
async fn settings_lapse_a_day_after_their_instance_is_gone() {
    let (room, a, start) = (Room::open().await, path("shop", "a"), Utc::now());
    let lapse_at = async |hours| room.registry.lapse_settings_at(start + TimeDelta::hours(hours)).await.unwrap();
    room.register("a", plain()).await;
    room.registry.steer(&room.caller, &a, Steering { isolated: Some(true), ..Steering::default() }).await.unwrap();
    for (gone, back, listed) in [(0, 23, 0), (100, 123, 0), (200, 224, 1)] {
        room.registry.deregister(&room.caller, &a, None).await.unwrap();
        lapse_at(gone).await;
        lapse_at(back).await;
        room.register("a", plain()).await;
        lapse_at(back).await;
        assert_eq!(room.listed().len(), listed, "back at hour {back}");
    }
}
