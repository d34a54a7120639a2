//! `floodwall export` and `floodwall apply`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use clap::Args;
use floodwall_model::{Problem, ProblemKind};
use floodwall_switches::{Bundle, Change, ChangeKind, Changes};
use reqwest::{Method, RequestBuilder};
use serde_json::json;

use super::write::Because;
use crate::output;
use crate::remote::Remote;

/// A full namespace takes thousands of transactions.
const FILE_WITHIN: Duration = Duration::from_secs(600);

/// Reads a file of at most `limit` bytes, where `-` is standard input.
pub(crate) fn read(file: &Path, limit: usize) -> Result<Bytes, Problem> {
    let (mut bytes, most) = (Vec::new(), limit as u64 + 1);
    let read = match file.to_str() {
        Some("-") => io::stdin().take(most).read_to_end(&mut bytes),
        _ => File::open(file).and_then(|opened| opened.take(most).read_to_end(&mut bytes)),
    };
    if read.map_err(|cause| Problem::invalid(file.display().to_string(), cause))? > limit {
        return Err(Problem::new(
            ProblemKind::TooLarge,
            format!("{} is larger than {} MiB", file.display(), limit >> 20),
        ));
    }
    Ok(bytes.into())
}

pub(super) async fn export(remote: &Remote) -> Result<()> {
    let yaml = remote.send(Method::GET, &["export"], |request| request.timeout(FILE_WITHIN)).await?.bytes().await?;
    if remote.json { output::json(&Bundle::from_yaml(&yaml)?) } else { output::bytes(&yaml) }
}

#[derive(Args)]
pub(crate) struct ApplyOptions {
    /// A file as `export` prints it, or - for standard input.
    file: PathBuf,
    /// Only show what would change.
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    because: Because,
}

impl ApplyOptions {
    pub(super) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let file = read(&self.file, Bundle::MAX_BYTES)?;
        let changes = apply(remote, file, self.dry_run, self.because.why.reason.as_deref()).await?;
        let changed: Vec<_> = changes.changes.iter().map(|change| (change.kind, change.name.clone())).collect();
        let revision = changes.revision.map(|revision| revision.0);
        self.because.wait.finish(remote, json!(changes), |_| show(&changes, self.dry_run), revision, &changed).await
    }
}

/// Writes the documents of `file` that differ. It holds a [`Bundle`] as YAML or JSON.
pub(crate) async fn apply(remote: &Remote, file: Bytes, dry_run: bool, reason: Option<&str>) -> Result<Changes> {
    let prepare = |request: RequestBuilder| {
        request.query(&[("dry_run", dry_run)]).query(&[("reason", reason)]).body(file.clone()).timeout(FILE_WITHIN)
    };
    Ok(remote.send(Method::POST, &["apply"], prepare).await?.json().await?)
}

/// Prints each difference, and a line that sums them up.
pub(crate) fn show(Changes { changes, unchanged, .. }: &Changes, dry_run: bool) -> Result<()> {
    for Change { kind, name, change, diff } in changes {
        output::line(format!("{} {kind} {name}", if *change == ChangeKind::Create { "create" } else { "update" }))?;
        show_diff(diff)?;
    }
    let created = changes.iter().filter(|change| change.change == ChangeKind::Create).count();
    let updated = changes.len() - created;
    output::line(if dry_run {
        format!("{created} to create, {updated} to update, {unchanged} unchanged. Nothing was written.")
    } else {
        format!("{created} created, {updated} updated, {unchanged} unchanged.")
    })
}

pub(super) fn show_diff(diff: &str) -> Result<()> {
    let lines = diff.split_terminator('\n').map(|line| format!("  {}\n", output::plain(line)));
    output::bytes(lines.collect::<String>().as_bytes())
}
