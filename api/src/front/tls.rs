//! TLS on the server's port, with a certificate that is read again when its files change.
//!
//! Other servers do not rely on that certificate. Each server makes one more for itself at each start, and
//! publishes it in the store, so that trust between servers needs no set-up beyond sharing the store.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// The name that servers ask each other for. It can never be a real host's.
pub(crate) const PEER_NAME: &str = "peer.floodwall.invalid";
const RELOAD_EVERY: Duration = Duration::from_secs(1);

type Fault = Box<dyn Error + Send + Sync>;

/// The server's certificates.
#[derive(Debug)]
pub struct Tls {
    certificate_file: PathBuf,
    key_file: PathBuf,
    for_clients: RwLock<Arc<CertifiedKey>>,
    for_peers: Arc<CertifiedKey>,
    peer_certificate: String,
    trouble: RwLock<Option<String>>,
}

async fn read(file: &Path) -> Result<String, Fault> {
    let text =
        tokio::fs::read_to_string(file).await.map_err(|cause| format!("cannot read {}: {cause}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn certify(chain: &str, key: &str) -> Result<Arc<CertifiedKey>, Fault> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).ok_or("the certificate file holds no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "the key file holds no unencrypted PEM key")?;
    let certified = CertifiedKey::from_der(chain, key, &Tls::provider());
    Ok(Arc::new(certified.map_err(|cause| format!("the key does not fit the certificate: {cause}"))?))
}

impl Tls {
    /// The cryptography behind all TLS in this process.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with nothing beyond a C compiler")]
    pub fn provider() -> CryptoProvider {
        rustls::crypto::ring::default_provider()
    }

    /// Reads a PEM certificate chain and its key.
    pub async fn load(certificate_file: PathBuf, key_file: PathBuf) -> Result<Arc<Self>, Fault> {
        let for_clients = certify(&read(&certificate_file).await?, &read(&key_file).await?)?.into();
        let own = rcgen::generate_simple_self_signed([PEER_NAME.to_owned()])?;
        let peer_certificate = own.cert.pem();
        let for_peers = certify(&peer_certificate, &own.signing_key.serialize_pem())?;
        Ok(Arc::new(Self {
            certificate_file,
            key_file,
            for_clients,
            for_peers,
            peer_certificate,
            trouble: RwLock::default(),
        }))
    }

    /// What other servers must find here, as PEM.
    pub fn peer_certificate(&self) -> &str {
        &self.peer_certificate
    }

    /// Why the files cannot be used now, in which case the last good certificate stays in use.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.read().clone()
    }

    /// Follows the files until `stop`. Open connections are not affected.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(sleep(RELOAD_EVERY)).await.is_some() {
            let trouble = self.reload().await.err().map(|cause| cause.to_string());
            let earlier = std::mem::replace(&mut *self.trouble.write(), trouble.clone());
            if let Some(cause) = trouble.filter(|_| earlier.is_none()) {
                tracing::warn!(%cause, "keeping the TLS certificate in use");
            }
        }
    }

    async fn reload(&self) -> Result<(), Fault> {
        let fresh = certify(&read(&self.certificate_file).await?, &read(&self.key_file).await?)?;
        if fresh.cert != self.for_clients.read().cert {
            *self.for_clients.write() = fresh;
            tracing::info!("using a new TLS certificate");
        }
        Ok(())
    }

    pub(super) fn acceptor(self: Arc<Self>) -> TlsAcceptor {
        let versions =
            ServerConfig::builder_with_provider(Arc::new(Tls::provider())).with_safe_default_protocol_versions();
        let mut config =
            versions.expect("ring has the default versions").with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    }
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(if hello.server_name() == Some(PEER_NAME) {
            self.for_peers.clone()
        } else {
            self.for_clients.read().clone()
        })
    }
}
