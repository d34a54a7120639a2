//! The flags of `floodwall serve`, and what follows directly from them.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use floodwall_model::NodeName;
use floodwall_store::{EtcdConfig, Store};
use reqwest::Url;
use tokio::net::{TcpListener, TcpSocket};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::features::ids::IdOptions;
use crate::remote::http_url;

/// Room for a fleet that reconnects all at once. The kernel may cap it.
const BACKLOG: u32 = 8192;

#[derive(Args)]
#[command(
    after_help = "FLOODWALL_ADMIN_TOKEN sets the first admin token (16 characters or more). Without it, the first \
                        start makes one, saves it as DIR/admin-token, and prints a link that signs in once."
)]
pub(crate) struct Options {
    /// The address to serve on.
    #[arg(long, env = "FLOODWALL_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:7420")]
    listen: String,
    /// The folder of the embedded store, and of the first admin token.
    #[arg(long, env = "FLOODWALL_DATA_DIR", value_name = "DIR", default_value = "floodwall-data")]
    pub(super) data_dir: PathBuf,
    /// Keep everything in this etcd, which any number of servers can share.
    #[arg(long, env = "FLOODWALL_ETCD", value_name = "URL[,URL...]", value_delimiter = ',', value_parser = http_url)]
    etcd: Vec<Url>,
    /// The path that all keys in etcd lie below.
    #[arg(long, env = "FLOODWALL_ETCD_PREFIX", value_name = "PATH", default_value = EtcdConfig::DEFAULT_PREFIX)]
    etcd_prefix: String,
    /// The user to sign in to etcd as.
    #[arg(long, env = "FLOODWALL_ETCD_USER", value_name = "NAME", requires = "etcd_password")]
    etcd_user: Option<String>,
    /// That user's password. Prefer the variable: other users of this machine can see arguments.
    #[arg(
        long,
        env = "FLOODWALL_ETCD_PASSWORD",
        value_name = "PASSWORD",
        requires = "etcd_user",
        hide_env_values = true
    )]
    etcd_password: Option<String>,
    /// This server's name, which should outlive restarts [default: the host name].
    #[arg(long, env = "FLOODWALL_NODE", value_name = "NAME")]
    node: Option<NodeName>,
    /// Where the other servers reach this one [default: from --listen].
    #[arg(long, env = "FLOODWALL_ADVERTISE", value_name = "URL", value_parser = http_url)]
    advertise: Option<Url>,
    #[command(flatten)]
    pub(super) ids: IdOptions,
    /// How much to log. `debug` adds a line for each call.
    #[arg(long, env = "FLOODWALL_LOG", value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
    /// The form of the log, which goes to standard error.
    #[arg(long, env = "FLOODWALL_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

impl Options {
    pub(super) fn start_logging(&self) {
        // Libraries' debug lines would show headers, and so tokens.
        let levels = Targets::new().with_target("floodwall", self.log).with_default(self.log.min(LevelFilter::WARN));
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(levels).with(lines).init();
    }

    pub(super) async fn bind(&self) -> Result<TcpListener> {
        let bound = async {
            let address =
                tokio::net::lookup_host(&self.listen).await?.next().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        bound.await.with_context(|| format!("cannot listen on {} (choose another address with --listen)", self.listen))
    }

    pub(super) async fn open_store(&self) -> Result<Store, floodwall_store::Error> {
        if self.etcd.is_empty() {
            return Store::embedded(&self.data_dir).await;
        }
        let endpoints = self.etcd.iter().map(|url| url.origin().ascii_serialization()).collect();
        let user = self.etcd_user.clone().zip(self.etcd_password.clone());
        Store::etcd(EtcdConfig { endpoints, prefix: self.etcd_prefix.clone(), user }).await
    }

    pub(super) fn node(&self) -> Result<NodeName> {
        self.node
            .clone()
            .map_or_else(|| NodeName::new(&host_name()).context("the host name will not do; set --node"), Ok)
    }

    /// The URL at which others reach a server that is bound to `address`.
    pub(super) fn url(&self, address: SocketAddr) -> String {
        match &self.advertise {
            Some(url) => url.origin().ascii_serialization(),
            None if address.ip().is_unspecified() => format!("http://{}:{}", host_name(), address.port()),
            None => format!("http://{address}"),
        }
    }
}
