//! Switches, configs and rules over gRPC and REST.
