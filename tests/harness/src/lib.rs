//! Starts real servers, etcd and a browser on loopback, for tests and benchmarks.
