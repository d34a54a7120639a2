//! A page, and the one layout around all of them.

use std::collections::BTreeSet;

use askama::Template;
use floodwall_model::{Namespace, Problem, ProblemKind};
use xxhash_rust::xxh3::xxh3_64;

use super::navigation::{SECTIONS, Section};
use super::{Form, Html, Url, button, empty, html};
use crate::visit::Visit;

/// Any other is reached by typing its name.
const MOST_NAMESPACES_OFFERED: usize = 50;

#[derive(Default)]
pub(crate) struct Page {
    /// The path of the section that it belongs to.
    section: String,
    title: String,
    lead: Html,
    controls: Html,
    body: Html,
    tag: Option<String>,
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    page: &'a Page,
    visit: &'a Visit,
    sections: Vec<&'static Section>,
    /// The section, if this is not its first page.
    parent: Option<&'static Section>,
    namespaces: Vec<(Namespace, Url)>,
    sign_out: Html,
}

impl Page {
    pub fn new(section: &str, title: impl ToString, body: impl Into<Html>) -> Self {
        Self { section: section.into(), title: title.to_string(), body: body.into(), ..Self::default() }
    }

    pub fn of_problem(visit: &Visit, problem: &Problem) -> Self {
        let title = match problem.kind {
            ProblemKind::NotFound => "Not found",
            ProblemKind::Forbidden => "Not allowed",
            _ => "This cannot be shown",
        };
        Self::new("/", title, empty("", &problem.detail, button(&visit.url("/"), "Go to the overview")))
    }

    /// A line under the title.
    pub fn lead(self, lead: impl Into<Html>) -> Self {
        Self { lead: lead.into(), ..self }
    }

    /// Buttons across from the title.
    pub fn controls(self, controls: impl Into<Html>) -> Self {
        Self { controls: controls.into(), ..self }
    }

    pub fn tagged(self, tag: String) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn tag_of(content: &str) -> String {
        format!("\"{:x}\"", xxh3_64(content.as_bytes()))
    }

    /// Differs whenever what the page shows does.
    pub fn tag(&self) -> String {
        let whole = || html![self.title.as_str(), self.lead.clone(), self.controls.clone(), self.body.clone()];
        self.tag.clone().unwrap_or_else(|| Self::tag_of(whole().as_str()))
    }

    pub fn in_layout(&self, visit: &Visit) -> String {
        let caller = &visit.caller;
        let sections = SECTIONS.iter().filter(|section| caller.require_anywhere(section.needs).is_ok()).collect();
        let parent = SECTIONS.iter().find(|section| section.path == self.section && section.path != visit.path);
        let mut known = BTreeSet::from([caller.namespace().cloned().unwrap_or_default(), visit.namespace.clone()]);
        known.extend(visit.registry.namespaces(caller).into_iter().chain(visit.documents.namespaces(caller)));
        let offer = |namespace: Namespace| (namespace.clone(), Url::new(&self.section).in_namespace(&namespace));
        let namespaces = known.into_iter().take(MOST_NAMESPACES_OFFERED).map(offer).collect();
        let sign_out = Form::button(Url::new("/sign-out"), "Sign out").into();
        Html::of(&Layout { page: self, visit, sections, parent, namespaces, sign_out }).into_string()
    }
}
