//! Waiting for the clients to confirm a change, and naming those that do not.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use floodwall_model::DocumentName;
use floodwall_switches::{ClientProof, ClientState, Kind, Proof};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::write::Target;
use crate::remote::Remote;
use crate::{exit, output};

const TIME_TO_ANSWER: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct Wait {
    /// Return once every connected client has the change, or else name the rest and exit with 7 [default: 30s].
    #[arg(long, value_name = "DURATION", value_parser = wait_time)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "30s")]
    wait: Option<Duration>,
}

/// Checked here too, since the server's refusal would come only after the change.
fn wait_time(text: &str) -> Result<Duration, String> {
    let wait = floodwall_model::duration::parse(text)?;
    if wait > Duration::from_secs(600) { Err("may be at most 10m".into()) } else { Ok(wait) }
}

impl Target<'_> {
    /// `revision` keeps a server that has yet to hear of a change from proving the one before.
    async fn proof(&self, wait: Duration, revision: Option<u64>) -> Result<Proof> {
        let prepare = |request: RequestBuilder| {
            let request = request.query(&[("wait", output::spelt(wait))]).timeout(wait + TIME_TO_ANSWER);
            request.header("floodwall-min-revision", revision.unwrap_or_default())
        };
        Ok(self.send(Method::GET, Some("proof"), prepare).await?.json().await?)
    }

    fn show_proof(&self, proof: &Proof, shows: impl Fn(&ClientProof) -> bool) -> Result<()> {
        let (kind, name, Proof { applied, clients, silent_servers, .. }) = (self.kind, &self.name, proof);
        output::line(format!("The {kind} {name} is applied on {applied} of {} connected clients.", clients.len()))?;
        for server in silent_servers {
            output::line(format!("Server {server} did not answer, so its clients are not counted."))?;
        }
        let row = |client: &ClientProof| {
            let state = output::cell(&json!(client.state)) + if client.staged { " (staged)" } else { "" };
            let (id, app, reason) = (&client.client.id, &client.client.app, client.reason.clone());
            [id.to_string(), app.to_string(), state, client.revision.to_string(), reason.unwrap_or_default()]
        };
        let rows: Vec<_> = clients.iter().filter(|client| shows(client)).map(row).collect();
        if rows.is_empty() { Ok(()) } else { output::table(["CLIENT", "APP", "STATE", "REVISION", "REASON"], rows) }
    }
}

fn exit_code(is_confirmed: bool) -> ExitCode {
    if is_confirmed { ExitCode::SUCCESS } else { exit::UNCONFIRMED.into() }
}

impl Wait {
    /// Shows where `target` stands on every client.
    pub(super) async fn prove(&self, target: &Target<'_>) -> Result<ExitCode> {
        let proof = target.proof(self.wait.unwrap_or_default(), None).await?;
        target.remote.print(&json!(proof), |_| target.show_proof(&proof, |_| true))?;
        Ok(exit_code(proof.complete || self.wait.is_none()))
    }

    /// Prints the `reply` to a change, and if asked to, the proof for each document that it `changed`.
    pub(super) async fn finish(
        &self,
        remote: &Remote,
        mut reply: Value,
        for_people: impl FnOnce(&Value) -> Result<()>,
        revision: Option<u64>,
        changed: &[(Kind, DocumentName)],
    ) -> Result<ExitCode> {
        let Some(wait) = self.wait else { return remote.print(&reply, for_people).map(|()| ExitCode::SUCCESS) };
        if !remote.json {
            for_people(&reply)?;
        }
        let (started, mut proofs, mut is_confirmed) = (Instant::now(), Vec::new(), true);
        for (kind, name) in changed.iter().filter(|(kind, _)| *kind != Kind::Plan) {
            let target = Target { remote, kind: *kind, name: name.clone() };
            let proof = match target.proof(wait.saturating_sub(started.elapsed()), revision).await {
                Ok(proof) => proof,
                // Any other exit code would say that the change was not made.
                Err(cause) => {
                    eprintln!("The change is made, but the proof cannot be read: {cause:#}");
                    is_confirmed = false;
                    break;
                }
            };
            // Clients that agree on a later version, such as a rollout's abort, confirm nothing about this one.
            let is_replaced = revision.is_some_and(|written| proof.revision.0 > written);
            if is_replaced {
                eprintln!(
                    "Revision {} of the {kind} {name} has replaced this change; see its history.",
                    proof.revision
                );
            }
            is_confirmed &= proof.complete && !is_replaced;
            if !remote.json {
                target.show_proof(&proof, |client| client.state != ClientState::Applied)?;
            }
            let mut proof = json!(proof);
            (proof["kind"], proof["name"]) = (json!(kind), json!(name));
            proofs.push(proof);
        }
        reply["proofs"] = proofs.into();
        remote.print(&reply, |_| Ok(())).map(|()| exit_code(is_confirmed))
    }
}
