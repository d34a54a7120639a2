//! Floodwall's service registry.
