//! Floodwall's web pages.
