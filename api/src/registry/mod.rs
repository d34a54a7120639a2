//! The service registry over gRPC and REST.
