//! `floodwall clock`.

use anyhow::Result;
use clap::Subcommand;
use floodwall_model::NodeName;
use reqwest::Method;
use serde_json::json;

use super::get;
use crate::commands::why::Why;
use crate::output;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the time that each node last reported, the latest first.
    List,
    /// Clear a report that a wrong clock left, so that its node may issue IDs again. No ID can repeat by it.
    #[command(after_help = "Example:\n  floodwall clock clear web-3 --reason 'it ran a day ahead'")]
    Clear {
        /// The node, as the refusal names it.
        node: NodeName,
        #[command(flatten)]
        why: Why,
    },
}

impl Command {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        match self {
            Self::List => remote
                .print(&get(remote, &["clock-reports"], &[]).await?, |reply| output::items(reply, ["node", "time"])),
            Self::Clear { node, why } => {
                let path = ["clock-reports", &node];
                remote.send_global(Method::DELETE, &path, |request| request.query(&why)).await?;
                remote.print(&json!({"cleared": node}), |_| output::line(format!("Cleared the report of {node}.")))
            }
        }
    }
}
