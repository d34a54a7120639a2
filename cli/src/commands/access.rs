//! Commands for tokens and the audit trail.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use clap::{Args, Subcommand};
use floodwall_access::Role;
use floodwall_model::{Name, Problem};
use reqwest::Method;
use serde_json::json;

use crate::output;
use crate::remote::Remote;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make, list, rotate and revoke tokens.
    #[command(subcommand)]
    Token(TokenCommand),
    /// Show who changed what, newest first.
    #[command(after_help = "Example:\n  floodwall audit --action switch --since 2h")]
    Audit(AuditOptions),
}

#[derive(Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token and print it, this once. With --namespace it works only there.
    #[command(after_help = "Example:\n  floodwall token create shop --role service")]
    Create {
        /// The name that it has in the audit trail.
        name: Name,
        /// viewer, service, operator or admin.
        #[arg(long)]
        role: Role,
        /// How long it works, such as 30d [default: until it is revoked].
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Give a token a new secret, and print that.
    Rotate {
        /// The token's name.
        name: Name,
        /// How long the old secret goes on working [default: 1h].
        #[arg(long, value_name = "DURATION")]
        grace: Option<String>,
    },
    /// List tokens, without their secrets.
    List,
    /// Revoke a token, which also ends its streams and dashboard sign-ins.
    Revoke {
        /// The token's name.
        name: Name,
    },
}

#[derive(Args)]
pub(crate) struct AuditOptions {
    /// Only changes made with this token.
    #[arg(long)]
    actor: Option<String>,
    /// Only this action, such as switch.put, or this kind of thing, such as switch.
    #[arg(long)]
    action: Option<String>,
    /// Only the thing of this name.
    #[arg(long)]
    subject: Option<String>,
    /// Only changes within this long, such as 2h.
    #[arg(long, value_parser = floodwall_model::duration::parse)]
    since: Option<Duration>,
    /// The most entries to show, up to 1000.
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        match self {
            Self::Token(TokenCommand::Create { name, role, expires_in }) => {
                let token =
                    json!({"name": name, "role": role, "namespace": remote.namespace, "expires_in": expires_in});
                let reply = remote.send_global(Method::POST, &["tokens"], |request| request.json(&token)).await?;
                remote.print(&reply.json().await?, |reply| output::line(output::cell(&reply["token"])))?;
            }
            Self::Token(TokenCommand::Rotate { name, grace }) => {
                let path = ["tokens", &name, "rotate"];
                let reply =
                    remote.send_global(Method::POST, &path, |request| request.query(&[("grace", &grace)])).await?;
                remote.print(&reply.json().await?, |reply| output::line(output::cell(&reply["token"])))?;
            }
            Self::Token(TokenCommand::List) => {
                remote.print(&remote.get(&["tokens"]).await?, |reply| {
                    output::items(reply, ["name", "role", "namespace", "created", "expires"])
                })?;
            }
            Self::Token(TokenCommand::Revoke { name }) => {
                remote.send_global(Method::DELETE, &["tokens", &name], |request| request).await?;
                remote.print(&json!({"revoked": name}), |_| output::line(format!("Revoked token {name}.")))?;
            }
            Self::Audit(options) => audit(remote, options).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn audit(remote: &Remote, AuditOptions { actor, action, subject, since, limit }: AuditOptions) -> Result<()> {
    let start_of = |period| {
        let start = chrono::TimeDelta::from_std(period).ok().and_then(|period| Utc::now().checked_sub_signed(period));
        start.map(|start| start.to_rfc3339()).ok_or_else(|| Problem::invalid("--since", "is too long"))
    };
    let since = since.map(start_of).transpose()?;
    let filter = [
        ("actor", actor),
        ("action", action),
        ("subject", subject),
        ("since", since),
        ("limit", Some(limit.to_string())),
    ];
    let reply = remote.send(Method::GET, &["audit"], |request| request.query(&filter)).await?;
    let columns = ["time", "revision", "actor", "action", "namespace", "subject", "detail", "reason"];
    remote.print(&reply.json().await?, |reply| output::items(reply, columns))
}
