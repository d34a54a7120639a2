//! Floodwall's store: one small contract shaped like etcd, its two back ends, and the mirror that keeps
//! state in memory. It knows nothing of what the keys mean.

mod backup;
mod contract;
mod embedded;
mod error;
mod etcd;
mod identity;
mod key;
mod mirror;
mod snapshot;
mod store;

pub use backup::{BackupFile, BackupHeader, Target};
pub use contract::{Change, Changes, Durability, Entry, Event, Guard, Lease, LeaseId, Op, Outcome, Page, Range, Txn};
pub use error::Error;
pub use etcd::{AfterRestore, EtcdConfig, Progress};
pub use identity::{FORMAT_VERSION, Restored};
pub use key::Key;
pub use mirror::{Feed, Health, Mirror, View};
pub use snapshot::Snapshot;
pub use store::Store;
