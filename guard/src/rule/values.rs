//! The numbers, durations and names in rules, and their ranges.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fields::ensure;
use super::{InvalidRule, MAX_NAME_BYTES};

pub(super) const MILLISECOND: Duration = Duration::from_millis(1);
pub(super) const HOUR: Duration = Duration::from_hours(1);
pub(super) const DAY: Duration = Duration::from_hours(24);
const MAX_NAMES: usize = 10_000;

/// A number that prints without a fraction when it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Amount(pub f64);

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let whole = self.0 as u64;
        if whole as f64 == self.0 { output.serialize_u64(whole) } else { output.serialize_f64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let number = serde_json::Number::deserialize(input)?;
        number.as_f64().map(Self).ok_or_else(|| Error::custom("is too large"))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A duration such as `500ms` or `10s`, which prints as it was spelled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, as = RuleDuration))]
pub struct Span(Spelled);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Spelled {
    text: Box<str>,
    length: Duration,
}

impl Span {
    /// How long it is.
    pub fn get(&self) -> Duration {
        self.0.length
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&self.0.text)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Text;

        impl Visitor<'_> for Text {
            type Value = Span;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a duration with its unit, such as \"500ms\" or \"10s\"")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Span, E> {
                // To humantime "1M" is a month, which nobody who typed it for a minute would notice.
                if text.contains('M') {
                    return Err(E::custom(format!("{text:?} is ambiguous: write \"m\" for minutes, or \"30d\"")));
                }
                let length = floodwall_model::duration::parse(text)
                    .map_err(|_| E::invalid_value(Unexpected::Str(text), &self))?;
                Ok(Span(Spelled { text: text.into(), length }))
            }
        }

        input.deserialize_str(Text)
    }
}

pub(super) fn span_or(span: &Option<Span>, default: Duration) -> Duration {
    span.as_ref().map_or(default, Span::get)
}

pub(super) fn amount_or(amount: Option<Amount>, default: f64) -> f64 {
    amount.map_or(default, |amount| amount.0)
}

pub(super) fn check_span(field: &str, span: Option<&Span>, range: RangeInclusive<Duration>) -> Result<(), InvalidRule> {
    let Some(Span(span)) = span else { return Ok(()) };
    let [least, most] = [range.start(), range.end()].map(|end| words(*end));
    ensure(range.contains(&span.length), field, format_args!("must be from {least} to {most}, not {}", span.text))
}

pub(super) fn check_amount(field: &str, amount: Option<Amount>, range: RangeInclusive<f64>) -> Result<(), InvalidRule> {
    let Some(Amount(amount)) = amount else { return Ok(()) };
    let (least, most) = (range.start(), range.end());
    ensure(range.contains(&amount), field, format_args!("must be from {least} to {most}, not {amount}"))
}

pub(super) fn check_count(field: &str, count: Option<Amount>, range: RangeInclusive<f64>) -> Result<(), InvalidRule> {
    check_amount(field, count, range)?;
    let count = amount_or(count, 0.0);
    ensure(count.fract() == 0.0, field, format_args!("must be a whole number, not {count}"))
}

pub(super) fn check_ratio(field: &str, ratio: Option<Amount>) -> Result<(), InvalidRule> {
    let ratio = amount_or(ratio, 1.0);
    ensure(ratio > 0.0 && ratio <= 1.0, field, format_args!("must be above 0 and at most 1 (0.5 is 50%), not {ratio}"))
}

pub(super) fn check_names<'a>(field: &str, names: impl IntoIterator<Item = &'a String>) -> Result<(), InvalidRule> {
    for (index, name) in names.into_iter().enumerate() {
        ensure(index < MAX_NAMES, field, format_args!("may hold at most {MAX_NAMES} names"))?;
        let bytes = name.len();
        ensure(
            (1..=MAX_NAME_BYTES).contains(&bytes),
            field,
            format_args!("a name takes 1 to {MAX_NAME_BYTES} bytes, not {bytes}"),
        )?;
        let visible = name.trim() == name && !name.contains(|c: char| c.is_control() || c == '\u{feff}');
        ensure(visible, field, format_args!("{name:?} must have no control characters, and no space at either end"))?;
    }
    Ok(())
}

/// A duration for a person to read. Long ones are in days, since humantime's months are 30.44 of them.
pub(super) fn words(duration: Duration) -> String {
    match duration.as_secs() / DAY.as_secs() {
        days @ 2.. if duration == DAY * days as u32 => format!("{days} days"),
        _ => humantime::format_duration(duration).to_string(),
    }
}
