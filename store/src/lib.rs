//! Floodwall's store.
