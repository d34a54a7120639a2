//! Floodwall's tokens, roles and audit trail.
