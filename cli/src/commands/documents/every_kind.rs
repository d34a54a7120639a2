//! The commands that are the same for every kind of document.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use floodwall_guard::Rule;
use floodwall_model::DocumentName;
use floodwall_switches::{Kind, Percent};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::proof::Wait;
use super::write::{Because, ChangeOptions, Target, only_at, under_way};
use crate::output::{self, cell, moment};
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Versions {
    /// List them.
    List {
        /// Only names that start with this.
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Print one. A config comes byte for byte.
    Get {
        /// Its name.
        name: DocumentName,
        /// Print this earlier or staged version.
        #[arg(long)]
        revision: Option<u64>,
    },
    /// Delete one. Its history stays, so it can be rolled back.
    Delete {
        /// Its name.
        name: DocumentName,
        /// Delete its history too, which frees its space. This cannot be undone.
        #[arg(long)]
        purge: bool,
        #[command(flatten)]
        options: ChangeOptions,
    },
    /// Show who changed one, when and why, newest first.
    History {
        /// Its name.
        name: DocumentName,
        /// Show what each version changed.
        #[arg(long)]
        diff: bool,
    },
    /// Write an earlier version again, as a new one.
    Rollback {
        /// Its name.
        name: DocumentName,
        /// The version, as `history` shows it.
        revision: u64,
        #[command(flatten)]
        options: ChangeOptions,
    },
}

/// For the kinds that are pushed to clients.
#[derive(Subcommand)]
pub(crate) enum Delivery {
    #[command(flatten)]
    Versions(Versions),
    /// Show which clients have applied one, which reject it, and which lag.
    Proof {
        /// Its name.
        name: DocumentName,
        #[command(flatten)]
        wait: Wait,
    },
    /// Give the staged version to a larger share of clients.
    Widen {
        #[command(flatten)]
        rollout: Staged,
        /// The new share.
        percent: Percent,
    },
    /// Make the staged version live for all.
    Promote(Staged),
    /// Withdraw the staged version.
    Abort(Staged),
}

#[derive(Args)]
pub(crate) struct Staged {
    /// Its name.
    name: DocumentName,
    /// Act only if this is the staged revision.
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<u64>,
    #[command(flatten)]
    because: Because,
}

impl Delivery {
    pub(super) async fn run(self, remote: &Remote, kind: Kind) -> Result<ExitCode> {
        let target = |name| Target { remote, kind, name };
        let (Staged { name, if_revision, because }, step, body) = match self {
            Self::Versions(command) => return command.run(remote, kind).await,
            Self::Proof { name, wait } => return wait.prove(&target(name)).await,
            Self::Widen { rollout, percent } => (rollout, "widen", Some(json!({"percent": percent}))),
            Self::Promote(rollout) => (rollout, "promote", None),
            Self::Abort(rollout) => (rollout, "abort", None),
        };
        let prepare = |request| body.iter().fold(only_at(if_revision, request), RequestBuilder::json);
        target(name).act(Method::POST, Some(step), &because, prepare).await
    }
}

impl Versions {
    pub(super) async fn run(self, remote: &Remote, kind: Kind) -> Result<ExitCode> {
        let target = |name| Target { remote, kind, name };
        match self {
            Self::List { prefix } => {
                let items = super::list(remote, kind, &prefix).await?;
                remote.print(&json!({"items": items}), |_| show_list(kind, &items))?;
            }
            Self::Get { name, revision } => {
                let reply =
                    target(name).send(Method::GET, None, |request| request.query(&[("revision", revision)])).await?;
                if kind == Kind::Config {
                    output::bytes(&reply.bytes().await?)?;
                } else {
                    remote.print(&reply.json().await?, |document| output::line(format!("{document:#}")))?;
                }
            }
            Self::History { name, diff } => {
                remote.print(&remote.get(&[kind.plural(), &name, "history"]).await?, |history| {
                    show_history(history, diff)
                })?;
            }
            Self::Delete { name, purge, options } => {
                let query = [("purge", purge)];
                return target(name).change(Method::DELETE, None, &options, |request| request.query(&query)).await;
            }
            Self::Rollback { name, revision, options } => {
                let body = json!({"revision": revision});
                return target(name)
                    .change(Method::POST, Some("rollback"), &options, |request| request.json(&body))
                    .await;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show_list(kind: Kind, items: &[Value]) -> Result<()> {
    let row = |item: &Value| (cell(&item["name"]), cell(&item["revision"]), under_way(item).unwrap_or_default());
    let rows = items.iter().map(|item| (row(item), item));
    match kind {
        Kind::Switch => output::table(
            ["NAME", "REVISION", "DEGRADED", "OWNER", "LAST READ", "LAST EXERCISED", "UNDER WAY"],
            rows.map(|((name, revision, under_way), item)| {
                let degraded = match (item["degraded"] == true, &item["percent"]) {
                    (true, Value::Number(percent)) => format!("{percent}%"),
                    (degraded, _) => if degraded { "yes" } else { "no" }.into(),
                };
                [
                    name,
                    revision,
                    degraded,
                    cell(&item["owner"]),
                    moment(&item["last_read"]),
                    moment(&item["last_exercised"]),
                    under_way,
                ]
            }),
        ),
        Kind::Rule => output::table(
            ["NAME", "REVISION", "RULE", "UNDER WAY"],
            rows.map(|((name, revision, under_way), item)| {
                [
                    name,
                    revision,
                    Rule::from_json_lenient(item).map_or_else(|_| cell(&item["kind"]), |rule| rule.to_string()),
                    under_way,
                ]
            }),
        ),
        Kind::Config => output::table(
            ["NAME", "REVISION", "FORMAT", "SIZE", "UNDER WAY"],
            rows.map(|((name, revision, under_way), item)| {
                [name, revision, cell(&item["format"]), cell(&item["size"]), under_way]
            }),
        ),
        Kind::Plan => output::table(
            ["NAME", "REVISION", "APPLIED", "DESCRIPTION", "UNDER WAY"],
            rows.map(|((name, revision, under_way), item)| {
                [name, revision, moment(&item["applied_at"]), cell(&item["description"]), under_way]
            }),
        ),
    }
}

fn show_history(history: &Value, with_diffs: bool) -> Result<()> {
    let entries = history["items"].as_array().into_iter().flatten();
    let row = |entry: &Value| {
        ["revision", "time", "actor", "action", "detail", "reason"].map(|name| output::field(entry, name))
    };
    if !with_diffs {
        return output::table(["REVISION", "TIME", "ACTOR", "ACTION", "DETAIL", "REASON"], entries.map(row));
    }
    for entry in entries {
        output::line(output::plain(&format!("revision {}", row(entry).join("  "))))?;
        super::files::show_diff(entry["diff"].as_str().unwrap_or_default())?;
    }
    Ok(())
}
