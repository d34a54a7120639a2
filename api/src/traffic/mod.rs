//! Limit checks and call statistics over gRPC and REST.
