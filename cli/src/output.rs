//! What commands print. Unlike `println!`, these report a closed pipe rather than panic.

use std::fmt::Display;
use std::io::{Write, stdout};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde_json::Value;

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

/// The `items` of a REST reply as a table, with a column for each of `fields`.
pub(crate) fn items<const N: usize>(reply: &Value, fields: [&str; N]) -> Result<()> {
    let header = fields.map(|field| field.replace('_', " ").to_uppercase());
    let rows = reply["items"].as_array().into_iter().flatten().map(|item| fields.map(|field| cell(&item[field])));
    table(header.each_ref().map(String::as_str), rows)
}
