//! The shop's front, and the made-up customers who keep it busy.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use floodwall_client::Client;
use floodwall_client::balance::Balancer;
use floodwall_client::documents::Switch;
use floodwall_client::traffic::{Call, Guard};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, interval};

use super::{Instance, TROUBLED};

pub(super) const STOCK: &str = "sneakers";
/// At each tick a customer comes with this chance, which makes about 55 a second.
const TICK: Duration = Duration::from_millis(14);
const ARRIVAL_CHANCE: f64 = 0.77;
const CALLERS: [&str; 8] = ["web", "web", "web", "web", "mobile", "mobile", "mobile", "crawler"];

struct Storefront {
    client: Client,
    guard: Guard,
    catalogue: Balancer,
    payments: Balancer,
    recommendations: Balancer,
    no_recommendations: Switch,
    no_reviews: Switch,
}

pub(super) async fn serve(instance: Instance) -> Result<()> {
    let client = &instance.client;
    let front = Arc::new(Storefront {
        client: client.clone(),
        guard: client.guard().await?,
        catalogue: client.balancer("catalogue").await?,
        payments: client.balancer("payments").await?,
        recommendations: client.balancer(TROUBLED).await?,
        no_recommendations: client.switch(TROUBLED).await?,
        no_reviews: client.switch("reviews").await?,
    });
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        if fastrand::f64() < ARRIVAL_CHANCE {
            tokio::spawn(front.clone().customer(CALLERS[fastrand::usize(..CALLERS.len())]));
        }
    }
}

async fn ask(service: &Balancer) -> Result<()> {
    let instance = service.pick()?;
    let mut connection = TcpStream::connect(instance.address.to_string()).await?;
    connection.read_u8().await?;
    instance.succeeded();
    Ok(())
}

impl Storefront {
    async fn customer(self: Arc<Self>, caller: &str) {
        self.guard.run(Call::to("browse").caller(caller), self.browse(), drop).await;
        if fastrand::u8(..20) == 0 {
            self.guard.run(Call::to("checkout").caller(caller), self.checkout(), drop).await;
        }
    }

    /// Whether the call succeeded. The shop has a fallback for each but the payment.
    async fn call(&self, call: Call<'_>, service: &Balancer) -> bool {
        self.guard.attempt(call.outbound().caller("storefront"), ask(service), |_| true).await.is_ok()
    }

    async fn browse(&self) -> Result<()> {
        let customer = fastrand::u32(..).to_be_bytes();
        let optional =
            |resource, switch: &Switch| Call::to(resource).switch(resource, switch.is_degraded_for(customer));
        tokio::join!(
            self.call(optional("reviews", &self.no_reviews), &self.catalogue),
            self.call(optional(TROUBLED, &self.no_recommendations), &self.recommendations),
        );
        Ok(())
    }

    async fn checkout(&self) -> Result<()> {
        let (order, stock) = (self.client.ids().next().await?.to_string(), self.client.stock(STOCK));
        if let Some(ticket) = stock.take(&order).await? {
            anyhow::ensure!(self.call(Call::to("payments"), &self.payments).await, "the payment failed");
            stock.confirm_ticket(&ticket).await?;
        }
        Ok(())
    }
}
