//! How an ID's bits are shared out: from the top, time, tag, machine, sequence.
//!
//! The sequence comes last, so that `id % n` is even whatever the tags and machines are.

use std::fmt;
use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use chrono::{DateTime, Utc};
use floodwall_model::{Problem, ProblemKind};
use serde::{Deserialize, Serialize};

use crate::time::{Millis, date, date_text, millis};

/// From 1900 to the end of 9999, the last year that RFC 3339 can write.
const DATES: RangeInclusive<Millis> = -2_208_988_800_000..=253_402_300_799_999;
/// The sign bit stays clear.
const MOST_BITS: u32 = 63;

/// A layout's settings, before they are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "store", derive(utoipa::ToSchema), schema(as = IdLayout))]
pub struct Shape {
    /// The time that tick 0 stands for.
    pub epoch: DateTime<Utc>,
    /// The unit of time, from 1 ms to 1 s.
    #[serde(with = "floodwall_model::duration")]
    #[cfg_attr(feature = "store", schema(value_type = String))]
    pub tick: Duration,
    /// Bits that count ticks.
    pub time_bits: u32,
    /// Bits for a number that the caller gives.
    pub tag_bits: u32,
    /// Bits that tell issuers apart.
    pub machine_bits: u32,
    /// Bits that count within a tick.
    pub sequence_bits: u32,
    /// Every ID is above this.
    #[serde(with = "as_text")]
    #[cfg_attr(feature = "store", schema(value_type = String))]
    pub floor: i64,
}

/// A [`Shape`] that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Shape")]
pub struct Layout(Shape);

/// What an ID holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "store", derive(utoipa::ToSchema), schema(as = DecodedId))]
pub struct Decoded {
    /// The start of its tick.
    pub time: DateTime<Utc>,
    /// The caller's number, if the layout has room for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<u32>,
    /// The issuer's machine ID.
    pub machine: u32,
    /// Its place within the tick.
    pub sequence: u32,
}

/// A caller's number, checked against a layout and moved to its place there. The default is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tag(pub(crate) u64);

impl TryFrom<Shape> for Layout {
    type Error = Problem;

    fn try_from(shape: Shape) -> Result<Self, Problem> {
        for (field, bits, allowed) in [
            ("time_bits", shape.time_bits, 20..=48),
            ("tag_bits", shape.tag_bits, 0..=24),
            ("machine_bits", shape.machine_bits, 1..=16),
            ("sequence_bits", shape.sequence_bits, 1..=24),
        ] {
            if !allowed.contains(&bits) {
                let reason = format!("is {bits}, and must be from {} to {}", allowed.start(), allowed.end());
                return Err(Problem::invalid(field, reason));
            }
        }
        let layout = Self(shape);
        layout.fits(MOST_BITS)?;
        if !(1..=1000).contains(&shape.tick.as_millis()) || !shape.tick.subsec_nanos().is_multiple_of(1_000_000) {
            return Err(Problem::invalid("tick", "must be whole milliseconds, from 1ms to 1s"));
        }
        if !DATES.contains(&shape.epoch.timestamp_millis()) || date(shape.epoch.timestamp_millis()) != shape.epoch {
            return Err(Problem::invalid("epoch", "must be a whole millisecond, in 1900 or later"));
        }
        if shape.floor < 0 || layout.tick_of(shape.floor) >= layout.last_tick() {
            let reason =
                format!("must be from 0 to below {}, where this layout ends", layout.first_id(layout.last_tick()));
            return Err(Problem::invalid("floor", reason));
        }
        Ok(layout)
    }
}

impl Deref for Layout {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.0
    }
}

impl Layout {
    pub(crate) fn fits(&self, most_bits: u32) -> Result<(), Problem> {
        let bits = self.time_bits + self.time_shift();
        if bits > most_bits {
            let reason = format!("time, tag, machine and sequence take {bits} bits, and may take {most_bits}");
            return Err(Problem::invalid("time_bits", reason));
        }
        Ok(())
    }

    /// The last time that an ID can hold.
    pub fn last_date(&self) -> DateTime<Utc> {
        date(self.start_of(self.last_tick()))
    }

    /// The most IDs a second that one issuer can keep up.
    pub fn peak_rate(&self) -> u64 {
        (1000 << self.sequence_bits) / millis(self.tick).cast_unsigned()
    }

