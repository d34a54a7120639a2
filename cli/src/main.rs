//! Service registry, snowflake IDs, switches and limits in one binary.

fn main() {}
