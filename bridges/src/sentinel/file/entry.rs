//! One object of a rule file, read as loosely as Sentinel's Java parser reads it.
//!
//! Letter case, `_` and `-` in a field's name do not matter, a number may stand in quotes, and a null is no value.

use std::collections::BTreeMap;

use serde_json::Value;

/// A field that cannot be read, and why.
#[derive(Debug)]
pub struct BadField(pub String);

#[derive(Debug, Default)]
pub struct Entry {
    /// By folded name: the name as written, and the value.
    fields: BTreeMap<String, (String, Value)>,
}

/// What all spellings of a field's name have in common.
pub fn fold(field: &str) -> String {
    field.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase()).collect()
}

impl Entry {
    /// A rule, or a dashboard entity with the rule nested in it.
    pub fn of_rule(json: Value) -> Result<Self, BadField> {
        let mut entry = Self::of(json)?;
        if let Some(nested) = entry.object("rule")? {
            entry.fields.remove("rule");
            entry.fields.extend(nested.fields);
        }
        Ok(entry)
    }

    fn of(json: Value) -> Result<Self, BadField> {
        let Value::Object(object) = json else { return Err(BadField("must be a JSON object".into())) };
        let mut fields = BTreeMap::new();
        for (name, value) in object.into_iter().filter(|(_, value)| !value.is_null()) {
            if let Some((other, _)) = fields.insert(fold(&name), (name.clone(), value)) {
                return Err(BadField(format!("`{other}` and `{name}` are the same field: keep one")));
            }
        }
        Ok(Self { fields })
    }

    /// Each field's folded and written name.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|(folded, (written, _))| (folded.as_str(), written.as_str()))
    }

    /// Text that is not blank.
    pub fn name(&self, field: &str) -> Result<Option<String>, BadField> {
        Ok(self.text(field)?.filter(|text| !text.trim().is_empty()))
    }

    pub fn text(&self, field: &str) -> Result<Option<String>, BadField> {
        self.read(field, "text", scalar)
    }

    pub fn number(&self, field: &str) -> Result<Option<f64>, BadField> {
        self.parse(field, "a number", finite)
    }

    pub fn integer(&self, field: &str) -> Result<Option<i64>, BadField> {
        self.parse(field, "a whole number", |text| Some(finite(text).filter(|number| number.fract() == 0.0)? as i64))
    }

    /// A number that is not negative.
    pub fn amount(&self, field: &str) -> Result<Option<f64>, BadField> {
        self.parse(field, "a number, 0 or more", |text| finite(text).filter(|number| *number >= 0.0))
    }

    /// A whole number that is `least` or more, as `default` must be if the field is absent.
    pub fn at_least(&self, least: u64, field: &str, default: u64) -> Result<u64, BadField> {
        match self.integer(field)? {
            Some(number) if number < least as i64 => {
                Err(BadField(format!("`{field}` must be {least} or more, not {number}")))
            }
            None if default < least => Err(BadField(format!("`{field}` is missing"))),
            number => Ok(number.map_or(default, |number| number as u64)),
        }
    }

    /// One of the numbered choices from 0 to `last`.
    pub fn choice(&self, field: &str, last: u64, default: u64) -> Result<u64, BadField> {
        match self.at_least(0, field, default)? {
            choice if choice > last => Err(BadField(format!("`{field}` must be at most {last}, not {choice}"))),
            choice => Ok(choice),
        }
    }

    pub fn flag(&self, field: &str) -> Result<Option<bool>, BadField> {
        self.parse(field, "true or false", |text| match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn object(&self, field: &str) -> Result<Option<Self>, BadField> {
        self.read(field, "an object", |value| Self::of(value.clone()).ok())
    }

    pub fn list(&self, field: &str) -> Result<Vec<Self>, BadField> {
        let objects = |value: &Value| value.as_array()?.iter().map(|item| Self::of(item.clone()).ok()).collect();
        Ok(self.read(field, "a list of objects", objects)?.unwrap_or_default())
    }

    /// A value that may stand in quotes. The dashboard sends a box that was left empty as "".
    fn parse<T>(&self, field: &str, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, BadField> {
        let read = |value: &Value| match scalar(value)?.trim() {
            "" => Some(None),
            text => parse(text).map(Some),
        };
        Ok(self.read(field, wanted, read)?.flatten())
    }

    fn read<T>(&self, field: &str, wanted: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Option<T>, BadField> {
        let Some((name, value)) = self.fields.get(&fold(field)) else { return Ok(None) };
        read(value)
            .map(Some)
            .ok_or_else(|| BadField(format!("`{name}` must be {wanted}, not {:.60}", value.to_string())))
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}
