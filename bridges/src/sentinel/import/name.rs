//! The names of imported rules, such as `sentinel.rate.checkout.5f3a9c1e`.
//!
//! Sentinel's rules have no names, and several may guard one resource. So a name follows from the rule
//! alone: the same rule always gets the same one, and another rule gets another. Names are stored,
//! so a change to how they are made would duplicate every rule at the next import.

use floodwall_guard::Rule;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

const PREFIX: &str = "sentinel.";
const MAX_SLUG_BYTES: usize = 100;
const DIGEST_DIGITS: usize = 8;

pub fn of(rule: &Rule) -> String {
    let parts = [Some(rule.kind().name()), Some(rule.resource()), rule.caller()];
    let slugs: Vec<_> = parts.into_iter().flatten().map(slug).filter(|slug| !slug.is_empty()).collect();
    let mut fields = json!(rule);
    fields.sort_all_objects();
    let digest = xxh3_64(fields.to_string().as_bytes()) as u32;
    format!("{PREFIX}{}.{digest:0DIGEST_DIGITS$x}", slugs.join("."))
}

/// Whether an import made `name`.
pub fn is_imported(name: &str) -> bool {
    let digest = name.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once('.')).map_or("", |(_, digest)| digest);
    digest.len() == DIGEST_DIGITS && digest.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Its words with dashes between them, which need no quoting in a shell.
fn slug(text: &str) -> String {
    let words: Vec<_> =
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let slug = words.join("-");
    slug[..slug.floor_char_boundary(MAX_SLUG_BYTES)].to_owned()
}
