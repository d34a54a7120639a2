//! The formats of config files. Every error names a line and a column.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::yaml;
use crate::Problem;

/// How a config file is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ConfigFormat))]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// JSON.
    Json,
    /// YAML, with any number of documents.
    Yaml,
    /// TOML.
    Toml,
    /// Any bytes, unchecked.
    Raw,
}

impl Format {
    /// The format of a config: its `setting`, or else what the end of its name says.
    pub fn of(name: &str, setting: Option<Self>) -> Self {
        setting.or_else(|| name.rsplit_once('.').and_then(|(_, ending)| Self::named(ending))).unwrap_or(Self::Raw)
    }

    fn named(text: &str) -> Option<Self> {
        let known = [Self::Json, Self::Yaml, Self::Toml, Self::Raw].map(|format| (format.as_str(), format));
        known.into_iter().chain([("yml", Self::Yaml)]).find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, f)| f)
    }

    /// Its name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Yaml => "yaml",
            Self::Toml => "toml",
            Self::Raw => "raw",
        }
    }

    /// Whether `bytes` are well formed.
    pub fn check(self, bytes: &[u8]) -> Result<(), String> {
        match self {
            Self::Raw => Ok(()),
            Self::Yaml => yaml::check(text(bytes)?),
            Self::Json | Self::Toml => self.parse::<IgnoredAny>(bytes).map(drop),
        }
    }

    /// Reads `bytes` as a `T`.
    pub fn parse<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, String> {
        let text = text(bytes)?;
        match self {
            Self::Json => serde_json::from_str(text).map_err(|cause| cause.to_string()),
            Self::Yaml => yaml::parse(text),
            Self::Toml => toml::from_str(text)
                .map_err(|cause| located(cause.message(), text.as_bytes(), cause.span().map_or(0, |span| span.start))),
            Self::Raw => Err("it has no format: end its name in .json, .yaml or .toml, or set its `format`".into()),
        }
    }
}

pub(super) fn text(bytes: &[u8]) -> Result<&str, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    str::from_utf8(bytes).map_err(|cause| located("it is not UTF-8 text", bytes, cause.valid_up_to()))
}

fn located(reason: impl Display, bytes: &[u8], offset: usize) -> String {
    let before = String::from_utf8_lossy(&bytes[..offset.min(bytes.len())]);
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!("{reason} at line {} column {column}", before.split('\n').count())
}

impl FromStr for Format {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Self::named(text)
            .ok_or_else(|| Problem::invalid("format", format!("must be json, yaml, toml or raw, not {text:?}")))
    }
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_file_is_refused_with_its_line_and_column() {
        for (name, file) in [
            ("a.json", &b"{\n  \"a\": 1,,\n}"[..]),
            ("a.JSON", b"{\n\"a\": \"\xff\"}"),
            ("a.yml", b"a: 1\nb: c: d\n"),
            ("a.yaml", b"a: 1\na: 2\n"),
            ("a.toml", b"a = 1\r\nb = \r\n"),
            ("a.toml", b"a = 1\na = 2\n"),
        ] {
            let reason = Format::of(name, None).check(file).expect_err(name);
            assert!(reason.contains("line 2") && reason.contains("column"), "{name}: {reason}");
        }
    }

    #[test]
    fn files_as_people_write_them_are_accepted() {
        for (format, file) in [
            (Format::Json, "\u{feff}{\"a\": 1e999, \"b\": 123456789012345678901234567890}\r\n"),
            (Format::Yaml, ""),
            (Format::Yaml, "# nothing yet\n"),
            (Format::Yaml, "\u{feff}a: 1\r\n---\r\na: .inf\r\n"),
            (Format::Yaml, "base: &b {x: 1}\nother:\n  <<: *b\n  y: !Ref z\n1: one\n"),
            (Format::Toml, "\u{feff}[a]\r\nwhen = 2024-01-02T03:04:05Z\r\n"),
        ] {
            assert_eq!(format.check(file.as_bytes()), Ok(()), "{file}");
        }
    }

    #[test]
    fn deep_nesting_overflows_no_stack() {
        assert!(Format::Json.check("[".repeat(1 << 20).as_bytes()).is_err());
        assert!(Format::Yaml.check("[".repeat(1 << 20).as_bytes()).is_err());
        assert!(Format::Toml.check(format!("a = {}", "[".repeat(100_000)).as_bytes()).is_err());
    }
}
