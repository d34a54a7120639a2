//! Writes a rule, a config or a plan from a file.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use floodwall_model::documents::MAX_BODY_BYTES;
use floodwall_model::{DocumentName, Problem};
use floodwall_switches::{Format, Kind};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::files::read;
use super::write::{ChangeOptions, Target};
use crate::remote::Remote;

#[derive(Args)]
#[group(skip)]
pub(crate) struct Put {
    /// Its name.
    name: DocumentName,
    /// The file, or - for standard input.
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    options: ChangeOptions,
}

impl Put {
    pub(super) async fn run(self, remote: &Remote, kind: Kind, format: Option<Format>) -> Result<ExitCode> {
        let mut body = read(&self.file, MAX_BODY_BYTES)?;
        if kind != Kind::Config {
            let fields: Value = Format::Yaml.parse(&body).map_err(|why| Problem::invalid("file", why))?;
            body = fields.to_string().into();
        }
        let prepare = |request: RequestBuilder| request.query(&[("format", format)]).body(body.clone());
        Target { remote, kind, name: self.name }.change(Method::PUT, None, &self.options, prepare).await
    }
}
