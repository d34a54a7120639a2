//! Rows for the registry.

mod calls;
mod large;
mod population;
mod push;

use anyhow::Result;
use floodwall_harness::eventually;

pub(crate) use self::population::Population;
use crate::cast::{CONSUL_API, Cast, Door, ETCD, EVERY_DOOR, GRPC, MAIN_DOORS, NACOS, REST, Work};
use crate::load::{CHURN, Workload};
use crate::stage::Stage;

const TEN: Population = Population::new("ten", 10, 10);
const HUNDRED: Population = Population::new("hundred", 100, 100);
const THOUSAND: Population = Population::new("thousand", 1000, 1000);
const BULKY: Population = Population { is_bulky: true, ..Population::new("bulky", 10, 10) };
const CHURNING: Population = Population::new("churning", 100, 100);
const TENANTS: Population = Population { namespaces: 1000, ..Population::new("tenant", 10_000, 10) };
/// Long turns start over at these counts, before the registry or the machine is full.
const NEW: Population = Population::new("new", 250_000, 100);
const NEW_AND_BULKY: Population = Population { is_bulky: true, ..Population::new("new", 20_000, 100) };
const LEAVING: Population = Population::new("leaving", 10_000_000, 100);
const HTTP_SD: Door = Door { name: "http_sd", ..REST };

const BULK: &str = "Bulky: names of 200 bytes, and 2 KiB of metadata in 16 entries.";

#[derive(Clone, Copy)]
enum Operation {
    Discover,
    DiscoverInChurn,
    Scrape,
    Heartbeat,
    Deregister,
    Register,
    RegisterAgain,
}

type Case = (&'static str, Operation, Population, &'static [Door], &'static str);

const READS: [Case; 8] = [
    ("Discover 10", Operation::Discover, TEN, EVERY_DOOR, ""),
    ("Discover 100", Operation::Discover, HUNDRED, EVERY_DOOR, ""),
    ("Discover 1,000", Operation::Discover, THOUSAND, EVERY_DOOR, ""),
    ("Discover 10, bulky", Operation::Discover, BULKY, MAIN_DOORS, BULK),
    ("Discover 100, in churn", Operation::DiscoverInChurn, CHURNING, MAIN_DOORS, CHURN),
    ("Discover 10, over 1,000 namespaces", Operation::Discover, TENANTS, &[REST, GRPC, NACOS], ""),
    ("Scrape 100 targets", Operation::Scrape, HUNDRED, &[HTTP_SD], ""),
    ("Heartbeat", Operation::Heartbeat, THOUSAND, EVERY_DOOR, ""),
];

/// These come last, since they leave the servers full.
const WRITES: [Case; 3] = [
    ("Deregister", Operation::Deregister, LEAVING, EVERY_DOOR, ""),
    ("Register", Operation::Register, NEW, EVERY_DOOR, ""),
    ("Register, bulky", Operation::Register, NEW_AND_BULKY, &[REST, GRPC, NACOS, ETCD], BULK),
];

pub(crate) async fn run(stage: &Stage) {
    let cast = Cast::new(stage);
    rows(&cast, &READS).await;
    push::run(&cast).await;
    rows(&cast, &WRITES).await;
    drop(cast);
    large::run(stage).await;
}

async fn rows(cast: &Cast<'_>, cases: &[Case]) {
    for &(title, operation, all, doors, note) in cases {
        let workload = async |door| operation.workload(cast, door, all).await;
        cast.stage.row(title, async { Ok(cast.compare(doors, operation.work(), workload).await?.note(note)) }).await;
    }
}

impl Operation {
    fn work(self) -> Work {
        match self {
            Self::Discover | Self::DiscoverInChurn => Work::Read,
            Self::Scrape => Work::Occasional,
            Self::Heartbeat | Self::Register | Self::RegisterAgain => Work::Write,
            Self::Deregister => Work::Durable,
        }
    }

    async fn workload(self, cast: &Cast<'_>, door: Door, all: Population) -> Result<Workload> {
        let (protocol, url) = (door.protocol, cast.url(door).await?);
        let all = match self {
            Self::Register | Self::Deregister => Population { copy: protocol as u8, ..all },
            _ => fill(cast, door, all).await?,
        };
        let register_from = |first: u64| calls::register(protocol, url, move |n| all.instance(first + n));
        // Far from where another door's laps start, so that no call repeats what is there.
        let again = || register_from(all.count * 1000 * (1 + protocol as u64));
        Ok(match self {
            Self::Discover => calls::discover(protocol, url, all, all.per_service),
            Self::DiscoverInChurn => calls::discover(protocol, url, all, all.per_service).during(again()),
            Self::Scrape => calls::targets(url, all),
            Self::Heartbeat => calls::heartbeat(protocol, url, all),
            Self::Register => register_from(0),
            Self::RegisterAgain => again(),
            Self::Deregister => {
                // Most servers answer alike whether or not they had the instance, so one service is watched as it goes.
                let (trial, count) = (Population { name: "trial", count: 10, per_service: 10, ..all }, 10);
                calls::register(protocol, url, move |n| trial.instance(n)).fill(count).await?;
                until_listed(cast, door, trial, count).await?;
                calls::deregister(protocol, url, trial).fill(count).await?;
                until_listed(cast, door, trial, 0).await?;
                calls::deregister(protocol, url, all).using_up(register_from(0))
            }
        })
    }
}

/// Registers `all` unless they are there, and returns them as `door` knows them.
pub(crate) async fn fill(cast: &Cast<'_>, door: Door, all: Population) -> Result<Population> {
    // Consul's API passes the checks only of what was registered through it.
    let all = Population { copy: (door == CONSUL_API).into(), ..all };
    let filling = async {
        calls::register(door.protocol, cast.url(door).await?, move |n| all.instance(n)).fill(all.count).await?;
        until_listed(cast, door, all, all.per_service).await
    };
    cast.once(door, &format!("{all:?}"), filling).await.map(|()| all)
}

/// Consul's catalog follows its agent a moment later.
async fn until_listed(cast: &Cast<'_>, door: Door, all: Population, count: u64) -> Result<()> {
    let listing = calls::discover(door.protocol, cast.url(door).await?, all, count);
    eventually(&format!("{} lists {count} instances", door.name), async || listing.fill(1).await.is_ok()).await;
    Ok(())
}
