//! What commands print. Unlike `println!`, these report a closed pipe rather than panic.

use std::fmt::Display;
use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use comfy_table::{Table, presets};
use serde_json::Value;

/// The fields of replies that hold a time. Going by a value's looks would also change names that look like one.
const TIMES: [&str; 8] = ["created", "expires", "last_date", "reserved_until", "since", "started", "taken", "time"];

pub(crate) fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = stdout().lock();
    Ok(out.write_all(bytes).and_then(|()| out.flush())?)
}

pub(crate) fn line(text: impl Display) -> Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

/// One JSON value on one line.
pub(crate) fn json(value: &impl serde::Serialize) -> Result<()> {
    line(serde_json::to_string(value)?)
}

/// Users' text with its control characters spelt out, so that it cannot steer the terminal.
pub(crate) fn plain(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

/// A JSON value as a table cell shows it.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A time of a reply, to the second.
pub(crate) fn moment(time: &Value) -> String {
    let parsed = time.as_str().and_then(|text| text.parse::<DateTime<Utc>>().ok());
    parsed.map_or_else(|| cell(time), |time| time.to_rfc3339_opts(SecondsFormat::Secs, true))
}

/// One field of a reply's `item`, as a table cell shows it.
pub(crate) fn field(item: &Value, name: &str) -> String {
    if TIMES.contains(&name) { moment(&item[name]) } else { cell(&item[name]) }
}

/// A duration as the server reads it.
pub(crate) fn spelt(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.map(|text| plain(&text))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// The `items` of a REST reply, as [`rows`].
pub(crate) fn items<const N: usize>(reply: &Value, fields: [&str; N]) -> Result<()> {
    rows(reply["items"].as_array().into_iter().flatten(), fields)
}

/// `items` as a table, with a column for each of `fields`.
pub(crate) fn rows<'a, const N: usize>(items: impl IntoIterator<Item = &'a Value>, fields: [&str; N]) -> Result<()> {
    let header = fields.map(|field| field.replace('_', " ").to_uppercase());
    let rows = items.into_iter().map(|item| fields.map(|name| field(item, name)));
    table(header.each_ref().map(String::as_str), rows)
}
