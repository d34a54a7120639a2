//! Pushing changes. A watcher holds a revision for each subscription and no queue, so a slow one gets
//! fewer and larger updates.

mod followers;
mod watcher;

pub(crate) use followers::{Followers, Inbox};
pub use watcher::{Push, Watcher};
