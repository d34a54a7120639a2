//! The wall time of the `floodwall` commands that scripts run most, beside `consul`'s where it has the like.

use std::process::Command;

use anyhow::{Result, ensure};
use floodwall_harness::Output;

use crate::cast::{CONSUL, Cast, Door, REST, REST_ON_ETCD, Work};
use crate::registry::{self, Population};
use crate::report::{Goal, Role, Row};
use crate::side::{Side, milliseconds};
use crate::stage::{OnLoadCore, Stage};

const CLI: Door = Door { name: "CLI", ..REST };
const CLI_ON_ETCD: Door = Door { name: "CLI on etcd", ..REST_ON_ETCD };
const SERVICES: Population = Population::new("listed", 100, 1);
/// In the folder that commands run in. It holds a new value of 1 KiB for each of them.
const FILE: &str = "value";

/// A command's words, and what it must print.
type Run = (&'static str, &'static str);

const PUT: (Run, Option<Run>) = (("config put app value", "app"), Some(("kv put app @value", "Success")));

const REGISTER: &str = "Command: register";
const DOES_MORE: &str = "Floodwall's command also runs a program, and deregisters when that ends.";

const CASES: [(&str, (Run, Option<Run>)); 7] = [
    ("Command: put a config", PUT),
    ("Command: get a config", (("config get app", "xxxx"), Some(("kv get app", "xxxx")))),
    ("Command: list 100 services", (("services", "listed0-99"), Some(("catalog services", "listed0-99")))),
    (
        REGISTER,
        (
            ("register web --address 127.0.0.1:1 -- echo ran", "ran"),
            Some(("services register -name=web -address=127.0.0.1 -port=1", "Registered")),
        ),
    ),
    ("Command: one ID", (("id", "\n"), None)),
    ("Command: check", (("check checkout", ""), None)),
    ("Command: export", (("export", "xxxx"), None)),
];

pub(crate) async fn run(stage: &Stage) {
    let cast = Cast::new(stage);
    for (title, runs) in CASES {
        let note = if title == REGISTER { DOES_MORE } else { "" };
        stage.row(title, async { Ok(compare(&cast, runs).await?.note(note)) }).await;
    }
}

async fn compare(cast: &Cast<'_>, (ours, theirs): (Run, Option<Run>)) -> Result<Row> {
    let mut sides = Vec::new();
    for (door, run, put) in
        [(CLI, Some(ours), Some(PUT.0)), (CLI_ON_ETCD, Some(ours), Some(PUT.0)), (CONSUL, theirs, PUT.1)]
    {
        let (Some(run), Some(put)) = (run, put) else { continue };
        registry::fill(cast, door, SERVICES).await?;
        cast.once(door, FILE, async { time(cast, door, put).await.map(drop) }).await?;
        let role = if door == CLI_ON_ETCD { Role::Ours(Goal::Lead) } else { door.role(Work::Read) };
        sides.push(Side::new(door.name, role, async move |_| time(cast, door, run).await));
    }
    let _pinned = OnLoadCore::enter()?;
    cast.stage.take_turns("ms", 3, sides).await
}

async fn time(cast: &Cast<'_>, door: Door, (words, expected): Run) -> Result<f64> {
    let (arguments, server) = (words.split(' ').collect::<Vec<_>>(), cast.behind(door).await?);
    let mut command = if door == CONSUL {
        let mut consul = Command::new("consul");
        consul.args(arguments).env("CONSUL_HTTP_ADDR", server.url()).env_remove("CONSUL_HTTP_TOKEN");
        consul
    } else {
        cast.floodwall(door).await?.command(&arguments)
    };
    let folder = server.processes()[0].folder();
    std::fs::write(folder.join(FILE), format!("{:x>1024}", fastrand::u64(..)))?;
    command.current_dir(folder).env("XDG_CACHE_HOME", folder);
    let running = async {
        let output = Output::of(command).await;
        let has_said = [&output.stdout, &output.stderr].iter().any(|text| text.contains(expected));
        ensure!(output.code == 0 && has_said, "`{words}` gave {output:?}");
        Ok(())
    };
    milliseconds(running).await
}
