//! `floodwall generator`.

use anyhow::Result;
use clap::Subcommand;
use floodwall_idgen::{DEFAULT_GENERATOR, LayoutSpec};
use floodwall_model::Name;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::{get, print_fields};
use crate::commands::why::Why;
use crate::output;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a generator. It can never be changed or deleted, since its IDs could then repeat.
    #[command(after_help = "Examples:\n  floodwall generator create web --layout javascript\n  \
                            floodwall generator create orders --layout tag_bits=4,machine_bits=6,floor=9000000")]
    Create {
        /// Its name.
        name: Name,
        /// A preset (default, javascript or twitter), and any of epoch=, tick=, time_bits=, tag_bits=,
        /// machine_bits=, sequence_bits= and floor=, with commas between them.
        #[arg(long, default_value = "default")]
        layout: LayoutSpec,
        #[command(flatten)]
        why: Why,
    },
    /// List generators.
    List,
    /// Show a generator's layout, last date and peak rate.
    Get {
        /// The generator.
        #[arg(default_value = DEFAULT_GENERATOR)]
        name: Name,
    },
    /// Show who holds which machine ID, and how many are free.
    Machines {
        /// The generator.
        #[arg(default_value = DEFAULT_GENERATOR)]
        name: Name,
    },
}

impl Command {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        match self {
            Self::Create { name, layout, why } => {
                let prepare = |request: RequestBuilder| request.query(&why).json(&layout);
                let reply = remote.send_global(Method::PUT, &["generators", &name], prepare).await?;
                remote.print(&reply.json().await?, print_generator)
            }
            Self::List => remote.print(&get(remote, &["generators"], &[]).await?, |reply| {
                output::items(reply, ["name", "tick", "last_date", "peak_rate", "machines", "free_machines"])
            }),
            Self::Get { name } => remote.print(&get(remote, &["generators", &name], &[]).await?, print_generator),
            Self::Machines { name } => {
                remote.print(&get(remote, &["generators", &name, "machines"], &[]).await?, |reply| {
                    output::items(reply, ["machine", "state", "kind", "node", "reserved_until"])?;
                    output::line("")?;
                    print_fields(reply, &["total", "kept_for_servers", "free", "free_for_sdk", "blocked_until"])
                })
            }
        }
    }
}

fn print_generator(generator: &Value) -> Result<()> {
    let layout = ["name", "epoch", "tick", "time_bits", "tag_bits", "machine_bits", "sequence_bits", "floor"];
    print_fields(generator, &[&layout[..], &["last_date", "peak_rate", "machines", "free_machines"]].concat())
}
