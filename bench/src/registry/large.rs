//! A registry of 100,000 instances: its memory, and whether calls cost more than among 1,000.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::{Operation, Population, fill};
use crate::cast::{Cast, Door, GRPC, Host, NACOS, REST, REST_ON_ETCD};
use crate::load::resident_mib;
use crate::report::{Goal, Role, Row};
use crate::stage::Stage;

const MANY: Population = Population::new("s", 100_000, 100);
const FEW: Population = Population { count: 1000, ..MANY };
const MOST_BYTES_EACH: f64 = 450.0;
const LEFT_OUT: &str = "Consul is left out, since it takes more than six minutes to register 100,000 instances.";

/// The MiB of each process behind a door, when empty and when full.
type Sizes = HashMap<Host, Vec<(f64, f64)>>;

pub(super) async fn run(stage: &Stage) {
    let (large, small, sizes) = (Cast::new(stage), Cast::new(stage), OnceCell::new());
    let memory = async |unit, goal, figure: fn((f64, f64)) -> f64| {
        let sizes = sizes.get_or_try_init(|| weigh(&large)).await?;
        let of = |host, process: usize| figure(sizes[&host][process]);
        let row = Row::new(unit).ours("embedded", goal, of(Host::Embedded, 0));
        let row = row.ours("server on etcd", Goal::None, of(Host::OnEtcd, 0));
        let row = row.ours("its etcd", Goal::None, of(Host::OnEtcd, 1));
        Ok(row.with(NACOS.name, Role::Peer, of(Host::Nacos, 0)).note(LEFT_OUT))
    };
    let total = memory("MiB", Goal::Within(1.0, NACOS.name.into()), |(_, full)| full);
    stage.row("Memory, 100,000 instances", total).await;
    let each = |(empty, full)| (full - empty) * f64::from(1 << 20) / MANY.count as f64;
    stage.row("Memory for each instance", memory("bytes", Goal::AtMost(MOST_BYTES_EACH), each)).await;

    for (title, operation, doors) in [
        ("Discover 100, cold, among 100,000", Operation::Discover, &[REST, GRPC, REST_ON_ETCD, NACOS][..]),
        ("Heartbeat, among 100,000", Operation::Heartbeat, &[REST, GRPC, REST_ON_ETCD, NACOS]),
        ("Register again, among 100,000", Operation::RegisterAgain, &[REST, NACOS]),
    ] {
        let among_many = async |door: Door| operation.workload(&large, door, MANY).await;
        let among_few = async |door: Door| operation.workload(&small, door, FEW).await;
        let row = large.compare_sizes(doors, operation.work(), among_many, (&small, "1,000", among_few));
        stage.row(title, async { Ok(row.await?.note(LEFT_OUT)) }).await;
    }
}

async fn weigh(cast: &Cast<'_>) -> Result<Sizes> {
    let mut sizes = Sizes::new();
    for door in [REST, NACOS, REST_ON_ETCD] {
        let processes = cast.behind(door).await?.processes();
        let resident = || processes.iter().map(|process| resident_mib(process)).collect::<Result<Vec<_>>>();
        let empty = resident()?;
        fill(cast, door, MANY).await?;
        // For what was only needed on the way to be given back.
        tokio::time::sleep(Duration::from_secs(2)).await;
        sizes.insert(door.host, empty.into_iter().zip(resident()?).collect());
    }
    Ok(sizes)
}
