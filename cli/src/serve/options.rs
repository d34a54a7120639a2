//! The flags of `floodwall serve`, and what follows directly from them.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use floodwall_api::{Port, Tls};
use floodwall_fleet::Address;
use floodwall_model::NodeName;
use reqwest::Url;
use tokio::net::{TcpListener, TcpSocket};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::features::ids::IdOptions;
use super::features::traffic::LimitOptions;
use super::resources;
use crate::remote::http_url;
use crate::store_options::StoreOptions;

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
    /// Serve TLS with this PEM certificate chain. It is read again when it changes.
    #[arg(long, env = "FLOODWALL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key, as PEM.
    #[arg(long, env = "FLOODWALL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve without TLS on an address other than loopback, where others may read the tokens.
    #[arg(long, env = "FLOODWALL_ALLOW_PLAIN_TEXT", value_parser = clap::builder::BoolishValueParser::new())]
    allow_plain_text: bool,
    /// The most connections, if the limits on open files and memory allow as many.
    #[arg(long, env = "FLOODWALL_MAX_CONNECTIONS", value_name = "N", default_value = "50000")]
    max_connections: NonZeroUsize,
    /// The memory that this server may use, in MiB [default: the least of its own, its cgroup's and the machine's].
    #[arg(long, env = "FLOODWALL_MEMORY_MIB", value_name = "N", value_parser = clap::value_parser!(u32).range(64..))]
    memory_mib: Option<u32>,
    /// The size of the audit trail, in MiB. Give all servers the same.
    #[arg(long, env = "FLOODWALL_AUDIT_MIB", value_name = "N", default_value = "64")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    audit_mib: u16,
    /// This server's name, which should outlive restarts [default: the host name].
    #[arg(long, env = "FLOODWALL_NODE", value_name = "NAME")]
    node: Option<NodeName>,
    /// Where the other servers reach this one [default: from --listen].
    #[arg(long, env = "FLOODWALL_ADVERTISE", value_name = "URL", value_parser = http_url)]
    advertise: Option<Url>,
    #[command(flatten)]
    pub(super) ids: IdOptions,
    #[command(flatten)]
    pub(super) limits: LimitOptions,
    #[command(flatten)]
    pub(super) store: StoreOptions,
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

    pub(super) async fn open_port(&self) -> Result<Port> {
        let listener = self.bind().await?;
        let tls = match self.tls_cert.clone().zip(self.tls_key.clone()) {
            Some((certificate, key)) => {
                Some(Tls::load(certificate, key).await.map_err(|cause| anyhow!("cannot serve TLS: {cause}"))?)
            }
            None if self.allow_plain_text || listener.local_addr()?.ip().to_canonical().is_loopback() => None,
            None => bail!(
                "{} is not loopback, so tokens would cross the network unprotected; give --tls-cert and --tls-key, or --allow-plain-text",
                self.listen
            ),
        };
        Ok(Port {
            listener,
            tls,
            most_connections: resources::most_connections(self.max_connections.get(), self.memory()),
        })
    }

    /// The bytes of memory that this server may use.
    pub(super) fn memory(&self) -> usize {
        self.memory_mib.map_or_else(resources::memory, |mib| (mib as usize).saturating_mul(1 << 20))
    }

    pub(super) fn audit_bytes(&self) -> usize {
        usize::from(self.audit_mib).saturating_mul(1 << 20)
    }

    async fn bind(&self) -> Result<TcpListener> {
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

    pub(super) fn node(&self) -> Result<NodeName> {
        self.node
            .clone()
            .map_or_else(|| NodeName::new(&host_name()).context("the host name will not do; set --node"), Ok)
    }

    /// How others reach a server on `port`.
    pub(super) fn address(&self, port: &Port) -> Result<Address> {
        let (bound, scheme) = (port.listener.local_addr()?, if port.tls.is_some() { "https" } else { "http" });
        let url = match &self.advertise {
            Some(url) if port.tls.is_some() && url.scheme() != scheme => {
                bail!("with --tls-cert, --advertise must be https://")
            }
            Some(url) => url.origin().ascii_serialization(),
            None if bound.ip().is_unspecified() => format!("{scheme}://{}:{}", host_name(), bound.port()),
            None => format!("{scheme}://{bound}"),
        };
        Ok(Address { url, certificate: port.tls.as_ref().map(|tls| tls.peer_certificate().into()) })
    }
}
