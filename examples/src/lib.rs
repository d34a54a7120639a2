//! Small services built on the Floodwall SDK.

pub mod cascade;
pub mod overload;
mod visitors;

pub use visitors::Visits;
