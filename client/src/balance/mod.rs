//! Spreading calls over the instances of a service.
//!
//! ```no_run
//! # use floodwall_client::balance::{Options, Strategy};
//! # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
//! // For tonic: `PaymentsClient::new(channel)`.
//! let channel = client.balancer("payments").await?.channel();
//!
//! // For any other protocol.
//! let caches = client.service("cache").await?.balance(Strategy::ConsistentHash).await?;
//! let instance = caches.pick_for("user-42")?;
//! println!("ask {}", instance.address);
//! instance.succeeded();
//! # Ok(()) }
//! ```

mod balancer;
mod bodies;
mod canary;
mod forward;
mod grpc;
mod http;
mod lane;
mod latency;
mod member;
mod options;
mod pick;
mod plan;
mod pool;
mod probe;
mod ring;
mod shares;
#[cfg(test)]
mod tests;
mod upkeep;

pub use self::balancer::Balancer;
pub use self::bodies::ResponseBody;
pub use self::canary::Canary;
pub use self::forward::Key;
pub use self::grpc::Channel;
pub use self::http::HttpService;
pub use self::options::{Options, Strategy};
pub use self::pick::Pick;
pub use self::probe::Probe;
