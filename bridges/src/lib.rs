//! Other systems' protocols and file formats, a folder each.
//!
//! A bridge only translates. It has no state of its own, and leaves rules and permissions to the rooms that it calls.

pub mod consul;
pub mod gateway;
mod namespace;
pub mod ofrep;
pub mod prometheus;
pub mod sentinel;
