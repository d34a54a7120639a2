//! Drives the real binary from outside, on both stores.
#![expect(clippy::unwrap_used, reason = "a step that fails, fails its test")]

mod access;
mod backup;
mod bridges;
mod clocks;
mod dashboard;
mod discovery;
mod documents;
mod etcd;
mod fuzz;
mod greedy;
mod ids;
mod main_job;
mod oversized;
mod permissions;
mod quotas;
mod registry;
mod self_protection;
mod sentinel;
mod serving;
mod stock;
mod tls;
mod traffic;

use floodwall_client::{Builder, Client};
use floodwall_harness::{ADMIN_TOKEN, Backing, Launch, Output, Server};

const BINARY: &str = env!("CARGO_BIN_EXE_floodwall");

/// A server to set up further, and then start.
fn launch(backing: &Backing) -> Launch {
    Launch::new(BINARY, backing)
}

/// A running server.
async fn start(backing: &Backing) -> Server {
    launch(backing).start().await
}

/// An SDK client to set up further: for `urls`, with the admin token and no cache.
fn sdk<'a>(urls: impl IntoIterator<Item = &'a String>) -> Builder {
    Client::builder("test").servers(urls).token(ADMIN_TOKEN).namespace("default").no_cache()
}

/// Runs a command that works directly on the store of `server`.
async fn on_store(server: &Server, backing: &Backing, arguments: &[&str]) -> Output {
    let mut command = server.command(arguments);
    command.current_dir(server.process.folder());
    if let Backing::Etcd(etcd) = backing {
        command.args(["--etcd", &etcd.urls.join(",")]);
    }
    Output::of(command).await
}
