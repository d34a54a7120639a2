//! Small services built on the Floodwall SDK.

pub mod cascade;
pub mod flash_sale;
pub mod overload;
pub mod shop;
mod visitors;

pub use visitors::Visits;
