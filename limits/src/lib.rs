//! Limits that the servers count: checks for callers with no SDK, fleet-wide rules, and stock.

mod check;
mod rules;
pub mod stock;
mod traffic;

pub use check::{Check, Verdict};
pub use rules::{CutOffServer, LimitStandings, Limits, Surroundings};
pub use traffic::{Report, Traffic};
