//! The bridges' conversions, through their public interfaces.
#![expect(clippy::unwrap_used, reason = "a step that fails, fails its test")]

mod sentinel;
