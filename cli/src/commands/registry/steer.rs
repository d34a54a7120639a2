//! The operator's commands: isolate, resume, weight, drain and release.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use floodwall_model::{InstanceId, ProblemKind, ServiceName, duration};
use reqwest::Method;
use serde_json::{Value, json};

use super::services::warn_of_silent_servers;
use crate::commands::why::Why;
use crate::remote::Remote;
use crate::{exit, output};

/// Time for the server to answer once the wait is over.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct Target {
    /// The service.
    service: ServiceName,
    /// The instance's ID.
    id: InstanceId,
    #[command(flatten)]
    why: Why,
}

#[derive(Args)]
pub(crate) struct Weight {
    #[command(flatten)]
    target: Target,
    /// Its share of the calls. 0 sends it none.
    #[arg(required_unless_present = "reset")]
    weight: Option<u32>,
    /// Go back to the weight that it registered with.
    #[arg(long, conflicts_with = "weight")]
    reset: bool,
}

#[derive(Args)]
pub(crate) struct Drain {
    #[command(flatten)]
    target: Target,
    /// Wait until every connected caller has confirmed, for this long at most [default: 30s].
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "30s")]
    wait: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct Release {
    /// The service whose suspects are really gone.
    #[arg(required_unless_present = "all")]
    service: Option<ServiceName>,
    /// Release every hold in the namespace.
    #[arg(long, conflicts_with = "service")]
    all: bool,
    #[command(flatten)]
    why: Why,
}

impl Target {
    fn path<'a>(&'a self, last: &'a str) -> [&'a str; 5] {
        ["services", &self.service, "instances", &self.id, last]
    }

    pub(super) async fn isolate(self, remote: &Remote, isolated: bool) -> Result<()> {
        self.set(remote, json!({"isolated": isolated}), if isolated { "is isolated" } else { "is back in service" })
            .await
    }

    async fn set(&self, remote: &Remote, mut settings: Value, outcome: &str) -> Result<()> {
        settings["reason"] = json!(self.why.reason);
        let reply = remote.send(Method::PUT, &self.path("settings"), |request| request.json(&settings)).await?;
        remote.print(&reply.json().await?, |_| output::line(format!("{} of {} {outcome}.", self.id, self.service)))
    }
}

impl Weight {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        let outcome = self.weight.map_or_else(|| "has its own weight again".into(), |it| format!("has weight {it}"));
        self.target.set(remote, json!({"weight": self.weight}), &outcome).await
    }
}

impl Drain {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let Self { target, wait } = self;
        let query = [("wait", wait.map(output::spelt)), ("reason", target.why.reason.clone())];
        let timeout = ANSWER_WITHIN.saturating_add(wait.unwrap_or_default());
        let reply = remote.send(Method::POST, &target.path("drain"), |it| it.query(&query).timeout(timeout)).await?;
        let reply: Value = reply.json().await?;
        let unconfirmed = wait.is_some() && reply["done"] != true;
        remote.print(&reply, |reply| {
            output::line(format!("{} of {} is isolated.", target.id, target.service))?;
            if wait.is_some() {
                let pending = reply["pending"].as_array().map_or(&[][..], Vec::as_slice);
                output::line(format!(
                    "Callers that no longer send to it: {}. Not confirmed: {}.",
                    reply["confirmed"],
                    pending.len()
                ))?;
                warn_of_silent_servers(reply);
                if !pending.is_empty() {
                    output::rows(pending, ["id", "app", "server"])?;
                }
            }
            Ok(())
        })?;
        Ok(if unconfirmed { ExitCode::from(exit::UNCONFIRMED) } else { ExitCode::SUCCESS })
    }
}

impl Release {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        let services = match self.service {
            Some(service) => vec![service.to_string()],
            None => {
                let list: Value = remote.get(&["services"]).await?;
                let held = list["items"].as_array().into_iter().flatten().filter(|item| item["hold"].is_object());
                held.map(|item| output::cell(&item["name"])).collect()
            }
        };
        let mut released = Vec::new();
        for service in services {
            let (path, query) = (["services", &service, "release"], &self.why);
            let evicted = match remote.send(Method::POST, &path, |request| request.query(&query)).await {
                Ok(reply) => reply.json::<Value>().await?["evicted"].take(),
                // Releasing some services of a namespace may end the holds on the rest.
                Err(error) if self.all && exit::kind_of(&error) == Some(ProblemKind::NotFound) => continue,
                Err(error) => return Err(error),
            };
            released.push(json!({"service": service, "evicted": evicted}));
        }
        remote.print(&json!({"items": released}), |reply| output::items(reply, ["service", "evicted"]))
    }
}
