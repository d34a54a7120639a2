//! The options that every change takes, and how its result is shown.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use floodwall_model::{DocumentName, ProblemKind};
use floodwall_switches::{Kind, Percent};
use reqwest::{Method, RequestBuilder, header};
use serde_json::Value;

use super::proof::Wait;
use crate::commands::why::Why;
use crate::exit;
use crate::output::{self, moment, spelt};
use crate::remote::Remote;

/// One document, and the way to it.
pub(super) struct Target<'a> {
    pub(super) remote: &'a Remote,
    pub(super) kind: Kind,
    pub(super) name: DocumentName,
}

#[derive(Args)]
pub(crate) struct Because {
    #[command(flatten)]
    pub(super) why: Why,
    #[command(flatten)]
    pub(super) wait: Wait,
}

#[derive(Args)]
pub(crate) struct ChangeOptions {
    #[command(flatten)]
    because: Because,
    /// Undo the change after this long, such as 10m.
    #[arg(long, value_name = "DURATION", value_parser = floodwall_model::duration::parse)]
    revert_after: Option<Duration>,
    /// Change it only if it is at this revision. 0 means only if it does not exist.
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<u64>,
    /// Stage the change for this share of clients.
    #[arg(long, value_name = "PERCENT", help_heading = "Rollout")]
    rollout_percent: Option<Percent>,
    /// Stage the change for the clients with these labels.
    #[arg(long, value_name = "KEY=VALUE,...", help_heading = "Rollout")]
    rollout_labels: Option<String>,
    /// Abort when one of those clients rejects the change.
    #[arg(long, help_heading = "Rollout")]
    abort_on_rejection: bool,
    /// Abort when their error ratio is this much above the others', such as 0.05.
    #[arg(long, value_name = "MARGIN", help_heading = "Rollout")]
    abort_on_errors: Option<f64>,
}

/// Makes `request` depend on `revision`, if there is one.
pub(super) fn only_at(revision: Option<u64>, request: RequestBuilder) -> RequestBuilder {
    revision.iter().fold(request, |request, revision| request.header(header::IF_MATCH, format!("\"{revision}\"")))
}

impl Target<'_> {
    /// Calls the document's own route, or the one named `below` it.
    pub(super) async fn send(
        &self,
        method: Method,
        below: Option<&str>,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<reqwest::Response> {
        let path: Vec<_> = [self.kind.plural(), &self.name].into_iter().chain(below).collect();
        self.remote.send(method, &path, prepare).await
    }

    /// Writes a version.
    pub(super) async fn change(
        &self,
        method: Method,
        below: Option<&str>,
        options: &ChangeOptions,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<ExitCode> {
        let query = [
            ("revert_after", options.revert_after.map(spelt)),
            ("rollout_percent", options.rollout_percent.map(|percent| percent.to_string())),
            ("rollout_labels", options.rollout_labels.clone()),
            ("abort_on_rejection", options.abort_on_rejection.then(|| true.to_string())),
            ("abort_on_errors", options.abort_on_errors.map(|margin| margin.to_string())),
        ];
        let prepare = |request: RequestBuilder| only_at(options.if_revision, prepare(request.query(&query)));
        self.act(method, below, &options.because, prepare).await
    }

    /// Makes a call that answers with the document, and shows how that stands.
    pub(super) async fn act(
        &self,
        method: Method,
        below: Option<&str>,
        because: &Because,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<ExitCode> {
        let prepare = |request: RequestBuilder| prepare(request.query(&because.why));
        let document: Value = self.send(method, below, prepare).await?.json().await?;
        let revision = document["revision"].as_u64().max(document["rollout"]["revision"].as_u64());
        let changed = [(self.kind, self.name.clone())];
        let standing = self.standing(&document).await;
        because.wait.finish(self.remote, document, |_| output::line(&standing), revision, &changed).await
    }

    async fn standing(&self, document: &Value) -> String {
        let (kind, name) = (self.kind, &self.name);
        let now = match document["revision"].as_u64() {
            Some(revision @ 1..) => format!("is {} at revision {revision}", state(document)),
            _ => "has no live version yet".into(),
        };
        let under_way = under_way(document).map(|text| format!("; {text}")).unwrap_or_default();
        let afterwards = match self.state_after_revert(document).await {
            Some(then) if then == state(document) => format!(", where it is also {then}"),
            Some(then) => format!(", where it is {then}"),
            None => String::new(),
        };
        format!("The {kind} {name} {now}{under_way}{afterwards}.")
    }

    /// What a switch's timed change gives way to. The change is made, so failing to learn this is no error.
    async fn state_after_revert(&self, document: &Value) -> Option<String> {
        let revision = document["revert_to"].as_u64().filter(|revision| *revision > 0 && self.kind == Kind::Switch)?;
        match self.send(Method::GET, None, |request| request.query(&[("revision", revision)])).await {
            Ok(reply) => Some(state(&reply.json().await.ok()?)),
            Err(error) => (exit::kind_of(&error) == Some(ProblemKind::NotFound)).then(|| "absent".into()),
        }
    }
}

fn state(document: &Value) -> String {
    match (&document["degraded"], &document["percent"]) {
        _ if document["deleted"] == true => "absent".into(),
        (Value::Bool(true), Value::Number(percent)) => format!("degraded for {percent}% of keys"),
        (Value::Bool(true), _) => "degraded".into(),
        (Value::Bool(false), _) => "not degraded".into(),
        _ => "live".into(),
    }
}

/// The timed change, rollout or drill of a document, in a few words.
pub(super) fn under_way(document: &Value) -> Option<String> {
    let (rollout, drill) = (&document["rollout"], &document["drill"]);
    if let Ok(audience) = serde_json::from_value::<floodwall_switches::Rollout>(rollout.clone()) {
        Some(format!("revision {} is staged {audience}", rollout["revision"]))
    } else if drill.is_object() && drill["passed"].is_null() {
        Some(format!("a drill runs until {}", moment(&drill["until"])))
    } else if document["revert_at"].is_string() {
        let to = match document["revert_to"].as_u64() {
            Some(0) => " to not existing".into(),
            Some(revision) => format!(" to revision {revision}"),
            None => String::new(),
        };
        Some(format!("it reverts at {}{to}", moment(&document["revert_at"])))
    } else {
        None
    }
}
