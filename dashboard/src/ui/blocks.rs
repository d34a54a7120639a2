//! The larger parts that a page stacks.

use askama::Template;

use super::html::renders;
use super::{Element, Html, Tone, Url, html, link, subline, toned};

/// A titled panel.
#[derive(Template)]
#[template(path = "card.html")]
pub(crate) struct Card {
    title: String,
    aside: Html,
    body: Html,
}

renders!(Card);

impl Card {
    pub fn new(title: &str, body: impl Into<Html>) -> Self {
        Self { title: title.into(), aside: Html::default(), body: body.into() }
    }

    /// Puts something across from the title.
    pub fn aside(self, aside: impl Into<Html>) -> Self {
        Self { aside: aside.into(), ..self }
    }
}

/// Side by side where there is room.
pub(crate) fn columns(content: Html) -> Element {
    Element::new("div", content).class("columns")
}

pub(crate) fn tiles(content: Html) -> Element {
    Element::new("div", content).class("tiles")
}

/// One headline figure.
pub(crate) fn tile(label: &str, tone: Tone, figure: String, note: impl Into<Html>) -> Element {
    Element::new("div", html![subline(label), toned(tone, figure).class("figure"), subline(note)])
}

pub(crate) fn notice(tone: Tone, message: impl Into<Html>, controls: impl Into<Html>) -> Element {
    let content = html![Element::new("p", message), super::buttons(controls)];
    Element::new("div", content).class("notice").class(tone.class())
}

/// Labelled values. Empty ones are left out.
pub(crate) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Html)>) -> Element {
    let given = facts.into_iter().filter(|(_, value)| !value.is_empty());
    Element::new(
        "dl",
        given.map(|(label, value)| html![Element::new("dt", label), Element::new("dd", value)]).collect::<Html>(),
    )
}

/// Stands where there is nothing yet, and says how to get something.
pub(crate) fn empty(title: &str, explanation: &str, start: impl Into<Html>) -> Element {
    Element::new("div", html![Element::new("h3", title), Element::new("p", explanation), start.into()]).class("empty")
}

/// Something to type in a shell.
pub(crate) fn command(text: &str) -> Element {
    Element::new("pre", text).class("command")
}

/// Links to the variants of a view.
pub(crate) fn tabs<'a>(choices: impl IntoIterator<Item = (&'a str, Url, bool)>) -> Element {
    let choices =
        choices.into_iter().map(|(label, url, is_current)| link(&url, label).with("aria-current", is_current));
    Element::new("div", choices.collect::<Html>()).class("tabs")
}

/// A unified diff.
pub(crate) fn diff(text: &str) -> Element {
    let lines = text.lines().map(|line| {
        let tone = match line.bytes().next() {
            Some(b'+') => Tone::Good,
            Some(b'-') => Tone::Bad,
            Some(b' ') => Tone::Plain,
            _ => Tone::Info,
        };
        toned(tone, line)
    });
    Element::new("pre", lines.collect::<Html>()).class("diff").with("tabindex", 0)
}
