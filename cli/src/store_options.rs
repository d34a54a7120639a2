//! The flags that say where the store is, for the server and for the commands that work on it directly.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use clap::Args;
use floodwall_store::{EmbeddedConfig, EtcdConfig, Op, Target};
use reqwest::Url;

use crate::data_folder;
use crate::remote::http_url;

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub(crate) struct StoreOptions {
    /// The folder of the embedded store, and of the first admin token.
    #[arg(long, env = "FLOODWALL_DATA_DIR", value_name = "DIR", default_value = "floodwall-data")]
    pub(crate) data_dir: PathBuf,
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
    /// The authorities to trust for an https:// etcd, as PEM [default: the system's].
    #[arg(long, env = "FLOODWALL_ETCD_CA", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd, as PEM.
    #[arg(long, env = "FLOODWALL_ETCD_CERT", value_name = "FILE", requires = "etcd_key")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key, as PEM.
    #[arg(long, env = "FLOODWALL_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
}

/// What each feature needs written when the store has gone back in time.
fn after_restore(now: DateTime<Utc>) -> Vec<Op> {
    vec![floodwall_idgen::block_claims(now), floodwall_limits::stock::freeze_all()]
}

impl StoreOptions {
    pub(crate) fn is_etcd(&self) -> bool {
        !self.etcd.is_empty()
    }

    pub(crate) fn embedded_config(&self) -> EmbeddedConfig {
        EmbeddedConfig { after_restore, ..EmbeddedConfig::new(&self.data_dir) }
    }

    /// The store in the data folder, whatever the other flags say.
    pub(crate) fn embedded(&self) -> Target {
        Target::Embedded(self.embedded_config())
    }

    pub(crate) fn target(&self) -> Target {
        if !self.is_etcd() {
            return self.embedded();
        }
        Target::Etcd(Box::new(EtcdConfig {
            endpoints: self.etcd.iter().map(|url| url.origin().ascii_serialization()).collect(),
            prefix: self.etcd_prefix.clone(),
            user: self.etcd_user.clone().zip(self.etcd_password.clone()),
            ca: self.etcd_ca.clone(),
            certificate: self.etcd_cert.clone().zip(self.etcd_key.clone()),
            progress: data_folder::progress(&self.data_dir),
            after_restore,
        }))
    }
}
