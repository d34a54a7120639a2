//! `floodwall quota`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use floodwall_model::{Problem, Size};
use floodwall_quotas::{QuotaList, TotalQuota};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::why::Why;
use crate::output;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List what each namespace holds, and may hold.
    List,
    /// Set the quota of one namespace, or of all together.
    #[command(
        after_help = "Examples:\n  floodwall quota set 512MiB --namespace shop\n  floodwall quota set 4GiB --total"
    )]
    Set {
        /// A size such as 512MiB, or `default`.
        limit: String,
        /// Set that of all namespaces together.
        #[arg(long)]
        total: bool,
        #[command(flatten)]
        why: Why,
    },
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let reply = match self {
            Self::List => remote.send_global(Method::GET, &["quotas"], |request| request).await?,
            Self::Set { limit, total, why } => {
                let unnamed = || Problem::invalid("namespace", "name one with --namespace, or pass --total");
                let path =
                    if total { vec!["quotas"] } else { vec!["quotas", remote.namespace.as_ref().ok_or_else(unnamed)?] };
                let mut change = serde_json::to_value(why)?;
                change["limit"] = json!(limit);
                remote.send_global(Method::PUT, &path, |request| request.json(&change)).await?
            }
        };
        remote.print(&reply.json().await?, show)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn show(reply: &Value) -> Result<()> {
    let QuotaList { total, items } = QuotaList::deserialize(reply)?;
    let rows = items.into_iter().map(|it| {
        let [used, limit, documents, instances, counters, stock] =
            [it.used, it.limit, it.documents, it.instances, it.counters, it.stock].map(|bytes| Size(bytes).to_string());
        [it.namespace.to_string(), used, limit, documents, instances, counters, stock]
    });
    output::table(["NAMESPACE", "USED", "LIMIT", "DOCUMENTS", "INSTANCES", "COUNTERS", "STOCK"], rows)?;
    let Some(TotalQuota { used, limit, namespace_default }) = total else { return Ok(()) };
    let [used, limit, default] = [used, limit, namespace_default].map(Size);
    output::line(format!("In all, {used} of {limit} is used. A namespace with no quota of its own has {default}."))
}
