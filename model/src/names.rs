//! Names, checked once when they are made.
//!
//! A name is any short, visible text. Whatever holds one (a key, a page, a label) escapes it there.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Problem;

fn check(text: &str, max_bytes: usize) -> Result<(), String> {
    if text.is_empty() {
        Err("must not be empty".into())
    } else if text.len() > max_bytes {
        Err(format!("is {} bytes long, and may be at most {max_bytes}", text.len()))
    } else if text.trim() != text {
        Err(format!("{text:?} must not start or end with a space"))
    } else if text.contains(|c: char| c.is_control() || c == '\u{feff}') {
        Err(format!("{text:?} must not hold control characters"))
    } else if text == "." || text == ".." {
        Err(format!("{text:?} cannot be part of a URL; choose another name"))
    } else {
        Ok(())
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $field:literal, $max_bytes:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String))]
        #[serde(transparent)]
        pub struct $type(CompactString);

        impl $type {
            /// The longest name, in bytes.
            pub const MAX_BYTES: usize = $max_bytes;

            /// Checks `text`.
            pub fn new(text: &str) -> Result<Self, Problem> {
                Self::in_field($field, text)
            }

            /// Checks `text`, and blames `field` if it is no name.
            pub fn in_field(field: &str, text: &str) -> Result<Self, Problem> {
                check(text, Self::MAX_BYTES).map_err(|reason| Problem::invalid(field, reason))?;
                Ok(Self(text.into()))
            }

            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = Problem;

            fn from_str(text: &str) -> Result<Self, Problem> {
                Self::new(text)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = CompactString::deserialize(input)?;
                check(&text, Self::MAX_BYTES).map_err(serde::de::Error::custom)?;
                Ok(Self(text))
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name!(
    /// Keeps one team's or environment's services and documents apart from the others'.
    Namespace, "namespace", 64
);
name!(
    /// A service in the registry.
    ServiceName, "service", 255
);
name!(
    /// One instance of a service.
    InstanceId, "id", 255
);
name!(
    /// A switch, config file or rule.
    DocumentName, "name", 255
);
name!(
    /// A server or ID issuer, under a name that outlives its restarts.
    NodeName, "node", 255
);
name!(
    /// Anything else that has a name, such as a token, a generator or a client.
    Name, "name", 255
);

impl Namespace {
    /// Checks `text`, where none means `default`, as in gRPC requests.
    pub fn or_default(text: &str) -> Result<Self, Problem> {
        if text.is_empty() { Ok(Self::default()) } else { Self::new(text) }
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self(CompactString::const_new("default"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_visible_text_is_a_name() {
        for text in ["a", "team/app.yaml", "<b>\"x\"</b>", "结账", &"n".repeat(255)] {
            assert_eq!(DocumentName::new(text).unwrap().as_str(), text);
        }
    }

    #[test]
    fn a_name_that_would_mislead_is_refused_with_its_field() {
        for text in ["", " a", "a\u{a0}", "a\nb", "a\0", "\u{feff}a", "..", &"n".repeat(256)] {
            assert_eq!(ServiceName::new(text).unwrap_err().field.as_deref(), Some("service"), "{text:?}");
            assert!(serde_json::from_value::<ServiceName>(text.into()).is_err(), "{text:?}");
        }
    }
}
