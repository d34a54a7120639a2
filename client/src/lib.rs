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

pub mod balance;
mod builder;
mod cache;
mod client;
pub mod discovery;
pub mod documents;
pub mod ids;
mod link;
pub mod stock;
pub mod traffic;

pub use builder::Builder;
pub use client::Client;
pub use floodwall_model::{Problem as Error, ProblemKind as ErrorKind, Revision};
pub use link::Status;
