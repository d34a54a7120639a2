//! Java's flow rules, settled so that `other` means the callers that our rule means.
//!
//! Our rule lists the callers that it spares. Sentinel's spares those that any flow rule of its resource names.

use std::collections::{BTreeMap, BTreeSet};

use floodwall_guard::Rule;
use serde_json::{Value, json};

/// Calls in flight, for a rule that is there only to name a caller.
const NO_LIMIT: u32 = 1_000_000_000;

#[derive(Default)]
pub struct Flows<'a> {
    by_resource: BTreeMap<&'a str, Vec<(&'a Rule, Value)>>,
}

impl<'a> Flows<'a> {
    pub fn add(&mut self, rule: &'a Rule, flows: Vec<Value>) {
        self.by_resource.entry(rule.resource()).or_default().extend(flows.into_iter().map(|flow| (rule, flow)));
    }

    pub fn finish(self) -> Vec<Value> {
        self.by_resource.into_iter().flat_map(|(resource, flows)| settle(resource, flows)).collect()
    }
}

fn settle(resource: &str, flows: Vec<(&Rule, Value)>) -> Vec<Value> {
    let mut unnamed: BTreeSet<&str> = flows.iter().filter_map(|(rule, _)| spared_by(rule)).flatten().collect();
    unnamed.retain(|caller| !matches!(*caller, "default" | "other"));
    let not_other: BTreeSet<&str> = flows.iter().filter_map(|(rule, _)| rule.caller()).chain(unnamed.clone()).collect();
    let mut settled = Vec::new();
    for (rule, flow) in flows {
        // Those that `other` will miss, though this rule does not spare them, each get a copy.
        let missed: Vec<_> =
            spared_by(rule).map(|spared| not_other.difference(&spared).copied().collect()).unwrap_or_default();
        for caller in missed.iter().copied().chain(rule.caller()) {
            unnamed.remove(caller);
        }
        for caller in missed {
            let mut copy = flow.clone();
            copy["limitApp"] = caller.into();
            settled.push(copy);
        }
        settled.push(flow);
    }
    let name = |caller| json!({"resource": resource, "limitApp": caller, "grade": 0, "count": NO_LIMIT});
    settled.extend(unnamed.into_iter().map(name));
    settled
}

/// None unless the rule counts each caller apart.
fn spared_by(rule: &Rule) -> Option<BTreeSet<&str>> {
    let counting = rule.kind().counting().filter(|counting| counting.is_per_caller())?;
    Some(counting.except_callers.iter().flatten().map(String::as_str).collect())
}
