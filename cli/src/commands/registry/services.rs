//! `floodwall services`: lists and watches services, their instances and their callers.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use floodwall_model::{Name, ProblemKind, ServiceName};
use reqwest::Method;
use serde_json::Value;

use crate::exit;
use crate::output::{self, cell};
use crate::remote::Remote;

/// Shorter than a command waits for any answer.
const POLL_FOR: &str = "20s";
const RETRY_EVERY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct Options {
    /// Show this service's instances, isolated ones included.
    service: Option<ServiceName>,
    /// Keep running, and print again after each change.
    #[arg(long, short)]
    watch: bool,
    /// Only instances in this zone.
    #[arg(long, requires = "service")]
    zone: Option<Name>,
    /// Only instances with this metadata. May be repeated.
    #[arg(long, requires = "service", value_name = "KEY=VALUE")]
    metadata: Vec<String>,
    /// Show the connected clients that call the service instead.
    #[arg(long, requires = "service", conflicts_with_all = ["watch", "zone", "metadata"])]
    callers: bool,
}

pub(super) async fn run(options: Options, remote: &Remote) -> Result<()> {
    if let Some(service) = options.service.as_ref().filter(|_| options.callers) {
        let reply: Value = remote.get(&["services", service, "callers"]).await?;
        warn_of_silent_servers(&reply);
        return remote.print(&reply, |reply| output::items(reply, ["id", "app", "server", "labels"]));
    }
    let mut shown = options.read(remote, None).await?;
    options.print(remote, &shown)?;
    if !options.watch {
        return Ok(());
    }
    let mut connected = true;
    loop {
        match options.read(remote, shown["revision"].as_u64()).await {
            Ok(reply) => {
                connected = true;
                if ["instances", "items"].iter().any(|list| reply[list] != shown[list]) {
                    options.print(remote, &reply)?;
                }
                shown = reply;
            }
            Err(error) if exit::kind_of(&error) == Some(ProblemKind::Unavailable) => {
                if std::mem::take(&mut connected) {
                    eprintln!("warning: {error}; trying again");
                }
                tokio::time::sleep(RETRY_EVERY).await;
            }
            Err(error) => return Err(error),
        }
    }
}

pub(super) fn warn_of_silent_servers(reply: &Value) {
    for server in reply["silent_servers"].as_array().into_iter().flatten() {
        eprintln!("warning: server {} did not say who its callers are", cell(server));
    }
}

impl Options {
    async fn read(&self, remote: &Remote, after: Option<u64>) -> Result<Value> {
        let query = [
            ("include_isolated", self.service.as_ref().map(|_| "true".into())),
            ("zone", self.zone.as_ref().map(Name::to_string)),
            ("metadata", (!self.metadata.is_empty()).then(|| self.metadata.join(","))),
            ("after", after.map(|after| after.to_string())),
            ("wait", after.map(|_| POLL_FOR.into())),
        ];
        let path: Vec<_> = ["services"].into_iter().chain(self.service.as_deref()).collect();
        Ok(remote.send(Method::GET, &path, |request| request.query(&query)).await?.json().await?)
    }

    fn print(&self, remote: &Remote, reply: &Value) -> Result<()> {
        remote.print(reply, |reply| {
            if self.watch {
                output::line(format!("\nRevision {}, {}", reply["revision"], chrono::Utc::now().format("%F %T UTC")))?;
            }
            match reply["instances"].as_array() {
                Some(instances) => {
                    output::table(["ID", "ADDRESS", "STATE", "WEIGHT", "ZONE", "METADATA"], instances.iter().map(row))
                }
                None => output::items(reply, ["name", "instances", "suspect", "isolated", "held"]),
            }
        })
    }
}

fn row(instance: &Value) -> [String; 6] {
    let mut state = cell(&instance["state"]);
    if let Some(note) = instance["check"]["note"].as_str() {
        state += &format!(" ({note})");
    }
    if instance["isolated"] == true {
        state += ", isolated";
    }
    let metadata = instance["metadata"].as_object().into_iter().flatten();
    let metadata: Vec<_> = metadata.map(|(key, value)| format!("{key}={}", cell(value))).collect();
    let [id, address, weight, zone] = ["id", "address", "weight", "zone"].map(|field| cell(&instance[field]));
    [id, address, state, weight, zone, metadata.join(",")]
}
