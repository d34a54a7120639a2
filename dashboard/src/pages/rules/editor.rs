//! The form for a rule of any kind, which says in a sentence what it will do.

use floodwall_guard::Rule;
use floodwall_model::Problem;
use floodwall_switches::{Content, Kind};
use serde_json::{Map, Value};

use super::catalogue::{Input, RuleForm, inputs};
use crate::pages::documents::{Editor, publishing};
use crate::routing::Done;
use crate::ui::{Html, Page, Tone, html, notice, tabs};
use crate::visit::Visit;

/// A new rule's fields start out as the query has them, which is how "Limit this" fills them.
pub(in crate::pages) async fn ask(visit: Visit) -> Result<Page, Problem> {
    let editor = Editor::open(&visit, Kind::Rule)?;
    let content = editor.document.as_ref().and_then(|document| document.live.content.as_ref());
    let stored: Option<Value> = content.map(Content::parse).transpose()?;
    let chosen = match content.map(Content::parse::<Rule>).transpose()? {
        Some(rule) => RuleForm::of(rule.kind()),
        None => RuleForm::named(visit.fields.text("kind")).unwrap_or(RuleForm::Rate),
    };
    let field = |input: Input| match &stored {
        Some(rule) => input.field(&input.write(&rule[input.name])),
        None => input.field(visit.fields.text(input.name)),
    };
    let (usual, rest) = inputs(chosen);
    let form = editor.form(&visit, "Save the rule").hidden("kind", chosen.kind()).fields(usual.into_iter().map(field));
    let form = publishing(form.fold("More settings", rest.into_iter().map(field)));
    let kinds = stored
        .is_none()
        .then(|| tabs(RuleForm::ALL.map(|other| (other.label(), of_kind(&visit, &other.kind()), other == chosen))));
    Ok(Page::new("/rules", editor.title(), html![kinds, form]))
}

fn of_kind(visit: &Visit, kind: &str) -> crate::ui::Url {
    match visit.fields.text("resource") {
        "" => visit.url("/rule/edit").with("kind", kind),
        resource => visit.url_of("/traffic/limit", resource).with("kind", kind),
    }
}

fn body(visit: &Visit) -> Vec<u8> {
    let kind = visit.fields.text("kind");
    // An unknown kind is for the rule to refuse.
    let (usual, rest) = RuleForm::named(kind).map(inputs).unwrap_or_default();
    let given = usual.into_iter().chain(rest).filter(|input| !visit.fields.text(input.name).trim().is_empty());
    let mut rule: Map<_, _> =
        given.map(|input| (input.name.into(), input.read(visit.fields.text(input.name)))).collect();
    rule.insert("kind".into(), kind.into());
    Value::Object(rule).to_string().into()
}

pub(super) async fn preview(visit: Visit) -> Result<Done, Problem> {
    let sentence: Html = match Content::checked(Kind::Rule, "", body(&visit).into(), None) {
        Ok(content) => notice(Tone::Info, content.parse::<Rule>()?.to_string(), "").into(),
        // A field that is still to be filled in is no mistake yet.
        Err(problem) if problem.field.as_ref().is_some_and(|field| !visit.fields.has(field)) => {
            notice(Tone::Plain, problem.detail, "").into()
        }
        Err(problem) => return Err(problem),
    };
    Ok(Done::saying(html![sentence, Editor::conflict(&visit, Kind::Rule)?]))
}

pub(super) async fn save(visit: Visit) -> Result<Done, Problem> {
    visit.save(Kind::Rule, body(&visit)).await
}

/// Sets one field of a rule, or takes it away, and leaves the others.
pub(super) async fn amend(visit: Visit) -> Result<Done, Problem> {
    let document = visit.document(Kind::Rule)?;
    let mut rule: Map<String, Value> =
        document.live.content.as_ref().ok_or_else(|| document.address.not_found())?.parse()?;
    match visit.fields.optional::<String>("to")? {
        Some(value) => rule.insert(visit.fields.required("field")?, value.into()),
        None => rule.remove(visit.fields.text("field")),
    };
    visit.save(Kind::Rule, Value::Object(rule).to_string().into()).await
}
