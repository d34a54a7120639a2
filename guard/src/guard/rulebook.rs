//! One load's rules, indexed by the resource whose calls they see.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Shared;
use super::gate::{Gate, Role};
use crate::Rule;
use crate::rule::WHOLE_PROCESS;

#[derive(Default)]
pub(super) struct Rulebook {
    pub gates: BTreeMap<Arc<str>, Arc<Gate>>,
    by_resource: HashMap<String, Vec<Step>, foldhash::fast::RandomState>,
    whole_process: Vec<Step>,
}

/// A gate on one resource's way in.
#[derive(Clone)]
pub(super) struct Step {
    pub gate: Arc<Gate>,
    pub role: Role,
    pub inbound_only: bool,
}

impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gate, &other.gate) && self.role == other.role
    }
}

impl Rulebook {
    /// The book that follows this one. An unchanged rule keeps its very gate, so it misses no call.
    pub fn successor(&self, rules: BTreeMap<Arc<str>, Rule>, guard: &Shared) -> Self {
        let mut next = Self::default();
        for (name, rule) in rules {
            let gate = match self.gates.get(&name) {
                Some(old) if old.rule == rule => old.clone(),
                old => Arc::new(Gate::new(name.clone(), rule, old.map(Arc::as_ref), guard)),
            };
            match gate.rule.kind().counting().and_then(|counting| counting.related.as_deref()) {
                Some(related) => {
                    next.index(gate.rule.resource(), &gate, Role::Yielding);
                    next.index(related, &gate, Role::Related);
                }
                None => next.index(gate.rule.resource(), &gate, Role::Own),
            }
            next.gates.insert(name, gate);
        }
        next
    }

    pub fn names(&self, resource: &str) -> bool {
        self.by_resource.contains_key(resource)
    }

    /// The steps for a resource, or for one that no rule names, in the order in which a call takes them.
    pub fn steps(&self, resource: Option<&str>) -> Box<[Step]> {
        let own = resource.and_then(|resource| self.by_resource.get(resource)).into_iter().flatten();
        let mut steps: Box<[Step]> = own.chain(&self.whole_process).cloned().collect();
        // A related resource's call counts only once nothing can refuse it.
        steps.sort_by_key(|step| (step.role == Role::Related, step.gate.rank()));
        steps
    }

    fn index(&mut self, resource: &str, gate: &Arc<Gate>, role: Role) {
        let inbound_only = resource == WHOLE_PROCESS;
        let steps =
            if inbound_only { &mut self.whole_process } else { self.by_resource.entry(resource.into()).or_default() };
        steps.push(Step { gate: gate.clone(), role, inbound_only });
    }
}
