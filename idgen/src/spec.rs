//! A layout as a user asks for it: a preset, and what to change in it.

use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_model::{Problem, json};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::time::{Millis, date, date_text, millis};
use crate::{LONGEST_WINDOW, Layout, Shape};

const START_OF_2025: Millis = 1_735_689_600_000;
const TWITTER_EPOCH: Millis = 1_288_834_974_657;
const DAY: Millis = 86_400_000;
/// What a JavaScript number holds exactly.
const JAVASCRIPT_BITS: u32 = 53;

/// A layout to start from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "store", derive(utoipa::ToSchema), schema(as = IdPreset))]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// 41 bits of milliseconds from 2025, 10 of machine, 12 of sequence.
    #[default]
    Default,
    /// 53 bits in all: 31 of seconds from 2025, 7 of machine, 15 of sequence.
    JavaScript,
    /// The default's bits, from Twitter's epoch.
    Twitter,
}

impl Preset {
    /// Its layout.
    pub fn layout(self) -> Layout {
        let (epoch, tick, time_bits, machine_bits, sequence_bits) = match self {
            Self::Default => (START_OF_2025, 1, 41, 10, 12),
            Self::JavaScript => (START_OF_2025, 1000, 31, 7, 15),
            Self::Twitter => (TWITTER_EPOCH, 1, 41, 10, 12),
        };
        let (epoch, tick) = (date(epoch), Duration::from_millis(tick));
        let shape = Shape { epoch, tick, time_bits, tag_bits: 0, machine_bits, sequence_bits, floor: 0 };
        shape.try_into().expect("the presets are valid")
    }
}

/// A layout to make. What is left out comes from the preset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "store", derive(utoipa::ToSchema), schema(as = IdLayoutSpec))]
#[serde(default, deny_unknown_fields)]
pub struct LayoutSpec {
    /// The layout to start from.
    preset: Preset,
    /// The time that tick 0 stands for.
    #[serde(deserialize_with = "json::time")]
    epoch: Option<DateTime<Utc>>,
    /// The unit of time, from 1ms to 1s.
    #[serde(with = "floodwall_model::duration")]
    #[cfg_attr(feature = "store", schema(value_type = Option<String>))]
    tick: Option<Duration>,
    /// Bits that count ticks.
    time_bits: Option<u32>,
    /// Bits for a number that the caller gives.
    tag_bits: Option<u32>,
    /// Bits that tell issuers apart.
    machine_bits: Option<u32>,
    /// Bits that count within a tick.
    sequence_bits: Option<u32>,
    /// Every ID will be above this. Unless the epoch is given, it moves back as far as that takes.
    #[serde(with = "crate::as_text")]
    #[cfg_attr(feature = "store", schema(value_type = String))]
    floor: i64,
}

impl LayoutSpec {
    /// The layout of a generator that is made at `now`.
    pub fn resolve(&self, now: Millis) -> Result<Layout, Problem> {
        let mut layout = self.with_epoch(self.epoch)?;
        if layout.start_of(0) > now {
            return Err(Problem::invalid("epoch", "is in the future"));
        }
        // A spare day keeps issuers with slow clocks above the floor too.
        let epoch_below_floor = (now - (layout.floor_time() - layout.start_of(0))).div_euclid(DAY) * DAY - DAY;
        if self.epoch_may_move() && layout.floor_time() >= now {
            let too_high = |_| Problem::invalid("floor", "is too high for this layout; give it more time bits");
            layout = self.with_epoch(Some(date(epoch_below_floor).min(layout.epoch))).map_err(too_high)?;
        }
        if layout.floor_time() > now + millis(LONGEST_WINDOW) {
            let reached = date_text(layout.floor_time());
            let reason = format!("this layout's IDs pass it only at {reached}; choose an earlier epoch, or none");
            return Err(Problem::invalid("floor", reason));
        }
        if layout.tick_at(now) > layout.last_tick() {
            return Err(Problem::invalid("time_bits", layout.ended()));
        }
        Ok(layout)
    }

    /// Whether `stored` is what this asks for.
    pub fn describes(&self, stored: &Layout) -> Result<bool, Problem> {
        Ok(self.with_epoch(if self.epoch_may_move() { Some(stored.epoch) } else { self.epoch })? == *stored)
    }

    fn epoch_may_move(&self) -> bool {
        self.floor > 0 && self.epoch.is_none() && self.preset != Preset::Twitter
    }

    fn with_epoch(&self, epoch: Option<DateTime<Utc>>) -> Result<Layout, Problem> {
        let preset = self.preset.layout();
        let layout = Layout::try_from(Shape {
            epoch: epoch.unwrap_or(preset.epoch),
            tick: self.tick.unwrap_or(preset.tick),
            time_bits: self.time_bits.unwrap_or(preset.time_bits),
            tag_bits: self.tag_bits.unwrap_or(preset.tag_bits),
            machine_bits: self.machine_bits.unwrap_or(preset.machine_bits),
            sequence_bits: self.sequence_bits.unwrap_or(preset.sequence_bits),
            floor: self.floor,
        })?;
        if self.preset == Preset::JavaScript {
            layout.fits(JAVASCRIPT_BITS)?;
        }
        Ok(layout)
    }
}

/// Reads the form that flags take, such as `twitter,floor=1234` or `tag_bits=4,machine_bits=6`.
impl FromStr for LayoutSpec {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let mut fields = Map::new();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (field, value) = part.split_once('=').unwrap_or(("preset", part));
            let (field, value) = (field.trim().to_lowercase(), value.trim());
            let value = match value.parse::<u32>() {
                Ok(bits) if field.ends_with("_bits") => bits.into(),
                _ if field == "preset" => value.to_lowercase().into(),
                _ => value.into(),
            };
            if fields.insert(field.clone(), value).is_some() {
                return Err(Problem::invalid(field, "is given twice"));
            }
        }
        json::read(Value::Object(fields), "layout")
    }
}
