//! Each feature's share of the wiring.

pub(super) mod bridges;
pub(super) mod clock;
pub(super) mod documents;
pub(super) mod ids;
pub(super) mod quotas;
pub(super) mod registry;
pub(super) mod stock;
pub(super) mod tls;
pub(super) mod traffic;
