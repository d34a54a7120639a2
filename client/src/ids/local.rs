//! Issuing in this process, under a machine ID that is claimed through the servers.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use floodwall_idgen::{Clock, Grant, Issuer, IssuerKind, Request, Reservations, Tag};
use floodwall_model::{Name, NodeName};
use floodwall_proto::headers;
use floodwall_proto::v1::MachineRequest;
use floodwall_proto::v1::machine_ids_client::MachineIdsClient;

use super::{Figures, Ids, Layout, is_outage};
use crate::link::{Link, Repeat, error_of};
use crate::{Client, Error};

impl Ids {
    /// Claims a machine ID, to issue IDs with no network call. All of a client's handles on one generator
    /// share the claim, and [`Client::close`] gives it back.
    ///
    /// In an outage it succeeds without a claim, which [`LocalIds::next`] then waits for. That takes a layout from
    /// the cache, or else a [fallback](Self::fallback_layout).
    pub async fn local(&self) -> Result<LocalIds, Error> {
        self.client.0.link.ensure_open()?;
        let running = self.client.0.ids.issuers.lock().get(&self.generator).cloned();
        let (issuer, may_be_answered) = match running {
            Some(issuer) => (issuer, true),
            None => {
                let (layout, is_from_server) = self.find_layout().await?;
                (self.start_issuer(layout)?, is_from_server)
            }
        };
        let tag = issuer.layout().tag(self.tag)?;
        if may_be_answered
            && let Err(cause) = issuer.reserved().await
            && !is_outage(&cause)
        {
            return Err(cause);
        }
        Ok(LocalIds { issuer, tag, client: self.client.clone() })
    }

    fn start_issuer(&self, layout: Layout) -> Result<Arc<Issuer>, Error> {
        let (link, state) = (&self.client.0.link, &self.client.0.ids);
        let name = Name::in_field("generator", &self.generator)?;
        let node = NodeName::new(&format!("{}@{}", link.settings().client.app, gethostname::gethostname().display()))?;
        let start = || {
            let issuer = Issuer::new(name, layout, state.clock.get_or_init(Clock::system).clone());
            let (kept, servers, closing) = (issuer.clone(), Servers(link.clone()), link.closing().clone());
            link.spawn_to_the_end(async move { kept.keep_reserved(&servers, IssuerKind::Sdk, node, closing).await });
            issuer
        };
        Ok(state.issuers.lock().entry(self.generator.clone()).or_insert_with(start).clone())
    }
}

/// Issues IDs in this process. With no server in reach it goes on until its reservation ends, which is up
/// to 5 minutes ahead. Clones share the issuer.
#[derive(Clone)]
pub struct LocalIds {
    issuer: Arc<Issuer>,
    tag: Tag,
    client: Client,
}

impl LocalIds {
    /// An ID above all that this client has issued of the generator with this tag. It waits when a
    /// burst has run a second ahead of the clock, or a reservation is being made. After a start in an outage it waits
    /// for the first claim, however long that takes.
    #[inline]
    pub async fn next(&self) -> Result<i64, Error> {
        match self.try_next() {
            Some(id) => Ok(id),
            None => Ok(Box::pin(self.batch(1)).await?[0]),
        }
    }

    /// For code that cannot await: an ID, or `None` where [`Self::next`] would wait or fail.
    #[inline]
    pub fn try_next(&self) -> Option<i64> {
        self.issuer.try_next(self.tag)
    }

    /// `count` IDs in rising order, at most 100,000.
    pub async fn batch(&self, count: u32) -> Result<Vec<i64>, Error> {
        if count == 0 {
            return Ok(Vec::new());
        }
        // Once the client has closed, the issuer says so.
        let claimed = self.client.0.link.closing().run_until_cancelled(self.issuer.first_reservation(is_outage));
        claimed.await.transpose()?;
        self.issuer.batch(count, self.tag).await
    }

    /// The same issuer, putting `tag` into each ID.
    pub fn tagged(&self, tag: u32) -> Result<Self, Error> {
        Ok(Self { tag: self.layout().tag(tag)?, ..self.clone() })
    }

    /// What the issuer has done, for the application's own metrics.
    pub fn figures(&self) -> Figures {
        self.issuer.figures()
    }

    /// The generator's layout.
    pub fn layout(&self) -> &Layout {
        self.issuer.layout()
    }
}

impl std::fmt::Debug for LocalIds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LocalIds").field("layout", self.layout()).finish_non_exhaustive()
    }
}

struct Servers(Link);

#[async_trait]
impl Reservations for Servers {
    async fn claim(&self, request: &Request) -> Result<Grant, Error> {
        // Failing over drops the field at fault, which is what tells a refusal from an outage.
        let field = OnceLock::new();
        let claim = async |server| {
            let reply = MachineIdsClient::new(server).claim(MachineRequest::new(0, request)).await;
            let named = reply.as_ref().err().and_then(|status| error_of(status).field);
            if let Some(named) = named.filter(|named| named != headers::STORE) {
                field.get_or_init(|| named);
            }
            reply
        };
        let reply = self.0.call(Repeat::Freely, claim).await;
        reply.map(Grant::from).map_err(|cause| Error { field: field.into_inner(), ..cause })
    }

    async fn extend(&self, machine: u32, request: &Request) -> Result<Option<Grant>, Error> {
        let extend = async |server| MachineIdsClient::new(server).extend(MachineRequest::new(machine, request)).await;
        Ok(self.0.call(Repeat::Freely, extend).await?.grant.map(Grant::from))
    }

    async fn release(&self, machine: u32, request: &Request) -> Result<(), Error> {
        let release = async |server| MachineIdsClient::new(server).release(MachineRequest::new(machine, request)).await;
        self.0.call(Repeat::Freely, release).await.map(drop)
    }
}
