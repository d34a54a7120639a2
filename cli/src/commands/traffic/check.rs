//! `floodwall check`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use floodwall_model::Problem;
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::Value;

use crate::output;
use crate::remote::Remote;

#[derive(Args, Serialize)]
pub(crate) struct Arguments {
    /// What is called.
    resource: String,
    /// Who is calling.
    #[arg(long)]
    caller: Option<String>,
    /// What per-key rules count the call under.
    #[arg(long)]
    key: Option<String>,
    /// How many permits it takes.
    #[arg(long, default_value_t = 1)]
    cost: u64,
    /// Low-priority calls are refused first.
    #[arg(long, default_value = "normal", value_parser = ["low", "normal", "high"])]
    priority: String,
}

impl Arguments {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let refusals = [StatusCode::TOO_MANY_REQUESTS, StatusCode::FORBIDDEN];
        let reply = remote.send_allowing(&refusals, Method::POST, &["check"], |request| request.json(&self)).await?;
        let (allowed, mut verdict) = (reply.status().is_success(), reply.json::<Value>().await?);
        // A 403 that names no rule is about the token.
        if !allowed && verdict["rule"].is_null() {
            return Err(serde_json::from_value::<Problem>(verdict)?.into());
        }
        verdict["allowed"] = allowed.into();
        remote.print(&verdict, |verdict| match verdict["detail"].as_str() {
            Some(why) => output::line(format!("refused: {}", output::plain(why))),
            None => output::line("allowed"),
        })?;
        Ok(if allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
