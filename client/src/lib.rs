//! The Rust SDK for Floodwall: service discovery, snowflake IDs, switches, config and live limits.
//!
//! One [`Client`] serves a whole process. It keeps one connection, moves it to another server when need be,
//! and keeps its last state while none answers.
//!
//! ```no_run
//! # async fn run() -> Result<(), floodwall_client::Error> {
//! // Reads FLOODWALL_URL and FLOODWALL_TOKEN.
//! let client = floodwall_client::Client::builder("shop").connect().await?;
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `ids` | `Client::ids`, `generator` |
//! | `discovery` | `Client::register`, `service`, `balancer` |
//! | `documents` | `Client::switch`, `config`, `edit` |
//! | `traffic` | `Client::guard` and its layers; `axum` adds the one for axum |
//! | `stock` | `Client::stock` |
//! | `tls` | `https://` servers |
//!
//! All are on by default.

#![cfg_attr(
    not(all(feature = "discovery", feature = "ids", feature = "stock", feature = "traffic")),
    allow(dead_code, unused_imports, reason = "each feature uses its own part of the link and the cache")
)]

#[cfg(feature = "discovery")]
pub mod balance;
mod builder;
mod cache;
mod client;
#[cfg(feature = "discovery")]
pub mod discovery;
#[cfg(feature = "documents")]
pub mod documents;
#[cfg(feature = "ids")]
pub mod ids;
mod link;
#[cfg(feature = "stock")]
pub mod stock;
#[cfg(feature = "traffic")]
pub mod traffic;

pub use builder::Builder;
pub use client::Client;
pub use floodwall_model::{Problem as Error, ProblemKind as ErrorKind, Revision};
pub use link::Status;
