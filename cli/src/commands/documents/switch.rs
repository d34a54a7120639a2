//! `floodwall switch`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use floodwall_model::{DocumentName, Name};
use floodwall_switches::{Drill, Kind, Percent, Rollout, Switch};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::every_kind::Delivery;
use super::unread;
use super::write::{ChangeOptions, Target};
use crate::commands::why::Why;
use crate::output::{self, spelt};
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum SwitchCommand {
    /// Make applications take their fallback.
    #[command(after_help = "Example:\n  floodwall switch degrade reviews --revert-after 30m -m 'slow database' --wait")]
    Degrade {
        #[command(flatten)]
        toggle: Toggle,
        /// Only for this share of keys.
        #[arg(long)]
        percent: Option<Percent>,
    },
    /// Make applications take their normal path.
    Restore(Toggle),
    /// Degrade it on a few clients for a short time. Exits with 1 unless the fallback ran on all of them.
    #[command(after_help = "Example:\n  floodwall switch drill reviews --clients 2 --duration 1m")]
    Drill(DrillOptions),
    #[command(flatten)]
    Delivery(Delivery),
}

#[derive(Args)]
pub(crate) struct Toggle {
    /// The switch. It is made if need be, with a warning if no client has read it.
    name: DocumentName,
    /// Say what degrading it does.
    #[arg(long)]
    description: Option<String>,
    /// Say whom to ask about it.
    #[arg(long)]
    owner: Option<String>,
    #[command(flatten)]
    options: ChangeOptions,
}

#[derive(Args)]
pub(crate) struct DrillOptions {
    /// The switch.
    name: DocumentName,
    /// On how many of the clients that read it.
    #[arg(long, default_value_t = 1)]
    clients: usize,
    /// For how long.
    #[arg(long, default_value = "30s", value_parser = floodwall_model::duration::parse)]
    duration: Duration,
    /// Only on clients with these labels.
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = Rollout::parse_labels)]
    labels: Option<BTreeMap<Name, Name>>,
    /// End the drill that is under way.
    #[arg(long, conflicts_with_all = ["clients", "duration", "labels"])]
    stop: bool,
    #[command(flatten)]
    why: Why,
}

impl SwitchCommand {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let (Toggle { name, description, owner, options }, degraded, percent) = match self {
            Self::Degrade { toggle, percent } => (toggle, true, percent),
            Self::Restore(toggle) => (toggle, false, None),
            Self::Drill(options) => return options.run(remote).await,
            Self::Delivery(command) => return command.run(remote, Kind::Switch).await,
        };
        let switch = Switch { degraded, percent, description, owner };
        let target = Target { remote, kind: Kind::Switch, name };
        let code = target.change(Method::PATCH, None, &options, |request| request.json(&switch)).await?;
        unread::warn(&target).await;
        Ok(code)
    }
}

impl DrillOptions {
    async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let target = Target { remote, kind: Kind::Switch, name: self.name };
        let labels = self.labels.unwrap_or_default();
        let drill = json!({"clients": self.clients, "duration": spelt(self.duration), "labels": labels});
        let method = if self.stop { Method::DELETE } else { Method::POST };
        let prepare = |request: RequestBuilder| request.query(&self.why).json(&drill);
        let mut switch: Value = target.send(method, Some("drill"), prepare).await?.json().await?;
        let started = switch["drill"]["started"].clone();
        if !self.stop {
            eprintln!(
                "The drill runs for {}. It ends by itself even if this command is stopped.",
                output::cell(&drill["duration"])
            );
        }
        while switch["drill"]["started"] == started && switch["drill"]["passed"].is_null() {
            // A list, since a switch that only code knows has no document to wait on.
            let query = [
                ("prefix", target.name.to_string()),
                ("limit", "1".into()),
                ("after", switch["revision"].to_string()),
                ("wait", "20s".into()),
            ];
            let mut list: Value =
                remote.send(Method::GET, &["switches"], |request| request.query(&query)).await?.json().await?;
            switch = list["items"][0].take();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        anyhow::ensure!(switch["drill"]["started"] == started, "a change to the switch cut the drill short");
        let Drill { clients, passed, .. } = serde_json::from_value(switch["drill"].clone())?;
        let rows =
            clients.into_iter().map(|(id, verdict)| [id.to_string(), output::cell(&json!(verdict)).replace('_', " ")]);
        remote.print(&switch["drill"], |_| output::table(["CLIENT", "FALLBACK"], rows))?;
        Ok(if passed == Some(true) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
