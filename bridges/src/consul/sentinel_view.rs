//! A namespace's rules in Sentinel's formats, as read-only keys for its Consul data source.

use std::sync::Arc;

use bytes::Bytes;
use floodwall_model::{Problem, Revision};
use floodwall_switches::{Derived, Documents, Kind, Version};
use serde_json::json;

use super::call::Call;
use super::kv::Entry;
use crate::sentinel::{Dialect, export};

const ROOT: &str = "floodwall/sentinel";
const GO: &str = "floodwall/sentinel/go/";
const JAVA: &str = "floodwall/sentinel/java/";

/// Whether `key` belongs to the view. A listing from further up leaves it out, so that an export can be imported.
pub(super) fn holds(key: &str) -> bool {
    key.strip_prefix(ROOT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Keys in order, with their values.
type Folder = Vec<(String, Bytes)>;

/// Each dialect's folder, converted when it is first read after a change to the rules.
pub(super) struct SentinelView([(&'static str, Derived<Folder>); 2]);

impl SentinelView {
    pub(super) fn new() -> Self {
        Self([
            (GO, Derived::new(Kind::Rule, |rules| convert(Dialect::Go, GO, rules))),
            (JAVA, Derived::new(Kind::Rule, |rules| convert(Dialect::Java, JAVA, rules))),
        ])
    }

    /// The keys that start with `prefix`, in order.
    pub(super) fn entries(
        &self,
        documents: &Documents,
        call: &Call,
        prefix: &str,
    ) -> Result<(Revision, Vec<Entry>), Problem> {
        let (mut index, mut entries) = (None, Vec::new());
        for (_, folder) in self.0.iter().filter(|(path, _)| prefix.starts_with(path) || path.starts_with(prefix)) {
            let (revision, keys) = folder.get(documents, &call.caller, &call.namespace)?;
            // The older of two: it makes a client ask again, while the newer would hide a change.
            index.get_or_insert(revision);
            let revision = revision.max(Revision(1));
            let wanted = keys.iter().filter(|(key, _)| key.starts_with(prefix)).cloned();
            entries.extend(wanted.map(|(key, value)| Entry { key, value, revision }));
        }
        Ok((index.unwrap_or_else(|| documents.rules_revision(&call.namespace)), entries))
    }
}

fn convert(dialect: Dialect, path: &str, versions: &[Arc<Version>]) -> Folder {
    let export = export(dialect, versions.iter().filter_map(|live| Some((live.name.as_str(), &**live.rule()?))));
    let documents = export.documents.into_iter().map(|(format, rules)| (format!("{ROOT}/{format}"), rules.into()));
    let remarks = [(format!("{path}left-out"), json!(export.left_out)), (format!("{path}notes"), json!(export.notes))];
    let mut folder: Folder = documents.chain(remarks).map(|(key, value)| (key, value.to_string().into())).collect();
    folder.sort();
    folder
}
