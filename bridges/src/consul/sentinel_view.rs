//! A namespace's rules in Sentinel's formats, as read-only keys for its Consul data source.

use floodwall_model::Revision;
use serde_json::json;

use super::Consul;
use super::call::Call;
use super::kv::Entry;
use crate::sentinel::{Dialect, export};

const ROOT: &str = "floodwall/sentinel";

/// Whether `key` belongs to the view. A listing from further up leaves it out, so that an export can be imported.
pub(super) fn holds(key: &str) -> bool {
    key.strip_prefix(ROOT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The keys that start with `prefix`, in order. The caller's permission has been checked.
pub(super) fn entries(consul: &Consul, call: &Call, prefix: &str) -> (Revision, Vec<Entry>) {
    let (revision, rules) = consul.documents.rules(&call.namespace);
    let mut entries = Vec::new();
    for (dialect, name) in [(Dialect::Go, "go"), (Dialect::Java, "java")] {
        let folder = format!("{ROOT}/{name}/");
        if !prefix.starts_with(&folder) && !folder.starts_with(prefix) {
            continue;
        }
        let export = export(dialect, rules.iter().map(|(name, rule)| (name.as_str(), &**rule)));
        let documents = export.documents.into_iter().map(|(format, rules)| (format!("{ROOT}/{format}"), rules.into()));
        let remarks =
            [(format!("{folder}left-out"), json!(export.left_out)), (format!("{folder}notes"), json!(export.notes))];
        entries.extend(documents.chain(remarks).filter(|(key, _)| key.starts_with(prefix)).map(|(key, value)| Entry {
            key,
            value: value.to_string().into(),
            revision: revision.max(Revision(1)),
        }));
    }
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    (revision, entries)
}
