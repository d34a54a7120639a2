//! Runs the shop: `cargo run --example shop [HOST:PORT]`, with `FLOODWALL_TOKEN` set.

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let client = floodwall_client::Client::builder("shop").connect().await?;
    println!("Try: curl http://{0}/ and curl -X POST http://{0}/orders", listener.local_addr()?);
    floodwall_examples::shop::serve(client, listener, async { drop(tokio::signal::ctrl_c().await) }).await
}
