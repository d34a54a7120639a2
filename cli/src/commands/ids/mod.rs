//! Commands for IDs.

mod clock;
mod generator;
mod id;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use reqwest::Method;
use serde_json::Value;

use crate::output;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print new IDs, one a line; or decode one, or give the IDs of a time range.
    #[command(after_help = "Examples:\n  floodwall id --count 3\n  floodwall id decode 636507967185264641")]
    Id(id::Options),
    /// Make ID generators, and see who holds their machine IDs.
    #[command(subcommand)]
    Generator(generator::Command),
    /// See and clear the times that ID issuers have reported.
    #[command(subcommand)]
    Clock(clock::Command),
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Id(options) => options.run(remote).await?,
            Self::Generator(command) => command.run(remote).await?,
            Self::Clock(command) => command.run(remote).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Reads a route that lies in no namespace.
async fn get(remote: &Remote, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
    Ok(remote.send_global(Method::GET, path, |request| request.query(query)).await?.json().await?)
}

/// A line for each field of `reply`.
fn print_fields(reply: &Value, fields: &[&str]) -> Result<()> {
    let width = fields.iter().map(|field| field.len()).max().unwrap_or(0);
    let mut present = fields.iter().filter_map(|field| Some((field.replace('_', " "), reply.get(field)?)));
    present
        .try_for_each(|(field, value)| output::line(format!("{field:width$}  {}", output::plain(&output::cell(value)))))
}
