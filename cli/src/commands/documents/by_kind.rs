//! The commands that only one kind of document has.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use floodwall_model::documents::MAX_BODY_BYTES;
use floodwall_model::{DocumentName, Name, Problem};
use floodwall_switches::{Drill, Format, Kind, Percent, PlanOutcome, Rollout, Switch};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::every_kind::{Delivery, Versions};
use super::files::read;
use super::unread;
use super::watch::WatchOptions;
use super::write::{Because, ChangeOptions, Target, only_at};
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
    /// Why, for the history and the audit trail.
    #[arg(long, short = 'm')]
    reason: Option<String>,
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
        let prepare = |request: RequestBuilder| request.query(&[("reason", &self.reason)]).json(&drill);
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

#[derive(Args)]
#[group(skip)]
pub(crate) struct Put {
    /// Its name.
    name: DocumentName,
    /// The file, or - for standard input.
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    options: ChangeOptions,
}

impl Put {
    async fn run(self, remote: &Remote, kind: Kind, format: Option<Format>) -> Result<ExitCode> {
        let mut body = read(&self.file, MAX_BODY_BYTES)?;
        if kind != Kind::Config {
            let fields: Value = Format::Yaml.parse(&body).map_err(|why| Problem::invalid("file", why))?;
            body = fields.to_string().into();
        }
        let prepare = |request: RequestBuilder| request.query(&[("format", format)]).body(body.clone());
        Target { remote, kind, name: self.name }.change(Method::PUT, None, &self.options, prepare).await
    }
}

#[derive(Subcommand)]
pub(crate) enum RuleCommand {
    /// Write a rule from a JSON or YAML file.
    #[command(
        after_help = "Example:\n  echo '{kind: rate, resource: checkout, limit: 100, per: 1s}' | floodwall rule put checkout"
    )]
    Put(Put),
    #[command(flatten)]
    Delivery(Delivery),
}

impl RuleCommand {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Put(put) => put.run(remote, Kind::Rule, None).await,
            Self::Delivery(command) => command.run(remote, Kind::Rule).await,
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum ConfigCommand {
    /// Store a file byte for byte. Broken JSON, YAML or TOML is refused.
    #[command(
        after_help = "Example:\n  floodwall config put shop/app.yaml app.yaml --rollout-percent 10 --abort-on-rejection"
    )]
    Put {
        #[command(flatten)]
        put: Put,
        /// json, yaml, toml or raw, for this and later versions [default: by the end of the name].
        #[arg(long)]
        format: Option<Format>,
    },
    /// Keep a file up to date, for a program with no SDK.
    #[command(after_help = "Example:\n  floodwall config watch nginx.conf /etc/nginx/nginx.conf -- nginx -s reload")]
    Watch(WatchOptions),
    #[command(flatten)]
    Delivery(Delivery),
}

impl ConfigCommand {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Put { put, format } => put.run(remote, Kind::Config, format).await,
            Self::Watch(options) => options.run(remote).await.map(|()| ExitCode::SUCCESS),
            Self::Delivery(command) => command.run(remote, Kind::Config).await,
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum PlanCommand {
    /// Write a plan from a JSON or YAML file, without applying it.
    #[command(after_help = "Example:\n  echo 'switches: {reviews: {degraded: true}}' | floodwall plan put sale-day")]
    Put(Put),
    /// Set all its switches and rules in one transaction.
    #[command(after_help = "Example:\n  floodwall plan apply sale-day --revert-after 6h --wait")]
    Apply {
        /// The plan.
        name: DocumentName,
        /// Undo it after this long, such as 6h.
        #[arg(long, value_name = "DURATION", value_parser = floodwall_model::duration::parse)]
        revert_after: Option<Duration>,
        /// Apply it only if it is at this revision.
        #[arg(long, value_name = "REVISION")]
        if_revision: Option<u64>,
        #[command(flatten)]
        because: Because,
    },
    /// Put back what it replaced, in one transaction. What has been edited since stays as it is.
    Undo {
        /// The plan.
        name: DocumentName,
        #[command(flatten)]
        because: Because,
    },
    #[command(flatten)]
    Versions(Versions),
}

impl PlanCommand {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let (name, (verb, done), revert_after, if_revision, because) = match self {
            Self::Apply { name, revert_after, if_revision, because } => {
                (name, ("apply", "Applied"), revert_after, if_revision, because)
            }
            Self::Undo { name, because } => (name, ("undo", "Undid"), None, None, because),
            Self::Put(put) => return put.run(remote, Kind::Plan, None).await,
            Self::Versions(command) => return command.run(remote, Kind::Plan).await,
        };
        let query = [("reason", because.reason), ("revert_after", revert_after.map(spelt))];
        let prepare = |request| only_at(if_revision, request).query(&query);
        let reply = remote.send(Method::POST, &["plans", &name, verb], prepare).await?;
        let outcome: PlanOutcome = reply.json().await?;
        let show = |_: &Value| {
            output::line(format!(
                "{done} the plan {name} at revision {}, which set {} documents.",
                outcome.revision,
                outcome.changed.len()
            ))?;
            outcome.left.iter().try_for_each(|left| {
                output::line(format!("The {} {} has been edited since, and stays as it is.", left.kind, left.name))
            })
        };
        let changed: Vec<_> = outcome.changed.iter().map(|target| (target.kind, target.name.clone())).collect();
        because.wait.finish(remote, json!(outcome), show, Some(outcome.revision.0), &changed).await
    }
}
