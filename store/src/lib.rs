//! Floodwall's store: one small contract shaped like etcd, its two back ends, and the mirror that keeps
//! state in memory. It knows nothing of what the keys mean.

mod backup;
mod contract;
mod embedded;
mod error;
mod etcd;
pub mod folder;
mod identity;
mod key;
mod lineage;
mod mirror;
mod snapshot;
mod space;
mod store;
mod target;

pub use backup::{BackupFile, BackupHeader, Restore};
pub use contract::{Change, Changes, Durability, Entry, Event, Guard, Lease, LeaseId, Op, Outcome, Page, Range, Txn};
pub use embedded::{Accept, EmbeddedConfig};
pub use error::Error;
pub use etcd::{EtcdConfig, Progress};
pub use identity::{AfterRestore, FORMAT_VERSION, Restored, SavedStore};
pub use key::Key;
pub use mirror::{Feed, Health, Mirror, View};
pub use snapshot::Snapshot;
pub use space::Space;
pub use store::Store;
pub use target::{Found, Target};
