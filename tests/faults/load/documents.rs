//! Edits that race for one document, and changes of several documents at once.

use fastrand::Rng;
use floodwall_client::Revision;
use floodwall_client::documents::Kind;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Application, BURST, Load, limit_rule, status_of};
use crate::history::{Event, Version};

/// What the contested document holds before any edit.
pub(crate) const FIRST_MARK: &str = "first";

/// A file for `apply` that sets both twins to `value`.
pub(crate) fn twins(value: u64) -> Value {
    let config = json!({"text": value.to_string()});
    json!({"configs": {"twin-a.json": config, "twin-b.json": config}})
}

impl Load<'_> {
    pub(super) async fn edit(&self, Application { name, client, .. }: &Application, mut random: Rng) {
        let mut count = 0;
        while self.after(random.u64(50..200)).await {
            let reading = async {
                let document = client.document(Kind::Config, "contested").await?;
                Ok(Version { revision: document.revision.0, mark: String::from_utf8_lossy(&document.body).into() })
            };
            let Some(base) = self.history.call(name, reading, Event::Read).await else { continue };
            // Time for another to read the same version.
            self.after(random.u64(..40)).await;
            count += 1;
            let mark = format!("{name}-{count}");
            let edit = client.edit(Kind::Config, "contested").if_revision(Revision(base.revision)).put(mark.clone());
            let writing = async { Ok(edit.await?.0) };
            self.history.call(name, writing, |answer| Event::Edit { base, mark, answer }).await;
        }
    }

    /// Applies and undoes the plan, writes the twins, and has the fleet-wide limit reloaded.
    pub(super) async fn change_together(&self, application: &Application, mut random: Rng) {
        let servers = application.rest();
        for turn in 1.. {
            for (method, path, body) in [
                (Method::POST, "/plans/both/apply", None),
                (Method::POST, "/apply", Some(twins(turn))),
                (Method::POST, "/plans/both/undo", None),
                (Method::PUT, "/rules/limited", Some(limit_rule(BURST - turn % 2))),
            ] {
                if !self.after(200).await {
                    return;
                }
                let request = servers[random.usize(..servers.len())].request(method, path);
                let request = body.iter().fold(request, |request, body| request.json(body));
                self.history
                    .call(application.name, status_of(request), |answer| Event::Change { path, turn, answer })
                    .await;
            }
        }
    }
}
