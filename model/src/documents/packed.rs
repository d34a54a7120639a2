//! A rule or plan of a file, kept as JSON text. As a tree of values, it could take a hundred times the file's size.

use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::MAX_BODY_BYTES;

/// Any JSON value. Reading one stops as soon as it is larger than a document may be.
#[derive(Clone, Debug)]
pub struct Packed(Vec<u8>);

impl Packed {
    /// The value.
    pub fn unpack(&self) -> Value {
        serde_json::from_slice(&self.0).expect("it was written as JSON, and no format that we read nests deeper")
    }

    /// The value as JSON text.
    pub fn into_json(self) -> Vec<u8> {
        self.0
    }
}

impl From<Value> for Packed {
    fn from(value: Value) -> Self {
        Self(value.to_string().into())
    }
}

/// Whatever the order of their fields.
impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        self.unpack() == other.unpack()
    }
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.unpack().serialize(output)
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut json = Vec::new();
        Appender(&mut json).deserialize(input)?;
        Ok(Self(json))
    }
}

/// Appends one value.
struct Appender<'a>(&'a mut Vec<u8>);

impl Appender<'_> {
    fn scalar<E: Error>(self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(self.0, &value).map_err(E::custom)
    }

    /// Ends a list or an object, in place of the comma after its last member.
    fn close(self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for Appender<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(Appender(self.0))?;
        if self.0.len() > MAX_BODY_BYTES {
            return Err(Error::custom(format!("a document may take at most {MAX_BODY_BYTES} bytes")));
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Appender<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_none<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while items.next_element_seed(Appender(self.0))?.is_some() {
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.0.push(b'{');
        while let Some(name) = fields.next_key::<String>()? {
            Appender(self.0).scalar::<A::Error>(name)?;
            self.0.push(b':');
            fields.next_value_seed(Appender(self.0))?;
            self.0.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::documents::Format;

    #[test]
    fn it_holds_what_a_tree_of_values_would() {
        let file = b"{z: [], 7: {}, a: [1, -2, 0.5, .nan, ~, true, 'b,', {c: \"\\n\"}]}";
        assert_eq!(Format::Yaml.parse::<Packed>(file).unwrap().unpack(), Format::Yaml.parse::<Value>(file).unwrap());
    }
}
