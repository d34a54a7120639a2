//! Commands for switches, rules, configs and plans.

mod config;
mod every_kind;
pub(super) mod files;
mod plan;
mod proof;
mod put;
mod rule;
mod switch;
mod unread;
mod watch;
mod write;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use floodwall_switches::Kind;
use reqwest::Method;
use serde_json::Value;

use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Degrade, restore and drill switches.
    #[command(subcommand)]
    Switch(switch::SwitchCommand),
    /// Write and read limits and breakers.
    #[command(subcommand)]
    Rule(rule::RuleCommand),
    /// Write, read and follow config files.
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Apply and undo sets of switches and rules.
    #[command(subcommand)]
    Plan(plan::PlanCommand),
    /// Print all switches, rules, configs and plans as YAML.
    #[command(after_help = "Example:\n  floodwall export > floodwall.yaml")]
    Export,
    /// Write the documents of an exported file that differ, and show how. Others are left alone.
    #[command(after_help = "Example:\n  floodwall apply floodwall.yaml --dry-run")]
    Apply(files::ApplyOptions),
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Switch(command) => command.run(remote).await,
            Self::Rule(command) => command.run(remote).await,
            Self::Config(command) => command.run(remote).await,
            Self::Plan(command) => command.run(remote).await,
            Self::Export => files::export(remote).await.map(|()| ExitCode::SUCCESS),
            Self::Apply(options) => options.run(remote).await,
        }
    }
}

/// Every document of `kind` whose name starts with `prefix`, over all pages.
pub(super) async fn list(remote: &Remote, kind: Kind, prefix: &str) -> Result<Vec<Value>> {
    let (mut all, mut page) = (Vec::new(), String::new());
    loop {
        let query = [("prefix", prefix), ("page", &page)];
        let mut reply: Value =
            remote.send(Method::GET, &[kind.plural()], |request| request.query(&query)).await?.json().await?;
        all.extend(serde_json::from_value::<Vec<Value>>(reply["items"].take())?);
        let Some(next) = reply["next"].as_str() else { return Ok(all) };
        page = next.to_owned();
    }
}
