//! Reads YAML at a cost in proportion to its length, which aliases would otherwise multiply.

use std::cell::Cell;
use std::io::{self, Read};

use serde::Serialize;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Options};

use super::Bundle;

const DEEPEST: usize = 64;
/// Room for the export of a full namespace.
const MOST_VALUES: usize = 10_000_000;
/// The parser keeps all that lies under an anchor in memory.
const MOST_ANCHORED: usize = 1_000_000;
/// What aliases may add to a file, however short it is.
const SPARE_VALUES: usize = 100_000;
const SPARE_BYTES: usize = 8 << 20;
/// Of a file of many documents: the text from one to the next, and all that lies under anchors.
const LONGEST_ENTRY: usize = 8 << 20;
const MOST_ANCHORED_IN_A_LONG_FILE: usize = 100_000;

pub(super) const EMPTY: &str = "it is empty";

/// Whether `text` is well formed. It may hold any number of documents.
pub(super) fn check(text: &str) -> Result<(), String> {
    serde_saphyr::from_multiple_with_options::<IgnoredAny>(text, options(text)).map(drop).map_err(explain)
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_saphyr::from_str_with_options(text, options(text)).map_err(explain)
}

/// Reads a file of many documents. `seed` sets `since_entry` to zero after each.
pub(super) fn parse_long(
    text: &str,
    since_entry: &Cell<usize>,
    seed: impl for<'de> DeserializeSeed<'de, Value = ()>,
) -> Result<(), String> {
    let mut options = options(text);
    if let Some(budget) = &mut options.budget {
        budget.max_reader_input_bytes = None;
        (budget.max_anchors, budget.max_recorded_anchor_bytes) = (MOST_ANCHORED_IN_A_LONG_FILE, LONGEST_ENTRY);
        budget.max_recorded_anchor_events = MOST_ANCHORED_IN_A_LONG_FILE;
    }
    let reader = Counted { rest: text.as_bytes(), since_entry };
    let read = serde_saphyr::with_deserializer_from_reader_with_options(reader, options, |all| seed.deserialize(all));
    if since_entry.get() > LONGEST_ENTRY {
        return Err(format!("a document may take at most {} MiB of it, with its comments", LONGEST_ENTRY >> 20));
    }
    read.map_err(|error| if let Error::Eof { .. } = error.original_error() { EMPTY.into() } else { explain(error) })
}

/// Stops the parser within a value that is too long, which it would otherwise copy whole before anyone saw it.
struct Counted<'a> {
    rest: &'a [u8],
    since_entry: &'a Cell<usize>,
}

impl Read for Counted<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.since_entry.get() > LONGEST_ENTRY {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.rest.read(into).inspect(|count| self.since_entry.update(|before| before + count))
    }
}

pub(super) fn write(value: &impl Serialize) -> String {
    serde_saphyr::to_string(value).expect("documents have text keys and serialise without error")
}

fn options(text: &str) -> Options {
    // Without aliases, a byte makes two of the parser's events at most.
    let values = MOST_VALUES.min(SPARE_VALUES + 2 * text.len());
    serde_saphyr::options! {
        // A snippet would carry the file's text, which may be secret, into logs.
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_total_scalar_bytes: Bundle::MAX_BYTES.min(SPARE_BYTES + 2 * text.len()),
            max_events: values,
            max_nodes: values,
            max_recorded_anchor_events: values.min(MOST_ANCHORED),
            max_documents: values,
            max_aliases: values,
            max_anchors: values,
            max_merge_keys: values,
            // It refuses a hundred entries that share one block of defaults.
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// The library words these for a programmer.
fn explain(error: Error) -> String {
    let reason = match error.original_error() {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => format!("it nests more than {DEEPEST} deep"),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            "it holds too much, counting what its aliases repeat".into()
        }
        Error::MultipleDocuments { .. } => "it must be one document, and a second begins".into(),
        _ => return error.to_string(),
    };
    match error.location() {
        Some(at) => format!("{reason} at line {}, column {}", at.line(), at.column()),
        None => reason,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_files_and_shared_defaults_are_accepted() {
        let entries: String = (0..500).map(|n| format!("app{n}: {{<<: *defaults}}\n")).collect();
        assert_eq!(check(&format!("defaults: &defaults {{size: 4}}\n{entries}")), Ok(()));
        assert_eq!(check(&"a: 1\n---\n".repeat(2000)), Ok(()));
    }

    #[test]
    fn aliases_cannot_make_a_short_file_huge() {
        let tenfold: String = (1..6).map(|n| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10))).collect();
        let many_values = format!("- &a0 x\n{tenfold}");
        let much_text = format!("- &a {}\n{}", "x".repeat(200_000), "- *a\n".repeat(90));
        for file in [many_values, much_text] {
            for reason in [check(&file).unwrap_err(), parse::<serde_json::Value>(&file).map(drop).unwrap_err()] {
                assert!(reason.contains("aliases repeat at line"), "{reason}");
            }
        }
    }
}
