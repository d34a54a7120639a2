//! Rate limiters, breakers, bulkheads and load shedding, steered by live rules.

pub mod rule;

pub use rule::{InvalidRule, Rule};
