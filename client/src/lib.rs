//! The Rust SDK for Floodwall.
