//! Header names, the same over gRPC and REST.

/// In a request: serve this only from a state at or after the given revision.
pub const MIN_REVISION: &str = "floodwall-min-revision";
/// In a request: refuse this unless the server's store has the given ID.
pub const STORE: &str = "floodwall-store";
/// In a reply: the server cannot reach its store, so it may have missed changes.
pub const STALE: &str = "floodwall-stale";
/// In a reply: the ID under which the call appears in logs and the audit trail.
pub const REQUEST_ID: &str = "x-request-id";
/// In a gRPC error: the whole problem, as JSON.
pub const PROBLEM: &str = "floodwall-problem-bin";
