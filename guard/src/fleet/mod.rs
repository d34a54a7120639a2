//! Counting one limit over many processes.
//!
//! One process keeps the counts, in a [`Pool`]. Each of the others is a [`Member`]: it asks the pool for permits,
//! or for places under a concurrency rule, and hands them to its guard's calls. A member that gets no answer
//! enforces its share of the limit, and the pool leaves room for the shares of the silent.
//!
//! This module carries nothing itself. Whoever uses it takes each [`Request`] to the pool and the [`Reply`] back.

mod key_budget;
mod member;
mod messages;
mod pool;

pub(crate) use key_budget::KeyCharge;
pub use key_budget::{KeyAccount, KeyBudget};
pub(crate) use member::{Allowance, Decision, Pending};
pub use member::{Member, Standing};
pub use messages::{PermitAnswer, PermitAsk, PlaceAnswer, PlaceAsk, Reply, Request, RuleReply, RuleRequest};
pub use pool::{Changes, Pool, RuleStanding, Succession};

use crate::clock::{MILLISECOND, SECOND};

/// How often a member that uses a rule says so.
const HEARTBEAT: u64 = 400 * MILLISECOND;
/// How often a server that uses none of its rules says that it exists, while there are no clients.
const LONE_HEARTBEAT: u64 = 60 * SECOND;
/// A member not heard for this long is taken to be enforcing its share.
const SILENT_AFTER: u64 = 3 * HEARTBEAT;
/// After this long it is taken for dead.
const GONE_AFTER: u64 = 15 * SECOND;
/// How long a busy member leaves the pool alone once permits are scarce.
const ROUND: u64 = 50 * MILLISECOND;

/// The most asks in one request.
pub const MAX_ASKS: usize = 4_000;