    /// How many machine IDs there are.
    pub fn machines(&self) -> u32 {
        1 << self.machine_bits
    }

    /// Checks that `number` fits the tag bits.
    pub fn tag(&self, number: u32) -> Result<Tag, Problem> {
        if number >> self.tag_bits != 0 {
            let reason = format!("{number} does not fit the generator's {} tag bits", self.tag_bits);
            return Err(Problem::invalid("tag", reason));
        }
        Ok(Tag(u64::from(number) << (self.machine_bits + self.sequence_bits)))
    }

    /// Takes an ID apart.
    pub fn decode(&self, id: i64) -> Result<Decoded, Problem> {
        if id < 0 || self.tick_of(id) > self.last_tick() {
            return Err(Problem::invalid("id", format!("{id} does not fit this generator's layout")));
        }
        let field = |shift: u32, bits: u32| (id >> shift) as u32 & ((1 << bits) - 1);
        Ok(Decoded {
            time: date(self.start_of(self.tick_of(id))),
            tag: (self.tag_bits > 0).then(|| field(self.machine_bits + self.sequence_bits, self.tag_bits)),
            machine: field(self.sequence_bits, self.machine_bits),
            sequence: field(0, self.sequence_bits),
        })
    }

    /// The first and last possible ID of the ticks from `from` to `to`, both included.
    pub fn range(&self, from: DateTime<Utc>, to: DateTime<Utc>) -> Result<RangeInclusive<i64>, Problem> {
        if to < from {
            return Err(Problem::invalid("to", "is before `from`"));
        }
        if to < self.epoch {
            let epoch = date_text(self.start_of(0));
            return Err(Problem::invalid("to", format!("is before the generator's epoch, {epoch}")));
        }
        let (first, last) = (self.tick_at(from.timestamp_millis()), self.tick_at(to.timestamp_millis()));
        if first > self.last_tick() {
            return Err(Problem::invalid("from", self.ended()));
        }
        Ok(self.first_id(first)..=self.first_id(last.min(self.last_tick())) | ((1 << self.time_shift()) - 1))
    }

    pub(crate) fn ended(&self) -> Problem {
        let last = date_text(self.start_of(self.last_tick()));
        Problem::new(ProblemKind::Conflict, format!("the generator's time bits last only until {last}"))
    }

    /// The tick that `time` lies in. Any time before the epoch gives 0, which is never issued.
    pub(crate) fn tick_at(&self, time: Millis) -> u64 {
        (time.saturating_sub(self.epoch.timestamp_millis()).max(0) / millis(self.tick)).cast_unsigned()
    }

    pub(crate) fn start_of(&self, tick: u64) -> Millis {
        self.epoch.timestamp_millis() + tick.cast_signed() * millis(self.tick)
    }

    pub(crate) fn last_tick(&self) -> u64 {
        self.tick_at(*DATES.end()).min((1 << self.time_bits) - 1)
    }

    /// The time in the floor. Only later ticks are issued.
    pub(crate) fn floor_time(&self) -> Millis {
        self.start_of(self.tick_of(self.floor))
    }

    pub(crate) fn time_shift(&self) -> u32 {
        self.tag_bits + self.machine_bits + self.sequence_bits
    }

    fn tick_of(&self, id: i64) -> u64 {
        id.cast_unsigned() >> self.time_shift()
    }

    fn first_id(&self, tick: u64) -> i64 {
        (tick << self.time_shift()).cast_signed()
    }
}

/// In the form that [`crate::LayoutSpec`] reads.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shape { time_bits, tag_bits, machine_bits, sequence_bits, floor, tick, .. } = self.0;
        write!(
            f,
            "epoch={},tick={},time_bits={time_bits},tag_bits={tag_bits},machine_bits={machine_bits},\
             sequence_bits={sequence_bits},floor={floor}",
            date_text(self.start_of(0)),
            humantime::format_duration(tick),
        )
    }
}

/// For `#[serde(with)]`: an ID as a string, since JavaScript rounds 64-bit numbers.
pub mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    /// Writes the digits.
    pub fn serialize<S: Serializer>(id: &i64, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(id)
    }

    /// Reads the digits.
    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
        let text = String::deserialize(input)?;
        text.parse().map_err(|_| Error::custom(format!("{text:?} is not a whole number from 0 to {}", i64::MAX)))
    }
}
