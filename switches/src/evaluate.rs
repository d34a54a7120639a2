//! Evaluating switches on the server, for callers with no SDK. They get the live version, never a staged one.

use floodwall_access::{Caller, Role};
use floodwall_model::documents::Buckets;
use floodwall_model::{DocumentName, Namespace, Problem, clock};

use crate::{Address, Document, Documents, Kind, Percent, Switch, SwitchRead};

/// What a switch says to one caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Evaluated {
    /// The switch.
    pub name: DocumentName,
    /// Whether to take the fallback. The SDK gives a key the same answer.
    pub degraded: bool,
    /// Whether that depends on the key. With no key, such a switch is not degraded.
    pub by_key: bool,
}

fn evaluated(document: &Document, key: Option<&str>) -> Option<Result<Evaluated, Problem>> {
    let name = document.address.name.clone();
    Some(document.live.content.as_ref()?.parse().map(|switch: Switch| {
        let share = switch.share();
        let by_key = share != Percent::NONE && share != Percent::ALL;
        let is_within = |key: &str| Buckets::of(&name).place(key.as_bytes()) < share.buckets();
        Evaluated { degraded: if by_key { key.is_some_and(is_within) } else { share == Percent::ALL }, by_key, name }
    }))
}

impl Documents {
    /// One switch, if it exists. A service's read counts as its use, as one through the SDK does.
    pub fn evaluate(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        name: &DocumentName,
        key: Option<&str>,
    ) -> Result<Option<Evaluated>, Problem> {
        let document = self.get(caller, &Address::new(namespace, Kind::Switch, name))?;
        let found = evaluated(&document, key).transpose()?;
        if caller.role() >= Role::Service {
            let exercised = found.as_ref().filter(|found| found.degraded).map(|_| document.live.revision);
            self.sightings.add(namespace, SwitchRead { name: name.clone(), exercised }, clock::now());
        }
        Ok(found)
    }

    /// Every switch, in name order and as of one revision.
    pub fn evaluate_all(
        &self,
        caller: &Caller,
        namespace: &Namespace,
        key: Option<&str>,
    ) -> Result<Vec<Evaluated>, Problem> {
        caller.require(Role::Viewer, namespace)?;
        let all: Vec<_> =
            self.shelves.state.read().shelf(namespace).row(Kind::Switch).documents.values().cloned().collect();
        all.iter().filter_map(|document| evaluated(document, key)).collect()
    }
}
