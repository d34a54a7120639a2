//! Rate limiters, breakers, bulkheads and load shedding, steered by live rules.
//!
//! A [`Guard`] holds named [`Rule`]s and applies them to calls. It uses no network and starts no thread.
//!
//! ```
//! use floodwall_guard::{Guard, Reason};
//!
//! let guard = Guard::new();
//! guard.load([("checkout-rate", r#"{"kind": "rate", "resource": "checkout", "limit": 1, "per": "1h"}"#.parse()?)]);
//!
//! let permit = guard.try_enter("checkout")?;
//! drop(permit); // the call is over
//!
//! let refusal = guard.try_enter("checkout").unwrap_err();
//! assert_eq!((refusal.reason(), refusal.rule()), (Reason::Limit, "checkout-rate"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod breaker;
mod bulkhead;
mod call;
mod clock;
mod counters;
// Only the server and the SDK have a use for it.
#[doc(hidden)]
pub mod fleet;
mod guard;
mod overload;
pub mod rate;
mod refusal;
pub mod rule;
pub mod stats;
mod striped;

pub use breaker::BreakerState;
pub use call::{Call, Outcome, Priority};
pub use clock::Clock;
pub use guard::{Guard, Permit, Quota};
#[doc(hidden)]
pub use overload::memory_limit;
pub use overload::{Load, Sensor};
pub use refusal::{Failure, Reason, Refusal};
pub use rule::{InvalidRule, Rule};

#[cfg(doctest)]
#[doc = include_str!("../../docs/guard.md")]
struct Manual;
