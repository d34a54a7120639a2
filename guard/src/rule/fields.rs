//! Reads a JSON object field by field, since serde's tagged and flattened types forget which field failed.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::InvalidRule;

/// What to do about a field that nobody asked for.
#[derive(PartialEq)]
pub(super) enum Unknown {
    Refuse,
    Ignore,
}

/// Errors wait for [`Fields::finish`], so that a misspelt field is blamed rather than the one it left missing.
pub(super) struct Fields<'a> {
    object: &'a Map<String, Value>,
    known: Vec<&'static str>,
    first_error: Option<InvalidRule>,
}

impl<'a> Fields<'a> {
    pub fn of(json: &'a Value) -> Result<Self, InvalidRule> {
        let object = json.as_object().ok_or_else(|| InvalidRule::new("rule", "must be a JSON object"))?;
        Ok(Self { object, known: Vec::new(), first_error: None })
    }

    pub fn optional<T: DeserializeOwned>(&mut self, field: &'static str) -> Option<T> {
        self.known.push(field);
        Option::<T>::deserialize(self.object.get(field)?).unwrap_or_else(|error| {
            self.first_error.get_or_insert(InvalidRule::new(field, error));
            None
        })
    }

    pub fn required<T: DeserializeOwned + Default>(&mut self, field: &'static str) -> T {
        self.optional(field).unwrap_or_else(|| {
            self.first_error.get_or_insert(InvalidRule::new(field, "is required"));
            T::default()
        })
    }

    pub fn finish(self, kind: &str, unknown: Unknown) -> Result<(), InvalidRule> {
        if unknown == Unknown::Refuse
            && let Some(stray) = self.object.keys().find(|field| !self.known.contains(&field.as_str()))
        {
            let known = self.known.join(", ");
            return Err(InvalidRule::new(stray, format!("unknown field `{stray}`; {kind} rules have {known}")));
        }
        self.first_error.map_or(Ok(()), Err)
    }
}

pub(super) fn ensure(holds: bool, field: &str, otherwise: impl ToString) -> Result<(), InvalidRule> {
    if holds { Ok(()) } else { Err(InvalidRule::new(field, otherwise)) }
}
