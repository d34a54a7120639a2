//! `floodwall register`: keeps a child process registered while it lives.

mod check;
mod child;
mod keeper;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use floodwall_client::ErrorKind;
use floodwall_client::discovery::Announcement;
use floodwall_model::{Address, InstanceId, ServiceName};
use tokio_util::sync::CancellationToken;

use self::check::CheckOptions;
use self::child::{Child, Event, Signals};
use self::keeper::Keeper;
use crate::remote::Remote;

/// Run a program, and keep it registered while it lives.
///
/// On SIGTERM or SIGINT it is deregistered, and gets the signal once its callers have stopped calling. Other
/// signals are passed on at once. The exit code is the program's own.
#[derive(Args)]
#[command(
    after_help = "Example:\n  floodwall register web --address 127.0.0.1:8000 --check-http / -- python3 -m http.server"
)]
pub(crate) struct Register {
    /// The service that the program is an instance of.
    service: ServiceName,
    /// Where callers reach it.
    #[arg(long, value_name = "HOST:PORT")]
    address: Address,
    /// Names the instance within its service [default: its address].
    #[arg(long)]
    id: Option<InstanceId>,
    /// How long it stays up without a heartbeat.
    #[arg(long, default_value = "10s", value_parser = floodwall_model::duration::parse)]
    ttl: Duration,
    /// Its share of the calls.
    #[arg(long, default_value_t = 1)]
    weight: u32,
    /// Where it runs.
    #[arg(long, env = "FLOODWALL_ZONE")]
    zone: Option<String>,
    /// An entry that callers can choose it by. May be repeated.
    #[arg(long, value_name = "KEY=VALUE", value_parser = entry)]
    metadata: Vec<(String, String)>,
    /// A tag. May be repeated.
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// How long a stop waits for callers before the program gets the signal.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = floodwall_model::duration::parse)]
    drain: Duration,
    /// The program and its arguments.
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    check: CheckOptions,
}

fn entry(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

impl Register {
    fn announcement(&self) -> Announcement {
        let mut all = Announcement::new(&*self.service, &self.address).ttl(self.ttl).weight(self.weight);
        all = self.id.as_deref().into_iter().fold(all, Announcement::id);
        all = self.zone.iter().filter(|zone| !zone.is_empty()).fold(all, Announcement::zone);
        all = self.metadata.iter().fold(all, |all, (key, value)| all.metadata(key, value));
        self.tags.iter().fold(all, Announcement::tag)
    }

    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).log_internal_errors(false).init();
        let (announcement, check) = (self.announcement(), self.check.check(&self.address)?);
        announcement.check()?;
        let builder = remote.sdk(&self.service)?;
        let client = match builder.clone().connect().await {
            Err(cause) if cause.kind == ErrorKind::Unavailable => {
                tracing::warn!(%cause, "starting the program anyway; it is registered once a server answers");
                None
            }
            connected => Some(connected?),
        };
        let keeper = Keeper { builder, client, announcement, check };

        let signals = Signals::catch()?;
        match Child::start(&self.command, signals) {
            Ok(child) => supervise(child, keeper, self.drain).await,
            Err(code) => Ok(code),
        }
    }
}

async fn supervise(mut child: Child, mut keeper: Keeper, drain: Duration) -> Result<ExitCode> {
    let stopping = CancellationToken::new();
    let (mut held_back, mut ended) = (None, None);
    let kept = {
        let mut keeping = std::pin::pin!(keeper.keep(&stopping, drain));
        loop {
            tokio::select! {
                kept = &mut keeping => break kept,
                event = child.next_event() => match event? {
                    // Whoever asks twice does not want to wait.
                    Event::Stop(_) if held_back.is_some() => break Ok(()),
                    Event::Stop(signal) => {
                        held_back = Some(signal);
                        stopping.cancel();
                    }
                    Event::Ended(code) => {
                        ended = Some(code);
                        break Ok(());
                    }
                },
            }
        }
    };
    // Closing deregisters whatever is still registered.
    let finishing = async { if let Some(code) = ended { Ok(code) } else { child.stop(held_back).await } };
    let ((), code) = tokio::join!(keeper.close(), finishing);
    kept?;
    Ok(code?)
}
