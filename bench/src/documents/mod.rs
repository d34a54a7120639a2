//! Rows for configs and switches.

mod configs;
mod pushes;
mod switches;

use anyhow::Result;

use self::configs::Configs;
use crate::cast::{CONSUL, CONSUL_API, Cast, Door, ETCD, EVERY_DOOR, GRPC, MAIN_DOORS, REST, REST_ON_ETCD, Work};
use crate::load::{CHURN, Workload};
use crate::stage::Stage;

const KIB: usize = 1024;
const VERSIONS: u64 = 20;
const COLD: Configs = Configs { are_scattered: true, ..Configs::new("cold", 10_000, KIB) };
const LISTERS: &[Door] = &[REST, GRPC, CONSUL_API, CONSUL, ETCD];

const SCATTERED: &str = "Cold: each read is of another of 10,000 configs, in 100 namespaces, with names of 200 bytes.";
const DESCRIBED: &str = "Configs of 100 bytes. REST describes each one, and the others send its content.";
const AUDITED: &str = "Over 1,000 names. Floodwall also stores a history entry and an audit entry.";

#[derive(Clone, Copy)]
enum Operation {
    Read,
    ReadInChurn,
    List,
    History,
    Write,
}

type Case = (&'static str, Operation, Configs, &'static [Door], &'static str);

const READS: [Case; 6] = [
    ("Config read, 1 KiB", Operation::Read, Configs::new("small", 1, KIB), EVERY_DOOR, ""),
    ("Config read, 10 KiB", Operation::Read, Configs::new("large", 1, 10 * KIB), MAIN_DOORS, ""),
    ("Config read, in churn", Operation::ReadInChurn, Configs::new("churning", 1, KIB), MAIN_DOORS, CHURN),
    ("Config read, cold", Operation::Read, COLD, MAIN_DOORS, SCATTERED),
    ("List 100 configs", Operation::List, Configs::new("listed", 100, 100), LISTERS, DESCRIBED),
    ("History of 20 versions", Operation::History, Configs::new("edited", 1, KIB), &[REST, REST_ON_ETCD], ""),
];

/// These come last, since they leave the servers full.
const WRITES: [Case; 2] = [
    ("Config write, 1 KiB", Operation::Write, Configs::new("written", 1000, KIB), EVERY_DOOR, AUDITED),
    ("Config write, 10 KiB", Operation::Write, Configs::new("heavy", 1000, 10 * KIB), MAIN_DOORS, AUDITED),
];

pub(crate) async fn run(stage: &Stage) {
    let cast = Cast::new(stage);
    switches::run(&cast).await;
    rows(&cast, &READS).await;
    pushes::run(&cast).await;
    rows(&cast, &WRITES).await;
}

async fn rows(cast: &Cast<'_>, cases: &[Case]) {
    for &(title, operation, configs, doors, note) in cases {
        let work = match operation {
            Operation::Read | Operation::ReadInChurn | Operation::List => Work::Read,
            Operation::History => Work::Occasional,
            Operation::Write => Work::Durable,
        };
        let workload = async |door| workload(cast, door, operation, configs).await;
        cast.stage.row(title, async { Ok(cast.compare(doors, work, workload).await?.note(note)) }).await;
    }
}

async fn workload(cast: &Cast<'_>, door: Door, operation: Operation, configs: Configs) -> Result<Workload> {
    let (protocol, url) = (door.protocol, cast.url(door).await?);
    let (writes, workload) = match operation {
        Operation::Read => (configs.count, configs.read(protocol, url)),
        Operation::ReadInChurn => (configs.count, configs.read(protocol, url).during(configs.write(protocol, url))),
        Operation::List => (configs.count, configs.list(protocol, url)),
        Operation::History => (VERSIONS, configs.history(url, VERSIONS)),
        Operation::Write => (0, configs.write(protocol, url)),
    };
    cast.once(door, configs.prefix, configs.write(protocol, url).fill(writes)).await?;
    Ok(workload)
}
