//! `floodwall traffic`.

use anyhow::Result;
use clap::Args;
use reqwest::Method;
use serde_json::Value;

use crate::output::{self, cell};
use crate::remote::Remote;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Show this resource over time.
    resource: Option<String>,
    /// How far back to look, up to 15m.
    #[arg(long, default_value = "1m")]
    window: String,
    /// The length of each line of one resource's table [default: 1s].
    #[arg(long, requires = "resource")]
    step: Option<String>,
}

impl Arguments {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        let path: Vec<_> = std::iter::once("traffic").chain(self.resource.as_deref()).collect();
        let query = [("window", Some(&self.window)), ("step", self.step.as_ref())];
        let reply: Value = remote.send(Method::GET, &path, |request| request.query(&query)).await?.json().await?;
        if reply["silent_servers"].as_array().is_some_and(|silent| !silent.is_empty()) {
            eprintln!("warning: calls reported to these servers are missing: {}", reply["silent_servers"]);
        }
        remote.print(&reply, |reply| match self.resource {
            None => table(reply, "items", "resource"),
            Some(_) => table(reply, "points", "time").and_then(|()| summary(reply)),
        })
    }
}

fn table(reply: &Value, list: &str, first: &str) -> Result<()> {
    let rows = reply[list].as_array().into_iter().flatten().map(|row| {
        let [title, passed, refused, errors, timeouts, in_flight, p50, p99] =
            [first, "passed", "refused", "errors", "timeouts", "in_flight", "p50_ms", "p99_ms"]
                .map(|field| cell(&row[field]));
        [title, passed, refused, errors, timeouts, in_flight, p50, p99, notes(row)]
    });
    let first = first.to_uppercase();
    output::table([&first, "PASSED", "REFUSED", "ERRORS", "TIMEOUTS", "IN FLIGHT", "P50 MS", "P99 MS", "RULES"], rows)
}

/// What the rules did.
fn notes(row: &Value) -> String {
    let each = |field: &str| row[field].as_object().into_iter().flatten();
    let refused = each("refused_by").map(|(rule, calls)| format!("{rule} refused {calls}"));
    let shadowed = each("shadowed_by").map(|(rule, calls)| format!("{rule} would refuse {calls}"));
    let open = each("breakers").filter(|(_, states)| states["open"] != 0);
    let open = open.map(|(rule, states)| format!("{rule} open in {}", states["open"]));
    refused.chain(shadowed).chain(open).collect::<Vec<_>>().join(", ")
}

fn summary(reply: &Value) -> Result<()> {
    for (caller, calls) in reply["callers"].as_object().into_iter().flatten() {
        output::line(format!(
            "From {}: {} passed, {} refused",
            output::plain(caller),
            calls["passed"],
            calls["refused"]
        ))?;
    }
    reply["suggested_timeout"].as_str().map_or(Ok(()), |timeout| output::line(format!("Suggested timeout: {timeout}")))
}
