//! IDs over gRPC and REST.
