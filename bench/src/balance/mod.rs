//! Rows for the SDK's discovery: picking an instance, following a change, and calling through a balancer.

mod calls;
mod changes;
mod picks;

use anyhow::Result;
use floodwall_client::Client;
use floodwall_client::discovery::{Announcement, Registration, Service};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, OnceCell};

use crate::cast::{Cast, SDK};
use crate::stage::Stage;

/// A registered service whose instances nothing calls.
struct Fleet {
    name: String,
    client: Client,
    service: Service,
    registrations: Mutex<Vec<Registration>>,
}

impl Fleet {
    /// `size` instances with uneven weights, in three zones, a tenth of them of a new version.
    async fn register(client: Client, size: u32) -> Result<Self> {
        let name = format!("{size} instances");
        let announcements = (0..size).map(|n| {
            let instance = Announcement::new(&name, "127.0.0.1:1").id(format!("instance-{n}")).weight(50 + n * 37 % 51);
            instance.zone(format!("zone-{}", n % 3)).metadata("version", if n % 10 == 0 { "new" } else { "old" })
        });
        let registering = stream::iter(announcements).map(|one| client.register(one)).buffered(64);
        let registrations = Mutex::new(registering.try_collect().await?);
        Ok(Self { service: client.service(&name).await?, name, client, registrations })
    }
}

/// Two fleets, registered when a row first needs them.
struct Fleets<'a> {
    cast: &'a Cast<'a>,
    both: OnceCell<[Fleet; 2]>,
}

impl Fleets<'_> {
    /// Each with the name of its side: the usual size, and then the large one.
    async fn get(&self) -> Result<[(&'static str, &Fleet); 2]> {
        let register = async || {
            let client = self.cast.client(SDK).await?;
            anyhow::Ok([Fleet::register(client.clone(), 10).await?, Fleet::register(client, 5000).await?])
        };
        let [small, large] = self.both.get_or_try_init(register).await?;
        Ok([(SMALL, small), ("SDK, among 5,000", large)])
    }
}

const SMALL: &str = "SDK, among 10";

pub(crate) async fn run(stage: &Stage) {
    let cast = Cast::new(stage);
    calls::run(&cast).await;
    let fleets = Fleets { cast: &cast, both: OnceCell::new() };
    picks::run(stage, &fleets).await;
    changes::run(stage, &fleets).await;
}
