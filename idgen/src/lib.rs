//! Snowflake IDs that never repeat.
//!
//! An [`Issuer`] holds a machine ID and a stored promise, "reserved until T". It issues no timestamp above
//! T, and the next holder of that machine ID starts above T. So uniqueness rests on no clock and no lease.
//!
//! Time comes from a [`Clock`] and reservations from [`Reservations`], so that servers and the SDK run the
//! same code. The `store` feature adds the side that keeps reservations.

mod issuer;
mod keeper;
mod layout;
mod reservation;
mod sequencer;
mod spec;
#[cfg(feature = "store")]
mod stored;
#[cfg(test)]
mod tests;
mod time;

pub use floodwall_model::clock::{Clock, ClockSteps};
pub use issuer::{Figures, Issuer};
pub use layout::{Decoded, Layout, Shape, Tag, as_text};
pub use reservation::{Grant, IssuerKind, LONGEST_WINDOW, Request, Reservations};
pub use spec::{LayoutSpec, Preset};
#[cfg(feature = "store")]
pub use stored::{
    ClockReport, Generator, Generators, MachineState, Machines, TakenMachine, block_claims, is_unused_since_a_pause,
    keep_through_restore,
};
pub use time::Millis;

/// The generator that every store has, and that a call gets when it names none.
pub const DEFAULT_GENERATOR: &str = "default";
