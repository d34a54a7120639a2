//! Tells a file's format, which nothing in it names, from the fields that its rules use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use super::entry::{Entry, fold};
use crate::sentinel::Format;

/// Written by the dashboard or by older versions, and read by no rule.
const BOOKKEEPING: [&str; 8] =
    ["id", "app", "ip", "port", "gmtcreate", "gmtmodified", "passcount", "rtslowrequestamount"];

static FIELDS: LazyLock<BTreeMap<Format, BTreeSet<String>>> =
    LazyLock::new(|| Format::ALL.map(|format| (format, format.fields().map(fold).collect())).into());

impl Entry {
    /// The fields that Sentinel would pass over, such as misspelt ones.
    pub fn strays(&self, format: Format) -> impl Iterator<Item = &str> {
        let stray = move |(folded, _): &(&str, _)| !FIELDS[&format].contains(*folded) && !BOOKKEEPING.contains(folded);
        self.names().filter(stray).map(|(_, written)| written)
    }
}

pub fn format_of(file: &str, entries: &[Entry]) -> Result<Format, String> {
    let mut used: BTreeMap<&str, &str> = entries.iter().flat_map(Entry::names).collect();
    if used.contains_key("apiname") {
        return Err("defines a gateway's API groups, which are not rules: leave this file out".into());
    }
    used.retain(|field, _| FIELDS.values().any(|fields| fields.contains(*field)));
    if used.is_empty() {
        return Err("holds no Sentinel rules: none of its fields is one of theirs".into());
    }
    let foreign = |format: &Format| -> Vec<&str> {
        used.iter().filter(|(field, _)| !FIELDS[format].contains(**field)).map(|(_, written)| *written).collect()
    };
    let named = named_by(file);
    let likeliest_first = || named.iter().copied().chain(Format::ALL);
    let closest = likeliest_first().min_by_key(|format| foreign(format).len()).expect("there are formats");
    let strays = foreign(&closest);
    if strays.is_empty() {
        return Ok(closest);
    }
    // Rules are often copied from a file of another kind, and keep some of its fields.
    let closest_named = named.iter().copied().min_by_key(|format| foreign(format).len());
    closest_named.filter(|format| 2 * foreign(format).len() < used.len()).ok_or_else(|| {
        format!(
            "cannot tell what kind of rules it holds: {closest} comes closest, but has no `{}`. \
             Keep each kind in a file of its own, or name this one's with --format",
            strays.join("`, `")
        )
    })
}

/// The formats that a file's name speaks of. "flow" comes last, since `param-flow` and `gw-flow` hold it too.
fn named_by(file: &str) -> Vec<Format> {
    use Format::*;
    const WORDS: [(&str, &[Format]); 10] = [
        ("authority", &[JavaAuthority]),
        ("degrade", &[JavaDegrade, GoBreaker]),
        ("breaker", &[JavaDegrade, GoBreaker]),
        ("param", &[JavaParamFlow, GoHotspot]),
        ("hotspot", &[JavaParamFlow, GoHotspot]),
        ("gatewayflow", &[JavaGateway]),
        ("gwflow", &[JavaGateway]),
        ("isolation", &[GoIsolation]),
        ("system", &[JavaSystem, GoSystem]),
        ("flow", &[JavaFlow, GoFlow]),
    ];
    let name = fold(&Path::new(file).file_name().unwrap_or_default().to_string_lossy());
    WORDS.into_iter().filter(|(word, _)| name.contains(word)).flat_map(|(_, formats)| formats).copied().collect()
}
