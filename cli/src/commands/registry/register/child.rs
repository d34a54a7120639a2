//! The wrapped program, and the signals meant for it.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

const STOPS: [Signal; 2] = [Signal::TERM, Signal::INT];
const OTHERS: [Signal; 5] = [Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::WINCH];

/// Caught before the program starts, so that none can end this process and leave the program behind.
pub(super) struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        let arrivals = STOPS.into_iter().chain(OTHERS).map(|kind| {
            let mut caught = signal(SignalKind::from_raw(kind.as_raw()))?;
            Ok(stream::poll_fn(move |context| caught.poll_recv(context)).map(move |()| kind).boxed())
        });
        arrivals.collect::<io::Result<_>>().map(Self)
    }
}

pub(super) enum Event {
    /// A signal to stop has come, and has not been passed on.
    Stop(Signal),
    Ended(ExitCode),
}

pub(super) struct Child {
    process: tokio::process::Child,
    signals: Signals,
}

impl Child {
    /// Starts the program, or says why not and returns the code that a shell would.
    pub(super) fn start(words: &[OsString], signals: Signals) -> Result<Self, ExitCode> {
        let (program, arguments) = words.split_first().expect("clap requires a command");
        let process = Command::new(program).args(arguments).spawn().map_err(|cause| {
            eprintln!("error: cannot run {program:?}: {cause}");
            ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        })?;
        Ok(Self { process, signals })
    }

    /// Passes on all other signals meanwhile. It is safe to cancel.
    pub(super) async fn next_event(&mut self) -> io::Result<Event> {
        loop {
            tokio::select! {
                status = self.process.wait() => {
                    let status = status?;
                    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
                    return Ok(Event::Ended(ExitCode::from(code as u8)));
                }
                Some(signal) = self.signals.0.next() => {
                    if STOPS.contains(&signal) {
                        return Ok(Event::Stop(signal));
                    }
                    self.send(signal);
                }
            }
        }
    }

    /// Sends the signal that was held back, or else SIGTERM, and then each that comes until the program ends.
    pub(super) async fn stop(&mut self, held_back: Option<Signal>) -> io::Result<ExitCode> {
        self.send(held_back.unwrap_or(Signal::TERM));
        loop {
            match self.next_event().await? {
                Event::Stop(signal) => self.send(signal),
                Event::Ended(code) => return Ok(code),
            }
        }
    }

    /// The process has an ID only until it is reaped, so this cannot hit another.
    fn send(&self, signal: Signal) {
        let pid = self.process.id().and_then(|id| Pid::from_raw(id as i32));
        if let Some(Err(cause)) = pid.map(|pid| kill_process(pid, signal)) {
            tracing::warn!(%cause, ?signal, "cannot signal the program");
        }
    }
}
