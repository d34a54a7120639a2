//! A rule file as teams keep it: written by hand, saved from the dashboard, or from its API.

mod detect;
mod entry;

pub(super) use entry::{BadField, Entry};
use floodwall_model::{Problem, ProblemKind};
use jsonc_parser::ParseOptions;
use serde_json::Value;

use super::Format;

/// The largest rule file.
pub const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_RULES: usize = 10_000;

/// One of Sentinel's documents, parsed but not yet judged.
#[derive(Debug)]
pub struct RuleFile {
    pub(super) name: String,
    /// None if it holds no rule to tell by.
    pub(super) format: Option<Format>,
    pub(super) entries: Vec<Entry>,
}

impl RuleFile {
    /// Parses the file called `name`. Without a `format`, its fields tell which it is, and failing those its name.
    pub fn parse(name: &str, bytes: &[u8], format: Option<Format>) -> Result<Self, Problem> {
        if bytes.len() > MAX_FILE_BYTES {
            let detail = format!("{name}: a rule file may take at most {} MiB", MAX_FILE_BYTES >> 20);
            return Err(Problem::new(ProblemKind::TooLarge, detail));
        }
        let invalid = |reason| Problem::invalid(name, reason);
        let entries = json_in(bytes).and_then(entries_in).map_err(invalid)?;
        let format = match format {
            None if !entries.is_empty() => Some(detect::format_of(name, &entries).map_err(invalid)?),
            given => given,
        };
        Ok(Self { name: name.to_owned(), format, entries })
    }

    /// What it was called.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is read as. A file with no rules has no format.
    pub fn format(&self) -> Option<Format> {
        self.format
    }

    /// How many rules it holds.
    pub fn rule_count(&self) -> usize {
        self.entries.len()
    }
}

fn json_in(bytes: &[u8]) -> Result<Value, String> {
    let text = str::from_utf8(bytes).map_err(|error| format!("is not UTF-8 text ({error}): save it as UTF-8"))?;
    // A missing comma could make two values of `1 000`.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &options)
        .map_err(|error| format!("is not JSON: {error}"))
}

fn entries_in(json: Value) -> Result<Vec<Entry>, String> {
    let rules = match json {
        Value::Array(rules) => rules,
        Value::Object(mut object) => match object.remove("data") {
            // The dashboard's API wraps its rules so.
            Some(Value::Array(rules)) => rules,
            _ => vec![object.into()],
        },
        Value::Null => return Err("is empty: a file with no rules holds []".into()),
        _ => return Err("must hold a JSON array of rules".into()),
    };
    if rules.len() > MAX_RULES {
        return Err(format!("holds {} rules, and may hold at most {MAX_RULES}", rules.len()));
    }
    let read = |(index, rule)| Entry::of_rule(rule).map_err(|BadField(reason)| format!("rule {}: {reason}", index + 1));
    rules.into_iter().enumerate().map(read).collect()
}
