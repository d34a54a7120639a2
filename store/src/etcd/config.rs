//! Where etcd is, and how to connect to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use floodwall_model::pem;

use super::Progress;
use crate::AfterRestore;

const CONNECT_WITHIN: Duration = Duration::from_secs(2);

/// Where etcd is, and how to sign in.
#[derive(Clone)]
pub struct EtcdConfig {
    /// Members' client URLs. One is used at a time, and the next when it fails.
    pub endpoints: Vec<String>,
    /// The path that all keys lie below.
    pub prefix: String,
    /// A user name and password, if etcd wants them.
    pub user: Option<(String, String)>,
    /// The PEM file of the authorities to trust for `https://` members, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The PEM files of a client certificate and its key, if etcd wants them.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// How far this server had come before it last stopped, to notice a restore made meanwhile.
    pub progress: Option<Progress>,
    /// What to write on finding that etcd has been restored.
    pub after_restore: AfterRestore,
}

impl EtcdConfig {
    /// The prefix that is used unless another is chosen.
    pub const DEFAULT_PREFIX: &str = "/floodwall";

    /// The default prefix at `endpoints`, and nothing else.
    pub fn new(endpoints: Vec<String>) -> Self {
        let (user, ca, certificate, progress) = Default::default();
        Self {
            endpoints,
            prefix: Self::DEFAULT_PREFIX.into(),
            user,
            ca,
            certificate,
            progress,
            after_restore: |_| Vec::new(),
        }
    }

    /// The files are read for each new connection, which is how renewed certificates come into use.
    pub(super) async fn options_for(&self, endpoint: &str) -> Result<ConnectOptions, String> {
        // Without `require_leader`, a member that is cut off from the others keeps its watches open and empty.
        let options = ConnectOptions::new().with_connect_timeout(CONNECT_WITHIN).with_require_leader(true);
        if !endpoint.starts_with("https://") {
            let wants_tls = self.ca.is_some() || self.certificate.is_some();
            return if wants_tls {
                Err("certificates are given, but the URL is not https://".into())
            } else {
                Ok(options)
            };
        }
        let mut tls = match &self.ca {
            Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(read_certificates(ca).await?)),
            None => TlsOptions::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &self.certificate {
            tls = tls.identity(Identity::from_pem(read_certificates(certificate).await?, read(key).await?));
        }
        Ok(options.with_tls(tls))
    }
}

async fn read(file: &Path) -> Result<Vec<u8>, String> {
    tokio::fs::read(file).await.map_err(|cause| format!("cannot read {}: {cause}", file.display()))
}

async fn read_certificates(file: &Path) -> Result<String, String> {
    pem::certificates(&read(file).await?)
        .map(String::from)
        .map_err(|why| format!("cannot use {}: {why}", file.display()))
}
