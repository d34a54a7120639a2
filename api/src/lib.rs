//! Floodwall's gRPC and REST handlers.
