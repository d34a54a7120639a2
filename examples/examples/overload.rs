//! Floods a service with three times its capacity, with the overload rule and without.
//!
//! It needs a server, `FLOODWALL_TOKEN` with the operator role, and `taskset` to give the service one core.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use floodwall_client::Client;
use floodwall_client::documents::Kind;
use floodwall_examples::{Visits, overload};

const TIME: Duration = Duration::from_secs(6);

#[tokio::main]
async fn main() -> Result<()> {
    // A namespace of its own, since an overload rule applies to every process in one.
    let client = Client::builder("overload").namespace("overload-example").no_cache().connect().await?;
    if std::env::args().any(|argument| argument == "--service") {
        return be_the_service(&client).await;
    }
    client.edit(Kind::Rule, "shed").put(r#"{"kind": "overload"}"#).await?;
    let mut command = Command::new("taskset");
    command.args(["-c", "0"]).arg(std::env::current_exe()?).arg("--service");
    let mut service = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot run taskset")?;
    let url = service.stdout.take().and_then(|out| BufReader::new(out).lines().next()).context("no service")??;

    let peak = overload::peak(&url, TIME / 2).await;
    println!("Peak: {peak:.0} a second. Offered three times that, answered within 250 ms:");
    let show = |title, Visits { served, .. }| {
        println!("  {title:<24} {served:>4.0} a second, {:>5.1}%", served / peak * 100.0)
    };
    show("with the overload rule", overload::offer(&url, 3.0 * peak, TIME).await);
    client.edit(Kind::Rule, "shed").delete().await?;
    show("without", overload::offer(&url, 3.0 * peak, TIME).await);
    service.wait()?;
    Ok(())
}

/// Serves until its standard input closes.
async fn be_the_service(client: &Client) -> Result<()> {
    let (guard, listener) = (client.guard().await?, std::net::TcpListener::bind("127.0.0.1:0")?);
    println!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || overload::serve(&guard, listener));
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}
