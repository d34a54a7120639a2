//! Reads and writes a [`Bundle`]'s file a document at a time, so that memory need not hold them all.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Bundle, ConfigFile, Kind, Packed, Switch, format, yaml};
use crate::{DocumentName, Problem};

/// One document of a file.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Entry {
    /// A switch.
    Switch(Switch),
    /// A rule.
    Rule(Packed),
    /// A config.
    Config(ConfigFile),
    /// A plan.
    Plan(Packed),
}

impl Bundle {
    /// What reading a file takes beside the file and its names: its longest document, and its anchors.
    pub const READING_BYTES: usize = 32 << 20;

    /// Gives each document of a YAML or JSON file to `visit`, in the file's order. An empty file, such as a failed
    /// export leaves, is refused.
    pub fn read_each(
        file: &[u8],
        mut visit: impl FnMut(DocumentName, Entry) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let (since_entry, mut refusal) = (Cell::new(0), None);
        let mut visit = |name, entry| {
            since_entry.set(0);
            visit(name, entry).map_err(|problem| refusal = Some(problem))
        };
        let read = format::text(file).and_then(|text| yaml::parse_long(text, &since_entry, Sections(&mut visit)));
        match (refusal, read) {
            (Some(problem), _) => Err(problem),
            (None, read) => read.map_err(|reason| Problem::invalid("file", reason)),
        }
    }

    /// Some `entries` of one `kind`, as [`Self::to_yaml`] has them. The first of their kind come with its heading.
    pub fn yaml_of(kind: Kind, entries: BTreeMap<DocumentName, Entry>, are_first: bool) -> String {
        if entries.is_empty() && (kind == Kind::Plan || !are_first) {
            return String::new();
        }
        let mut text = yaml::write(&BTreeMap::from([(kind.plural(), entries)]));
        if !are_first {
            text.drain(..kind.plural().len() + ":\n".len());
        }
        text
    }
}

type Visit<'a> = &'a mut dyn FnMut(DocumentName, Entry) -> Result<(), ()>;

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Heading {
    Switches,
    Rules,
    Configs,
    Plans,
}

/// The whole file.
struct Sections<'a>(Visit<'a>);

/// What is under one heading.
struct Section<'a>(Heading, Visit<'a>);

impl<'de> DeserializeSeed<'de> for Sections<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Sections<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("switches, rules, configs and plans")
    }

    fn visit_none<E: Error>(self) -> Result<(), E> {
        Err(E::custom(yaml::EMPTY))
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut sections: A) -> Result<(), A::Error> {
        while let Some(heading) = sections.next_key()? {
            sections.next_value_seed(Section(heading, self.0))?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Section<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Section<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("documents by name")
    }

    /// A heading whose entries are all commented out holds null.
    fn visit_none<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self(heading, visit) = self;
        while let Some(name) = entries.next_key()? {
            let entry = match heading {
                Heading::Switches => Entry::Switch(entries.next_value()?),
                Heading::Rules => Entry::Rule(entries.next_value()?),
                Heading::Configs => Entry::Config(entries.next_value()?),
                Heading::Plans => Entry::Plan(entries.next_value()?),
            };
            visit(name, entry).map_err(|()| Error::custom("it was refused"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_written_a_document_at_a_time_is_the_same_file() {
        let texts = ["", "a\n\n\n", " b\n", "c: [\n...\n---\n", "\u{1}", "d\r\n", &"long ".repeat(100)];
        let configs = texts.iter().zip(0..).map(|(text, n)| (format!("c{n}"), serde_json::json!({"text": text})));
        let file = serde_json::json!({
            "switches": {"a": {"degraded": true}, "x".repeat(255): {"degraded": false, "owner": "me\n"}},
            "configs": serde_json::Map::from_iter(configs),
        });
        let whole = Bundle::from_yaml(file.to_string().as_bytes()).unwrap().to_yaml();
        let (mut pieces, mut last) = (String::new(), None);
        let write = |name, entry| {
            let kind = if let Entry::Switch(_) = entry { Kind::Switch } else { Kind::Config };
            let is_first = last.replace(kind) != Some(kind);
            pieces += &Bundle::yaml_of(Kind::Rule, BTreeMap::new(), is_first && kind == Kind::Config);
            pieces += &Bundle::yaml_of(kind, [(name, entry)].into(), is_first);
            Ok(())
        };
        Bundle::read_each(whole.as_bytes(), write).unwrap();
        assert_eq!(pieces + &Bundle::yaml_of(Kind::Plan, BTreeMap::new(), true), whole);
    }

    #[test]
    fn a_value_without_end_is_refused_before_it_is_held_whole() {
        let file = format!("configs:\n  a:\n    text: \"{}", "x".repeat(9 << 20));
        let refusal = Bundle::from_yaml(file.as_bytes()).unwrap_err();
        assert!(refusal.detail.contains("at most 8 MiB"), "{refusal}");
    }
}
