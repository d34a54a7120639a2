//! What becomes of the rules that earlier imports made, and this one does not.
//!
//! A rule that was edited in its file has a new name. Its old self must go, or a raised limit would change nothing.

use std::collections::HashSet;

use floodwall_bridges::sentinel::{Import, is_imported};
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct Earlier {
    pub(super) deleted: Vec<String>,
    /// Those that stay in force on a resource of this import.
    pub(super) alongside: Vec<String>,
}

/// In Sentinel, the rules that agree in these come from one file, which replaces them all.
fn place(rule: &Value) -> (&Value, &Value, bool) {
    (&rule["resource"], &rule["kind"], rule["per_key"] == true)
}

impl Earlier {
    /// `stored` holds all the rules of the namespace.
    pub(super) fn sort(stored: &[Value], import: &Import, prune: bool) -> Self {
        let new: Vec<_> = import.rules.values().map(|imported| json!(imported.rule)).collect();
        let places: HashSet<_> = new.iter().map(place).collect();
        let resources: HashSet<_> = new.iter().map(|rule| &rule["resource"]).collect();
        let mut earlier = Self::default();
        for rule in stored {
            let name = rule["name"].as_str().unwrap_or_default();
            if !is_imported(name) || import.rules.contains_key(name) {
                continue;
            } else if prune || places.contains(&place(rule)) {
                earlier.deleted.push(name.into());
            } else if resources.contains(&rule["resource"]) {
                earlier.alongside.push(name.into());
            }
        }
        earlier
    }
}
