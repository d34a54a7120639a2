//! Finding documents by name. Open lists ask every second, so the names are prepared once for each change.

use std::sync::Arc;

use floodwall_model::{DocumentName, Problem};
use floodwall_switches::{Derived, Document, Kind, Version};

use crate::ui::{Folded, Paged};
use crate::visit::Visit;

pub(crate) struct Indexes([Derived<Vec<Indexed>>; Kind::ALL.len()]);

pub(in crate::pages) struct Indexed {
    pub name: DocumentName,
    pub folded_name: Folded,
    /// What it guards, if it is a rule.
    resource: Option<(Box<str>, Folded)>,
}

impl Default for Indexes {
    fn default() -> Self {
        Self(Kind::ALL.map(|kind| Derived::new(kind, |all| all.iter().map(|live| Indexed::of(live)).collect())))
    }
}

impl Indexed {
    fn of(live: &Version) -> Self {
        let resource = live.rule().map(|rule| (rule.resource().into(), Folded::new(rule.resource())));
        Self { name: live.name.clone(), folded_name: Folded::new(&live.name), resource }
    }
}

impl Visit {
    pub(in crate::pages) fn index(&self, kind: Kind) -> Result<Arc<Vec<Indexed>>, Problem> {
        Ok(self.site.indexes.0[kind as usize].get(&self.documents, &self.caller, &self.namespace)?.1)
    }

    /// The page of `things` that the visit asks for: of all documents of `kind`, or of the rules `guarding` a resource.
    pub(in crate::pages) fn paged_documents(
        &self,
        kind: Kind,
        things: &'static str,
        guarding: Option<&str>,
    ) -> Result<Paged<Arc<Document>>, Problem> {
        let index = self.index(kind)?;
        let guards =
            |one: &Indexed, wanted: &str| one.resource.as_ref().is_some_and(|(resource, _)| **resource == *wanted);
        let listed = index.iter().filter(|one| guarding.is_none_or(|wanted| guards(one, wanted))).collect();
        let paged = Paged::new(self, things, listed, |one: &&Indexed, search| {
            let resource = one.resource.as_ref().filter(|_| guarding.is_none());
            search.finds_in(&one.folded_name) || resource.is_some_and(|(_, folded)| search.finds_in(folded))
        });
        paged.try_map(|one| self.document_named(kind, &one.name))
    }
}
