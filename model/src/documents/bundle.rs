//! The one file format of exports, SDK snapshots and local overrides.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Entry, Format, Packed, Switch, yaml};
use crate::{DocumentName, Problem};

/// Documents by kind and name, without their revisions. Rules and plans are checked by whoever uses them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bundle {
    /// The switches.
    #[serde(deserialize_with = "section")]
    pub switches: BTreeMap<DocumentName, Switch>,
    /// The rules.
    #[serde(deserialize_with = "section")]
    pub rules: BTreeMap<DocumentName, Packed>,
    /// The config files.
    #[serde(deserialize_with = "section")]
    pub configs: BTreeMap<DocumentName, ConfigFile>,
    /// The plans.
    #[serde(deserialize_with = "section", skip_serializing_if = "BTreeMap::is_empty")]
    pub plans: BTreeMap<DocumentName, Packed>,
}

/// A heading whose entries are all commented out holds null.
fn section<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl Bundle {
    /// The largest file, in bytes.
    pub const MAX_BYTES: usize = 256 << 20;

    /// Reads YAML, and so JSON too.
    pub fn from_yaml(bytes: &[u8]) -> Result<Self, Problem> {
        let mut bundle = Self::default();
        Self::read_each(bytes, |name, entry| {
            match entry {
                Entry::Switch(switch) => _ = bundle.switches.insert(name, switch),
                Entry::Rule(rule) => _ = bundle.rules.insert(name, rule),
                Entry::Config(config) => _ = bundle.configs.insert(name, config),
                Entry::Plan(plan) => _ = bundle.plans.insert(name, plan),
            }
            Ok(())
        })?;
        Ok(bundle)
    }

    /// Writes YAML. The same documents always give the same text.
    pub fn to_yaml(&self) -> String {
        yaml::write(self)
    }
}

/// A config's bytes and setting. In a file the bytes are `text`, or `base64` if they are not text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct ConfigFile {
    /// The format that was set, if one was.
    pub format: Option<Format>,
    /// The file.
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    format: Option<Format>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

impl From<ConfigFile> for Written {
    fn from(ConfigFile { format, bytes }: ConfigFile) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) => Self { format, text: Some(text), base64: None },
            Err(binary) => Self { format, text: None, base64: Some(STANDARD.encode(binary.as_bytes())) },
        }
    }
}

impl TryFrom<Written> for ConfigFile {
    type Error = String;

    fn try_from(Written { format, text, base64 }: Written) -> Result<Self, String> {
        let bytes = match (text, base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(encoded)) => STANDARD.decode(encoded.trim()).map_err(|cause| format!("base64: {cause}"))?,
            _ => return Err("a config needs either `text` or `base64`".into()),
        };
        Ok(Self { format, bytes })
    }
}
