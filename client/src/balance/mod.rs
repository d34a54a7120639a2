//! Spreading calls over the instances of a service.
