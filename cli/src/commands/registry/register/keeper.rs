//! Registers the program whenever it is fit to be called.

use std::time::Duration;

use floodwall_client::discovery::{Announcement, Registration};
use floodwall_client::{Builder, Client, Error};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::check::Check;

const RETRY_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Keeper {
    pub(super) builder: Builder,
    /// `None` until a server has answered.
    pub(super) client: Option<Client>,
    pub(super) announcement: Announcement,
    pub(super) check: Option<Check>,
}

impl Keeper {
    /// Runs until `stopping`, then deregisters and waits up to `drain` for callers.
    ///
    /// It fails only if the first registration is refused by a server that was there from the start: that is a
    /// mistake in the command, while later trouble with Floodwall must not stop a running program.
    pub(super) async fn keep(&mut self, stopping: &CancellationToken, drain: Duration) -> Result<(), Error> {
        let mut refusal_is_fatal = self.client.is_some();
        loop {
            let Some(client) = stopping.run_until_cancelled(self.until_ready()).await else { return Ok(()) };
            match client.register(self.announcement.clone()).await {
                Ok(registration) => {
                    refusal_is_fatal = false;
                    stopping.run_until_cancelled(self.until_unfit()).await;
                    leave(registration, stopping.is_cancelled().then_some(drain)).await;
                }
                Err(refusal) if refusal_is_fatal => return Err(refusal),
                Err(cause) => {
                    tracing::warn!(%cause, "cannot register");
                    stopping.run_until_cancelled(sleep(RETRY_EVERY)).await;
                }
            }
        }
    }

    async fn until_ready(&mut self) -> Client {
        let client = loop {
            if let Some(client) = &self.client {
                break client.clone();
            }
            sleep(RETRY_EVERY).await;
            self.client = self.builder.clone().connect().await.ok();
        };
        if let Some(check) = &self.check {
            check.until_passing().await;
        }
        client
    }

    async fn until_unfit(&self) {
        match &self.check {
            Some(check) => check.until_failing().await,
            None => std::future::pending().await,
        }
    }

    pub(super) async fn close(self) {
        if let Some(client) = self.client {
            client.close().await;
        }
    }
}

async fn leave(registration: Registration, drain: Option<Duration>) {
    let left = match drain {
        Some(drain) => registration.shutdown(drain).await,
        None => registration.deregister().await.map(|()| Default::default()),
    };
    match left {
        Ok(farewell) if farewell.is_confirmed() => tracing::info!("deregistered"),
        Ok(farewell) => {
            let callers: Vec<_> = farewell.pending.iter().map(|caller| caller.id.as_str()).collect();
            tracing::warn!(?callers, silent_servers = ?farewell.silent_servers, "deregistered, but not all confirmed");
        }
        Err(cause) => tracing::warn!(%cause, "cannot deregister cleanly; the instance will expire instead"),
    }
}
