//! `floodwall plan`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use floodwall_model::DocumentName;
use floodwall_switches::{Kind, PlanOutcome};
use reqwest::Method;
use serde_json::{Value, json};

use super::every_kind::Versions;
use super::put::Put;
use super::write::{Because, only_at};
use crate::output::{self, spelt};
use crate::remote::Remote;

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
        let query = [("reason", because.why.reason), ("revert_after", revert_after.map(spelt))];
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
