//! Limits that the servers count: checks for callers with no SDK, fleet-wide rules, and stock.
