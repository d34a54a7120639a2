//! Other systems' protocols and file formats.

pub mod sentinel;
