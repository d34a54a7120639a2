//! Other systems' protocols and file formats.
