//! `floodwall config watch`: a config as a file that is always whole and up to date.
//!
//! The file is written where an application would parse the config. So the proof says "applied" only once it is in
//! place and its command has succeeded, and otherwise "rejected", with the cause.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use floodwall_client::ErrorKind;
use floodwall_model::DocumentName;
use serde_json::json;
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::output;
use crate::remote::Remote;

const RETRY_EVERY: Duration = Duration::from_secs(1);
const COMMAND_WITHIN: Duration = Duration::from_secs(60);

#[derive(Args, Clone)]
pub(crate) struct WatchOptions {
    /// The config.
    name: DocumentName,
    /// The file. It keeps its permissions; a new one is readable by its owner only.
    file: PathBuf,
    /// Run this after each change. If it fails, the file goes back, and the version shows as rejected.
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl WatchOptions {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        let (builder, json) = (remote.sdk("config-watch")?.no_local_files(), remote.json);
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // The command blocks a thread of the SDK's, and another must keep the connection alive meanwhile.
        let threads = runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let following = threads.spawn(self.follow(builder, json));
        let ended = tokio::select! {
            ended = following => ended,
            _ = terminate.recv() => Ok(Ok(())),
            _ = interrupt.recv() => Ok(Ok(())),
        };
        threads.shutdown_background();
        ended?
    }

    async fn follow(self, builder: floodwall_client::Builder, json: bool) -> Result<()> {
        let mut has_warned = false;
        let mut config = loop {
            let options = self.clone();
            let install = move |bytes: &[u8]| tokio::task::block_in_place(|| options.install(bytes));
            match async { builder.clone().connect().await?.config_with(&self.name, install).await }.await {
                // With a file from an earlier run, the program that reads it can do without a server.
                Err(cause) if cause.kind == ErrorKind::Unavailable && self.file.exists() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        eprintln!("Keeping {} as it is until a server answers: {cause}", self.file.display());
                    }
                    sleep(RETRY_EVERY).await;
                }
                started => break started?,
            }
        };
        loop {
            let (file, revision) = (self.file.display().to_string(), config.revision());
            if json {
                output::json(&json!({"name": self.name, "revision": revision, "file": file}))?;
            } else {
                output::line(format!("{file} holds revision {revision}."))?;
            }
            config.changed().await;
        }
    }

    fn install(&self, bytes: &[u8]) -> Result<(), String> {
        let earlier = std::fs::read(&self.file).ok();
        if earlier.as_deref() == Some(bytes) {
            return Ok(());
        }
        let write = |bytes| replace(&self.file, bytes).with_context(|| format!("cannot write {}", self.file.display()));
        let installed = write(bytes).and_then(|()| {
            // On a runtime of its own: the SDK's threads may all be waiting for this to end, and so drive nothing.
            let own = runtime::Builder::new_current_thread().enable_all().build();
            own.map_err(Into::into).and_then(|own| own.block_on(self.run_command())).or_else(|cause| {
                earlier.as_deref().map_or_else(|| Ok(std::fs::remove_file(&self.file)?), write).and(Err(cause))
            })
        });
        installed
            .map_err(|cause| format!("{cause:#}"))
            .inspect_err(|why| eprintln!("Rejected a version of {}: {why}", self.name))
    }

    async fn run_command(&self) -> Result<()> {
        let Some((program, arguments)) = self.command.split_first() else { return Ok(()) };
        let mut command = tokio::process::Command::new(program);
        let running = command.args(arguments).stdout(io::stderr()).kill_on_drop(true).status();
        let ended = timeout(COMMAND_WITHIN, running)
            .await
            .with_context(|| format!("{} took over a minute", program.display()))?;
        let status = ended.with_context(|| format!("cannot run {}", program.display()))?;
        ensure!(status.success(), "{} failed with {status}", program.display());
        Ok(())
    }
}

/// Renames a whole new file into place. A symbolic link stays, and its target is replaced.
fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    if let Ok(old) = file.metadata() {
        // Apart, since one who may not give a file away may still set its group.
        drop(fchown(&new, None, Some(old.gid())));
        drop(fchown(&new, Some(old.uid()), None));
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(bytes)?;
    new.as_file().sync_data()?;
    Ok(new.persist(file).map(drop)?)
}
