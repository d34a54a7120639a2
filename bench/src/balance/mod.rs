//! Rows for the SDK's discovery: picking an instance, following a change, and calling through a balancer.

mod calls;
mod changes;
mod picks;

use anyhow::Result;
use floodwall_client::Client;
use floodwall_client::discovery::{Announcement, Registration, Service};
use floodwall_harness::{ADMIN_TOKEN, Backing};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::stage::Stage;

/// A registered service whose instances nothing calls.
struct Fleet {
    name: String,
    service: Service,
    registrations: Vec<Registration>,
}

impl Fleet {
    /// `size` instances with uneven weights, in three zones, a tenth of them of a new version.
    async fn register(client: &Client, size: u32) -> Result<Self> {
        let name = format!("{size} instances");
        let announcements = (0..size).map(|n| {
            let instance = Announcement::new(&name, "127.0.0.1:1").id(format!("instance-{n}")).weight(50 + n * 37 % 51);
            instance.zone(format!("zone-{}", n % 3)).metadata("version", if n % 10 == 0 { "new" } else { "old" })
        });
        let registering = stream::iter(announcements).map(|one| client.register(one)).buffered(64);
        let registrations = registering.try_collect().await?;
        Ok(Self { service: client.service(&name).await?, name, registrations })
    }
}

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    let server = stage.floodwall(&Backing::Embedded).await?;
    let client = Client::builder("bench").servers([&server.url]).token(ADMIN_TOKEN).zone("zone-0").no_cache();
    let client = client.connect().await?;
    calls::run(stage, &client).await?;
    let mut fleets = [Fleet::register(&client, 5000).await?, Fleet::register(&client, 10).await?];
    picks::run(stage, &fleets).await?;
    changes::run(stage, &mut fleets).await
}
