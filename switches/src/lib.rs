//! Switches, config files, rules and plans as versioned documents.
//!
//! A document is a small *head* and the immutable *versions* that it points to. Every change, whoever makes it,
//! is one transaction under a guard on each head that it touches (`batch`). The mirror brings it to memory
//! (`shelves`), from where it is read and pushed (`watch`). Clients report back (`sessions`), which is what
//! proof, drills and the abort of a rollout go by. Only `content` knows how the kinds differ.

mod batch;
mod bells;
mod content;
mod derived;
mod describe;
mod difference;
mod document;
mod drill;
mod edits;
mod evaluate;
mod export;
mod files;
mod history;
mod keys;
mod load;
mod metrics;
mod plans;
mod proof;
mod reads;
mod rejections;
mod rollout;
mod room;
mod sessions;
mod shelves;
mod timers;
mod usage;
mod version;
mod watch;

pub use bells::Selection;
pub use content::{Content, off_runtime};
pub use derived::Derived;
pub use describe::{Described, StagedChange};
pub use difference::unified_diff;
pub use document::{Address, Document};
pub use drill::{Drill, DrillRequest, DrillVerdict};
pub use edits::{Expect, WriteOptions};
pub use evaluate::Evaluated;
pub use files::{Change, ChangeKind, Changes};
pub use floodwall_model::documents::{Bundle, Format, Kind, Percent, Switch};
pub use history::{History, HistoryEntry};
pub use plans::{Plan, PlanOutcome, Target};
pub use proof::{ClientProof, ClientState, Proof};
pub use reads::{Listing, Page};
pub use rollout::Rollout;
pub use room::Documents;
pub use sessions::{Outcome, SwitchRead};
pub use usage::Usage;
pub use version::{Action, Note, Version};
pub use watch::{Push, Watch};
