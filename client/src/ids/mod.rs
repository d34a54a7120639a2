//! Snowflake IDs, in three ways. None ever repeats an ID, and they can be mixed on one generator.
//!
//! | Way | Network | Order |
//! |---|---|---|
//! | [`Ids::next`] | each call | rises while one server answers |
//! | [`Ids::prefetch`] | in the background | rises within each batch |
//! | [`Ids::local`] | in the background | always rises, over all threads |
//!
//! ```no_run
//! # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
//! let from_server = client.ids().next().await?;
//!
//! let orders = client.generator("orders").local().await?;
//! let from_here = orders.next().await?;
//! # Ok(()) }
//! ```

mod local;
mod prefetch;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use floodwall_idgen::{Clock, DEFAULT_GENERATOR, Issuer};
pub use floodwall_idgen::{ClockSteps, Decoded, Figures, Layout, Preset};
use floodwall_proto::v1::ids_client::IdsClient;
use floodwall_proto::v1::{IdLayoutRequest, NextRequest};
use parking_lot::Mutex;

pub use self::local::LocalIds;
pub use self::prefetch::PrefetchedIds;
use crate::link::{Link, Repeat};
use crate::{Client, Error, ErrorKind};

const CACHED_LAYOUT: &str = "id-layout";

/// What a client keeps for IDs, made on first use.
#[derive(Default)]
pub(crate) struct State {
    clock: OnceLock<Arc<Clock>>,
    /// One for each generator, however many handles there are.
    issuers: Mutex<BTreeMap<String, Arc<Issuer>>>,
}

impl Client {
    /// The default generator.
    pub fn ids(&self) -> Ids {
        self.generator(DEFAULT_GENERATOR)
    }

    /// The generator of this name, which an operator has made.
    pub fn generator(&self, name: impl Into<String>) -> Ids {
        Ids { client: self.clone(), generator: name.into(), tag: 0, fallback: None }
    }
}

/// One generator, whose IDs come from a server.
#[derive(Clone, Debug)]
pub struct Ids {
    client: Client,
    generator: String,
    tag: u32,
    fallback: Option<Layout>,
}

impl Ids {
    /// The same generator, putting `tag` into each ID. It must fit the layout's tag bits.
    #[must_use]
    pub fn tagged(&self, tag: u32) -> Self {
        Self { tag, ..self.clone() }
    }

    /// The same generator, taken to have `layout` if no server answers and the cache does not know it, as in a
    /// first start from a snapshot. No ID is issued under a wrong one, since servers refuse the claim.
    #[must_use]
    pub fn fallback_layout(&self, layout: Layout) -> Self {
        Self { fallback: Some(layout), ..self.clone() }
    }

    /// Asks a server for one ID.
    pub async fn next(&self) -> Result<i64, Error> {
        Ok(self.batch(1).await?[0])
    }

    /// Asks a server for `count` IDs in rising order, at most 100,000.
    pub async fn batch(&self, count: u32) -> Result<Vec<i64>, Error> {
        if count == 0 { Ok(Vec::new()) } else { fetch(&self.client.0.link, &self.request(count)).await }
    }

    /// The generator's layout, which decodes IDs and turns times into ranges of them. It never changes.
    /// While no server answers it comes from the cache.
    pub async fn layout(&self) -> Result<Layout, Error> {
        Ok(self.find_layout().await?.0)
    }

    /// The layout, and whether a server has just told it. The cache comes second, since a restore can lose a
    /// generator, which may then be made anew.
    async fn find_layout(&self) -> Result<(Layout, bool), Error> {
        let (link, mut answer) = (&self.client.0.link, None);
        let cache = &link.settings().cache;
        let cached = cache.load(CACHED_LAYOUT, &self.generator).await;
        let ask = async |server| {
            IdsClient::new(server).get_layout(IdLayoutRequest { generator: self.generator.clone() }).await
        };
        let asking = link.call(Repeat::Freely, ask);
        let told = match cached.or(self.fallback) {
            None => asking.await,
            Some(known) => {
                link.wait_briefly(async { answer = Some(asking.await) }).await;
                let Some(told) = answer.filter(|told| !told.as_ref().is_err_and(is_outage)) else {
                    return Ok((known, false));
                };
                told
            }
        };
        let layout = told?.try_into()?;
        if cached != Some(layout) {
            cache.save(CACHED_LAYOUT, &self.generator, layout).await;
        }
        Ok((layout, true))
    }

    fn request(&self, count: u32) -> NextRequest {
        NextRequest { count, generator: self.generator.clone(), tag: self.tag }
    }
}

/// Whether the trouble is Floodwall's own. A refusal names the input at fault.
fn is_outage(cause: &Error) -> bool {
    cause.kind == ErrorKind::Unavailable && cause.field.is_none()
}

/// A reply that is lost only wastes its IDs, so the call may go to another server.
async fn fetch(link: &Link, request: &NextRequest) -> Result<Vec<i64>, Error> {
    let ids = link.call(Repeat::Freely, async |server| IdsClient::new(server).next(request.clone()).await).await?.ids;
    if ids.len() != request.count as usize {
        return Err(Error::new(ErrorKind::Internal, format!("asked for {} IDs, and got {}", request.count, ids.len())));
    }
    Ok(ids)
}
