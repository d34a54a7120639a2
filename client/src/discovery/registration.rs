//! The handle that keeps an instance registered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::{ClientInfo, Revision};
use floodwall_proto::v1::AwaitCallersRequest;
use floodwall_proto::v1::registry_client::RegistryClient;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::enrolment::{Enrolment, Standing, Turn};
use super::{Announcement, Heartbeats};
use crate::link::{Backoff, Repeat};
use crate::{Client, Error, ErrorKind, Status};

/// Keeps an instance registered: it sends heartbeats, and registers again if the registry loses it. Dropping
/// it, or closing the client, deregisters in the background.
#[must_use = "dropping it deregisters the instance"]
pub struct Registration {
    client: Client,
    enrolment: Arc<Enrolment>,
    key: u64,
}

/// Who may still be calling an instance that has deregistered.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Farewell {
    /// The callers that did not confirm in time.
    pub pending: Vec<ClientInfo>,
    /// The servers that did not say who their callers are.
    pub silent_servers: Vec<String>,
}

impl Farewell {
    /// Whether every connected caller has stopped calling.
    pub fn is_confirmed(&self) -> bool {
        self.pending.is_empty() && self.silent_servers.is_empty()
    }
}

impl Client {
    /// Registers an instance, for as long as the result is kept.
    ///
    /// An outage of Floodwall does not fail this: the instance is then registered once a server answers, and
    /// [`Registration::standing`] says so meanwhile.
    pub async fn register(&self, announcement: Announcement) -> Result<Registration, Error> {
        announcement.check()?;
        self.0.link.ensure_open()?;
        let enrolment = Arc::new(Enrolment::new(announcement.clone()));
        let turn = enrolment.turn().await;
        let registration = Registration { client: self.clone(), key: self.heartbeats().add(&enrolment), enrolment };
        if matches!(self.status(), Status::Connected { .. }) {
            registration.announce(turn, announcement).await?;
        }
        Ok(registration)
    }

    fn heartbeats(&self) -> &Arc<Heartbeats> {
        self.0.discovery.heartbeats.get_or_init(|| Heartbeats::start(&self.0.link))
    }
}

impl Registration {
    /// The instance's ID.
    pub fn id(&self) -> String {
        self.enrolment.book.lock().announcement.instance_id().to_owned()
    }

    /// Whether the registry has it.
    pub fn standing(&self) -> Standing {
        self.enrolment.book.lock().standing.clone()
    }

    /// Replaces its metadata. During an outage, the change is sent once a server answers.
    pub async fn set_metadata(
        &self,
        entries: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<(), Error> {
        let metadata: BTreeMap<_, _> = entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self.change(|announcement| announcement.metadata = metadata).await
    }

    /// Changes its weight. An operator's weight still wins.
    pub async fn set_weight(&self, weight: u32) -> Result<(), Error> {
        self.change(|announcement| announcement.weight = weight).await
    }

    async fn change(&self, edit: impl FnOnce(&mut Announcement)) -> Result<(), Error> {
        self.client.0.link.ensure_open()?;
        let turn = self.enrolment.turn().await;
        let mut announcement = self.enrolment.book.lock().announcement.clone();
        edit(&mut announcement);
        announcement.check()?;
        self.announce(turn, announcement).await
    }

    /// In a task, so that a caller who gives up leaves no instance behind whose session nobody knows.
    async fn announce(&self, turn: Turn, announcement: Announcement) -> Result<(), Error> {
        let (heartbeats, enrolment) = (self.client.heartbeats().clone(), self.enrolment.clone());
        let (link, (done, outcome)) = (self.client.0.link.clone(), oneshot::channel());
        self.client.0.link.spawn_to_the_end(async move {
            drop(done.send(enrolment.announce(&link, &turn, announcement).await));
            heartbeats.reschedule(&enrolment);
        });
        outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the runtime is shutting down")))
    }

    /// Removes the instance at once. If that fails it is left to expire.
    pub async fn deregister(self) -> Result<(), Error> {
        self.withdraw().await.map(drop)
    }

    /// Deregisters, then waits up to `patience` until every connected caller has stopped calling. Keep serving
    /// until this returns, and stop then even if it fails.
    pub async fn shutdown(self, patience: Duration) -> Result<Farewell, Error> {
        let (link, started) = (&self.client.0.link, Instant::now());
        let Some(revision) = self.withdraw().await? else { return Ok(Farewell::default()) };
        let service = self.enrolment.book.lock().announcement.service().to_owned();
        let mut backoff = Backoff::default();
        loop {
            // In short waits, so that a server which fails meanwhile is left for another.
            let wait = patience.saturating_sub(started.elapsed()).min(link.settings().timeout / 4);
            let request = &AwaitCallersRequest {
                namespace: link.settings().namespace.to_string(),
                service: service.clone(),
                revision: revision.0,
                wait_ms: wait.as_millis() as u64,
            };
            let ask = async |connection| RegistryClient::new(connection).await_callers(request.clone()).await;
            let (asked, answer) = (Instant::now(), link.call(Repeat::Freely, ask).await);
            let out_of_time = started.elapsed() >= patience;
            match answer {
                Ok(callers) if callers.done || out_of_time => {
                    let pending = callers.pending.into_iter().map(ClientInfo::try_from).collect::<Result<_, _>>()?;
                    return Ok(Farewell { pending, silent_servers: callers.silent_servers });
                }
                Err(cause) if out_of_time || cause.kind != ErrorKind::Unavailable => return Err(cause),
                _ if asked.elapsed() < wait => backoff.wait(asked).await,
                _ => {}
            }
        }
    }

    async fn withdraw(&self) -> Result<Option<Revision>, Error> {
        // If this is cancelled, dropping the handle finishes the job.
        let withdrawn = self.enrolment.withdraw(&self.client.0.link).await;
        self.client.heartbeats().remove(self.key);
        withdrawn
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.client.heartbeats().abandon(self.key);
    }
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Registration").field("id", &self.id()).field("standing", &self.standing()).finish()
    }
}
