//! Snowflake IDs that never repeat.
