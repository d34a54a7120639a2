//! Health checks that the servers run. This room decides what to probe and when; a [`Prober`] does it.

mod reach;
mod schedule;

use std::time::Duration;

use floodwall_model::{Address, Problem};
use futures_util::future::BoxFuture;
pub use reach::permit_probe;
pub(crate) use schedule::schedule;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Verdict;
use crate::registration::check_duration;

const LONGEST_PATH: usize = 1024;

type Probing = BoxFuture<'static, Option<Verdict>>;

/// What runs probes.
pub struct Prober {
    /// Runs one against the host of an address. It must dial only what [`permit_probe`] permits, and its caller
    /// enforces the timeout. There is no verdict if it fails for this server's own reasons.
    pub run: Box<dyn Fn(Address, Probe) -> Probing + Send + Sync>,
    /// How many may run at once. Each takes an open file.
    pub most_at_once: usize,
}

/// How a probe talks to its instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ProbeProtocol)]
pub enum Protocol {
    /// A `GET`: 2xx passes, 429 warns, and all else fails.
    Http,
    /// A connection that is accepted passes.
    Tcp,
    /// `grpc.health.v1`: `SERVING` passes.
    Grpc,
}

/// A health check. It names no host, since it only ever goes to the instance's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// How to ask.
    pub protocol: Protocol,
    /// The instance's own port by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The HTTP path and query, or the service to ask `grpc.health.v1` about.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// From 1 s to 1 h; 10 s by default.
    #[serde(default = "usual_interval", with = "floodwall_model::duration")]
    #[schema(value_type = String, example = "10s")]
    pub interval: Duration,
    /// At most 1 minute; 2 s by default.
    #[serde(default = "usual_timeout", with = "floodwall_model::duration")]
    #[schema(value_type = String, example = "2s")]
    pub timeout: Duration,
}

fn usual_interval() -> Duration {
    Duration::from_secs(10)
}

fn usual_timeout() -> Duration {
    Duration::from_secs(2)
}

impl Probe {
    /// A probe of the instance's own port, with the usual timing.
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, port: None, path: String::new(), interval: usual_interval(), timeout: usual_timeout() }
    }

    pub(crate) fn check(&self, address: &Address) -> Result<(), Problem> {
        check_duration("check.interval", self.interval, Duration::from_secs(1), Duration::from_secs(3600))?;
        check_duration("check.timeout", self.timeout, Duration::from_millis(1), Duration::from_secs(60))?;
        if self.port == Some(0) {
            return Err(Problem::invalid("check.port", "must not be 0"));
        }
        self.check_path().map_err(|reason| Problem::invalid("check.path", reason))?;
        // A name is judged each time that it is resolved.
        let ip = address.host_and_port().0.parse().ok();
        ip.map_or(Ok(()), permit_probe).map_err(|reason| Problem::invalid("address", reason))
    }

    fn check_path(&self) -> Result<(), String> {
        match self.protocol {
            _ if self.path.is_empty() => Ok(()),
            Protocol::Tcp => Err("a TCP check takes none".into()),
            _ if self.path.len() > LONGEST_PATH => Err(format!("may be at most {LONGEST_PATH} bytes long")),
            _ if !self.path.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err("must be visible ASCII; percent-encode the rest".into())
            }
            Protocol::Http if !self.path.starts_with('/') => {
                Err("must start with /, since a check goes only to the instance's own host".into())
            }
            _ => Ok(()),
        }
    }
}
