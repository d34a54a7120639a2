//! Reading users' input so that an error names the field at fault.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::Problem;

/// Parses a JSON body, which may start with a byte order mark.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // Tracking the path costs time, so only a failure is read again with it.
    serde_json::from_slice(body).map_err(|error| {
        let tracked = read::<T, _>(&mut serde_json::Deserializer::from_slice(body), "body");
        tracked.err().unwrap_or_else(|| Problem::invalid("body", error))
    })
}

/// Reads a `T` from any serde format. An error that no field causes is blamed on `whole`.
pub fn read<'de, T: Deserialize<'de>, D: Deserializer<'de>>(input: D, whole: &str) -> Result<T, Problem> {
    serde_path_to_error::deserialize(input).map_err(|error| blame(&error, whole))
}

/// For `#[serde(deserialize_with)]` on a time. chrono's own refusals, such as "premature end of input", show no way out.
pub fn time<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    let wanted = "must be a time with its zone, such as 2026-03-01T12:00:00Z; in a URL, write + as %2B";
    T::deserialize(input).map_err(|_| serde::de::Error::custom(wanted))
}

fn blame<E: Display>(error: &serde_path_to_error::Error<E>, whole: &str) -> Problem {
    let reason = error.inner().to_string();
    let path = error.path().to_string();
    let parent = (path != "." && path != "?").then_some(path);
    // serde reports a missing field at its parent, and names it only in the text.
    let missing = reason.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    let field = match (parent, missing) {
        (Some(parent), Some(missing)) => format!("{parent}.{missing}"),
        (None, Some(missing)) => missing.to_owned(),
        (parent, None) => parent.unwrap_or_else(|| whole.to_owned()),
    };
    Problem::invalid(field, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(deny_unknown_fields)]
    struct Body {
        port: u16,
    }

    #[test]
    fn an_error_names_the_field_at_fault() {
        for (body, field) in [
            (r#"{"port": "x"}"#, "port"),
            (r#"{"prot": 1}"#, "prot"),
            ("{}", "port"),
            ("", "body"),
            (r#"{"port": 1} 2"#, "body"),
        ] {
            assert_eq!(parse::<Body>(body.as_bytes()).unwrap_err().field.as_deref(), Some(field), "{body}");
        }
    }

    #[test]
    fn a_byte_order_mark_changes_nothing() {
        assert_eq!(parse("\u{feff}{\"port\": 1}\r\n".as_bytes()), Ok(Body { port: 1 }));
    }
}
