//! The small parts that stand within a line.

use askama::Template;
use chrono::{DateTime, SecondsFormat, Utc};

use super::html::renders;
use super::{Html, Url};

/// What a colour says. The most urgent sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Bad,
    Warning,
    Info,
    Good,
    Plain,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Info => "info",
            Self::Good => "good",
            Self::Plain => "plain",
        }
    }

    /// This tone if `applies`, and otherwise none.
    pub fn when(self, applies: bool) -> Self {
        if applies { self } else { Self::Plain }
    }
}

#[derive(Template)]
#[template(path = "element.html")]
pub(crate) struct Element {
    tag: &'static str,
    classes: Vec<&'static str>,
    attributes: Vec<(&'static str, String)>,
    content: Html,
}

renders!(Element);

impl Element {
    pub fn new(tag: &'static str, content: impl Into<Html>) -> Self {
        Self { tag, classes: Vec::new(), attributes: Vec::new(), content: content.into() }
    }

    pub fn class(mut self, class: &'static str) -> Self {
        self.classes.push(class);
        self
    }

    pub fn with(mut self, attribute: &'static str, value: impl ToString) -> Self {
        self.attributes.push((attribute, value.to_string()));
        self
    }

    /// Makes a link open its page in the dialog.
    pub fn in_dialog(self) -> Self {
        self.with("aria-haspopup", "dialog")
    }
}

pub(crate) fn link(url: &Url, content: impl Into<Html>) -> Element {
    Element::new("a", content).with("href", url)
}

pub(crate) fn button(url: &Url, label: &str) -> Element {
    link(url, label).class("button")
}

pub(crate) fn buttons(content: impl Into<Html>) -> Element {
    Element::new("div", content).class("buttons")
}

pub(crate) fn toned(tone: Tone, content: impl Into<Html>) -> Element {
    Element::new("span", content).class(tone.class())
}

pub(crate) fn badge(tone: Tone, content: impl Into<Html>) -> Element {
    toned(tone, content).class("badge")
}

pub(crate) fn muted(content: impl Into<Html>) -> Element {
    Element::new("span", content).class("muted")
}

/// A quieter line under a name.
pub(crate) fn subline(content: impl Into<Html>) -> Element {
    Element::new("div", content).class("subline")
}

pub(crate) fn code(text: impl ToString) -> Element {
    Element::new("code", text.to_string())
}

pub(crate) fn meter(tone: Tone, part: u64, whole: u64) -> Element {
    Element::new("progress", "").class(tone.class()).with("value", part).with("max", whole.max(1))
}

/// The script shows it as "3 min ago" or "in 40 s", so that a page does not change with time alone.
pub(crate) fn time(at: DateTime<Utc>) -> Element {
    Element::new("time", at.format("%F %T UTC").to_string())
        .with("datetime", at.to_rfc3339_opts(SecondsFormat::Millis, true))
}
