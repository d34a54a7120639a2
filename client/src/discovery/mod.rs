//! Registering, and finding services.
//!
//! ```no_run
//! # use std::time::Duration;
//! # use floodwall_client::discovery::Announcement;
//! # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
//! let registration = client.register(Announcement::new("shop", "10.0.0.7:8080")).await?;
//!
//! let payments = client.service("payments").await?;
//! for instance in payments.instances().iter() {
//!     println!("{} is at {}", instance.id, instance.address);
//! }
//!
//! // Before the listener closes:
//! registration.shutdown(Duration::from_secs(10)).await?;
//! # Ok(()) }
//! ```

mod announcement;
mod enrolment;
mod feed;
mod heartbeats;
mod instances;
mod registration;
mod service;
mod watches;

use std::sync::{Arc, OnceLock};

pub use floodwall_model::{Instance, InstanceFilter, InstanceState};

pub use self::announcement::Announcement;
pub use self::enrolment::Standing;
use self::heartbeats::Heartbeats;
pub use self::instances::Instances;
pub use self::registration::{Farewell, Registration};
pub use self::service::Service;
pub(crate) use self::service::Updates;
use self::watches::Watches;

/// What a client keeps for this, made on first use.
#[derive(Default)]
pub(crate) struct State {
    heartbeats: OnceLock<Arc<Heartbeats>>,
    watches: OnceLock<Arc<Watches>>,
}
