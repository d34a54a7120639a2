//! `floodwall import`: other systems' rule files, saved as `floodwall apply` saves ours.

mod earlier;
mod report;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use earlier::Earlier;
use floodwall_bridges::sentinel::{self, Format, Import, MAX_FILE_BYTES, RuleFile};
use floodwall_model::Problem;
use floodwall_switches::{Bundle, Changes, Kind};
use report::Report;
use reqwest::Method;
use serde_json::json;

use super::documents::{self, files};
use crate::commands::why::Why;
use crate::remote::Remote;
use crate::{exit, output};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Bring in another system's rules.
    #[command(subcommand)]
    Import(Source),
}

#[derive(Subcommand)]
pub(crate) enum Source {
    /// Convert and save Sentinel's rule files, Java or Go, and name each rule that cannot be converted.
    #[command(after_help = "Example:\n  floodwall import sentinel rules/*.json --dry-run\n\n\
                            Exits with 8 if some rules are unsupported or invalid; the rest are still saved.")]
    Sentinel(Sentinel),
}

#[derive(Args)]
pub(crate) struct Sentinel {
    /// Files with one kind of rule each, written by hand or saved from Sentinel's dashboard; - is standard input.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Show what would change, and save nothing.
    #[arg(long)]
    dry_run: bool,
    /// Delete every rule that an earlier import made and these files do not hold, not only those that they replace.
    #[arg(long)]
    prune: bool,
    /// Read every file as this, rather than as its fields suggest.
    #[arg(long)]
    #[arg(value_parser = PossibleValuesParser::new(Format::ALL.map(Format::name)).try_map(|name| name.parse::<Format>()))]
    format: Option<Format>,
    #[command(flatten)]
    why: Why,
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let Self::Import(Source::Sentinel(options)) = self;
        options.run(remote).await
    }
}

impl Sentinel {
    async fn run(self, remote: &Remote) -> Result<ExitCode> {
        let files = self.files.iter().map(|path| read(path, self.format)).collect::<Result<Vec<_>, _>>()?;
        let import = sentinel::import(&files);
        let stored = documents::list(remote, Kind::Rule, "").await?;
        let Earlier { deleted, alongside } = Earlier::sort(&stored, &import, self.prune);
        let changes = self.apply(remote, &import).await?;
        // Only now, so that no resource is ever without its rules.
        if !self.dry_run {
            self.delete(remote, &deleted).await?;
        }
        let report = Report::new(self.dry_run, &files, &import, &changes, deleted, alongside);
        if remote.json { output::json(&report) } else { report.print() }?;
        Ok(if import.is_complete() { ExitCode::SUCCESS } else { exit::INCOMPLETE.into() })
    }

    fn reason(&self) -> &str {
        self.why.reason.as_deref().unwrap_or("imported from Sentinel")
    }

    async fn apply(&self, remote: &Remote, import: &Import) -> Result<Changes> {
        let rules = import.rules.iter().map(|(name, imported)| Ok((name.parse()?, json!(imported.rule).into())));
        let bundle = Bundle { rules: rules.collect::<Result<_, Problem>>()?, ..Bundle::default() };
        files::apply(remote, serde_json::to_vec(&bundle)?.into(), self.dry_run, Some(self.reason())).await
    }

    async fn delete(&self, remote: &Remote, names: &[String]) -> Result<()> {
        for name in names {
            let deleting =
                remote.send(Method::DELETE, &["rules", name], |it| it.query(&[("reason", self.reason())])).await;
            deleting.with_context(|| format!("the new rules are saved, but {name} is not deleted; import again"))?;
        }
        Ok(())
    }
}

fn read(path: &Path, format: Option<Format>) -> Result<RuleFile, Problem> {
    let parsed = RuleFile::parse(&path.display().to_string(), &files::read(path, MAX_FILE_BYTES)?, format);
    // The message may quote the file.
    parsed.map_err(|problem| Problem { detail: output::plain(&problem.detail), ..problem })
}
