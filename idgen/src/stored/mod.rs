//! The side that keeps layouts and reservations in the store, and a server's own issuers.

mod books;
mod claims;
mod generators;
mod health;
mod ledger;
mod records;
mod restore;
mod rules;
mod survey;

#[cfg(test)]
pub(crate) use self::{
    claims::{Claims, Writer},
    ledger::Ledger,
};
pub use generators::Generators;
pub use records::block_claims;
pub use restore::{is_unused_since_a_pause, keep_through_restore};
pub use survey::{ClockReport, Generator, MachineState, Machines, TakenMachine};
