//! Setting a switch: in one click, or with a share, a reason and a timer.

use floodwall_model::{Problem, Revision};
use floodwall_switches::{Kind, Switch};

use super::state_of;
use crate::pages::documents::{write_options, written};
use crate::routing::Done;
use crate::ui::{Field, Form, Page};
use crate::visit::Visit;

fn wanted(visit: &Visit) -> Result<Switch, Problem> {
    let fields = &visit.fields;
    Ok(Switch {
        degraded: fields.required("degraded")?,
        percent: fields.optional("percent")?,
        description: fields.optional("description")?,
        owner: fields.optional("owner")?,
    })
}

fn body(switch: &Switch) -> Vec<u8> {
    serde_json::to_vec(switch).expect("a switch serialises without error")
}

pub(super) async fn toggle(visit: Visit) -> Result<Done, Problem> {
    let (before, switch) = (visit.document(Kind::Switch)?, wanted(&visit)?);
    let after =
        visit.documents.toggle(&visit.caller, &before.address, body(&switch).into(), &write_options(&visit)?).await?;
    Ok(written(&visit, &before, &after, if switch.degraded { "is degraded" } else { "is back to normal" }))
}

pub(super) async fn ask(visit: Visit) -> Result<Page, Problem> {
    let document = visit.fields.has("name").then(|| visit.document(Kind::Switch)).transpose()?;
    let switch = document.as_deref().map(state_of).unwrap_or_default();
    let form = Form::new(visit.url(&visit.path), "Save");
    let (title, form) = match &document {
        Some(document) => (
            format!("Set {}", document.address),
            form.hidden("name", &document.address.name).hidden("revision", document.live.revision),
        ),
        None => (
            "New switch".into(),
            form.hidden("revision", Revision::ZERO).field(Field::text("name", "Name").required().wide()),
        ),
    };
    // From a list, the form stands in for the toggle, and like it says which state it wants.
    let degraded = visit.fields.optional("degraded")?.unwrap_or(switch.degraded);
    let form = form.fields([
        Field::choice("degraded", "State", [("false", "Normal"), ("true", "Degraded")]).value(degraded),
        Field::text("percent", "For this percentage of keys").maybe(switch.percent).placeholder("100"),
        Field::timer(),
        Field::reason(),
    ]);
    let about = [
        Field::text("description", "Description").maybe(switch.description).wide(),
        Field::text("owner", "Owner").maybe(switch.owner),
    ];
    Ok(Page::new("/switches", title, form.fold("Description and owner", about)))
}

pub(super) async fn save(visit: Visit) -> Result<Done, Problem> {
    visit.save(Kind::Switch, body(&wanted(&visit)?)).await
}
