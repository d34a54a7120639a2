//! Plays a cascade, without rules and with them. It needs a server, and `FLOODWALL_TOKEN` with the operator role.

use std::time::Duration;

use floodwall_client::Client;
use floodwall_examples::cascade;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let story = cascade::play(|app| Client::builder(app).no_cache(), Duration::from_secs(5)).await?;
    println!("Visitors served within a second");
    println!("  all is well              {:>5.1}%", story.healthy * 100.0);
    println!("  slow scores, no rules    {:>5.1}%", story.without_rules * 100.0);
    println!("  slow scores, with rules  {:>5.1}%", story.with_rules * 100.0);
    Ok(())
}
