//! Starts real servers, etcd and a browser on loopback, for tests and benchmarks. Each ends when it is dropped.
#![expect(clippy::unwrap_used, reason = "a harness that cannot do its job fails the test")]

mod browser;
mod certificates;
mod consul;
mod etcd;
mod etcd_admin;
mod fake_clock;
mod files;
mod fuzz;
mod peer_links;
mod power;
mod process;
mod proxy;
mod rest;
mod server;
mod volume;
mod wait;

pub use browser::Browser;
pub use certificates::Certificates;
pub use consul::start_consul;
pub use etcd::Etcd;
pub use fake_clock::FakeClock;
pub use files::{roll_back, shell};
pub use fuzz::{fuzz, fuzz_text};
pub use peer_links::PeerLinks;
pub use power::Power;
pub use process::{Process, Signal, free_port};
pub use proxy::Proxy;
pub use rest::{Reply, Rest};
pub use server::{ADMIN_TOKEN, Backing, Launch, Output, Server};
pub use volume::Volume;
pub use wait::{eventually, stays, within};

/// Declares each named `async fn(Backing)` as two tests, one on each store.
#[macro_export]
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn embedded() {
                super::$test($crate::Backing::Embedded).await;
            }

            #[tokio::test]
            #[ignore = "needs etcd"]
            async fn etcd() {
                super::$test($crate::Backing::etcd().await).await;
            }
        }
    )+};
}
