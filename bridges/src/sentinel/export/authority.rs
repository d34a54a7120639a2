//! Access rules as authority rules. Sentinel keeps one for each resource, so a resource's lists are merged.

use std::collections::{BTreeMap, BTreeSet};

use floodwall_guard::Rule;
use floodwall_guard::rule::{Access, WHOLE_PROCESS};
use serde_json::{Value, json};

use super::{Converted, Dialect, Format, Obstacle, require};

/// Whether the rule can join its resource's [`Lists`].
pub fn check(dialect: Dialect, rule: &Rule, access: &Access) -> Result<Converted, Obstacle> {
    require(dialect == Dialect::Java, "Sentinel for Go knows no callers")?;
    require(rule.resource() != WHOLE_PROCESS, "Sentinel's lists of callers are for one resource each")?;
    require(rule.via().is_none(), "Sentinel's lists of callers know no entry resource")?;
    let mut callers = access.allow.iter().chain(&access.deny).flatten();
    require(!callers.any(|caller| caller.contains(',')), "Sentinel would split a caller's name at its comma")?;
    let converted = Converted::new(Format::JavaAuthority, []);
    Ok(converted.note_if(!access.allows_anonymous(), "Sentinel passes a call that names no caller"))
}

#[derive(Default)]
pub struct Lists<'a> {
    by_resource: BTreeMap<&'a str, List<'a>>,
}

#[derive(Default)]
struct List<'a> {
    allowed: Option<BTreeSet<&'a str>>,
    denied: BTreeSet<&'a str>,
}

impl<'a> Lists<'a> {
    pub fn add(&mut self, resource: &'a str, access: &'a Access) {
        let list = self.by_resource.entry(resource).or_default();
        list.denied.extend(access.deny.iter().flatten().map(String::as_str));
        if let Some(allow) = &access.allow {
            let allowed_so_far = |caller: &&str| list.allowed.as_ref().is_none_or(|allowed| allowed.contains(caller));
            list.allowed = Some(allow.iter().map(String::as_str).filter(allowed_so_far).collect());
        }
    }

    pub fn finish(self) -> Vec<Value> {
        let rule = |(resource, List { allowed, denied })| {
            let (strategy, callers) = match allowed {
                Some(allowed) => (0, &allowed - &denied),
                None => (1, denied),
            };
            // Sentinel drops a rule whose list is blank, and reads a lone comma as nobody.
            let listed = if callers.is_empty() { ",".into() } else { Vec::from_iter(callers).join(",") };
            json!({"resource": resource, "limitApp": listed, "strategy": strategy})
        };
        self.by_resource.into_iter().map(rule).collect()
    }
}
