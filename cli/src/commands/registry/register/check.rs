//! The health check that decides whether a living program is registered.

use std::time::Duration;

use clap::Args;
use floodwall_client::balance::Probe;
use floodwall_model::{Address, Problem, duration};
use tokio::time::sleep;

const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// A program that is starting is checked this often, so that it is registered as soon as it can serve.
const WHILE_FAILING: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(next_help_heading = "Health check")]
pub(super) struct CheckOptions {
    /// Register only while a GET of this path answers 2xx.
    #[arg(long, value_name = "PATH", group = "checked", value_parser = Probe::http)]
    check_http: Option<Probe>,
    /// Register only while a TCP connection opens.
    #[arg(long, group = "checked")]
    check_tcp: bool,
    /// Where to check [default: the instance's address].
    #[arg(long, value_name = "HOST:PORT", requires = "checked")]
    check_address: Option<Address>,
    /// How often to check.
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration::parse, requires = "checked")]
    check_every: Duration,
    /// How long a check may take.
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration::parse, requires = "checked")]
    check_timeout: Duration,
    /// How many checks in a row must fail before it is deregistered.
    #[arg(long, value_name = "COUNT", default_value_t = 3, requires = "checked")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    check_failures: u32,
}

pub(super) struct Check {
    probe: Probe,
    address: Address,
    every: Duration,
    failures: u32,
}

impl CheckOptions {
    pub(super) fn check(&self, instance: &Address) -> Result<Option<Check>, Problem> {
        for (flag, period) in [("--check-every", self.check_every), ("--check-timeout", self.check_timeout)] {
            if period < SHORTEST_PERIOD {
                return Err(Problem::invalid(flag, format!("is {period:?}, and must be at least {SHORTEST_PERIOD:?}")));
            }
        }
        Ok(self.check_http.clone().or(self.check_tcp.then(Probe::tcp)).map(|probe| Check {
            probe: probe.timeout(self.check_timeout),
            address: self.check_address.as_ref().unwrap_or(instance).clone(),
            every: self.check_every,
            failures: self.check_failures,
        }))
    }
}

impl Check {
    pub(super) async fn until_passing(&self) {
        let mut told = None;
        while let Err(cause) = self.probe.run(self.address.as_str()).await {
            if told.as_ref() != Some(&cause) {
                tracing::info!(%cause, "waiting for the check to pass");
                told = Some(cause);
            }
            sleep(self.every.min(WHILE_FAILING)).await;
        }
    }

    pub(super) async fn until_failing(&self) {
        let mut failures = 0;
        while failures < self.failures {
            sleep(self.every).await;
            let checked = self.probe.run(self.address.as_str()).await;
            failures =
                checked.inspect_err(|cause| tracing::warn!(%cause, "the check failed")).map_or(failures + 1, |()| 0);
        }
    }
}
