//! Runs one service of the flash sale. It reads `FLOODWALL_URL` and `FLOODWALL_TOKEN`.

use clap::Parser;
use floodwall_client::Client;
use floodwall_examples::flash_sale::orders::Orders;
use floodwall_examples::flash_sale::shop;
use tokio::net::TcpListener;

/// Runs one service of the flash sale.
#[derive(Parser)]
enum Service {
    /// Takes the crowd, on 127.0.0.1:8081.
    Shop,
    /// Makes the winners' orders, on 127.0.0.1:8082.
    Orders,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (routes, port) = match Service::parse() {
        Service::Shop => (shop::routes(&Client::builder("shop").connect().await?).await?, 8081),
        Service::Orders => {
            let orders = Orders::default();
            tokio::spawn(orders.clone().work(Client::builder("orders").connect().await?));
            (orders.routes(), 8082)
        }
    };
    Ok(axum::serve(TcpListener::bind(("127.0.0.1", port)).await?, routes).await?)
}
