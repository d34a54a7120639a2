//! Access tokens.

use floodwall_access::{NewToken, Role, Secret, TokenInfo};
use floodwall_model::{Name, Problem};

use crate::Routes;
use crate::routing::{Done, form, page};
use crate::ui::{
    Card, Column, Element, Field, Page, Paged, Tone, badge, button, buttons, command, html, muted, row, time,
};
use crate::visit::Visit;

const ROLES: [(&str, &str); 4] = [
    ("viewer", "Viewer: reads"),
    ("service", "Service: also registers and checks"),
    ("operator", "Operator: also edits"),
    ("admin", "Admin: also manages tokens"),
];

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/tokens", page(list))
        .route("/token/create", form(Role::Admin, ask_create, create))
        .route("/token/rotate", form(Role::Admin, ask_rotate, rotate))
        .route("/token/revoke", form(Role::Admin, ask_revoke, revoke))
}

async fn list(visit: Visit) -> Result<Page, Problem> {
    const COLUMNS: &[Column] = &[
        Column::text("Token"),
        Column::short("Role"),
        Column::short("Namespace").minor(),
        Column::short("Made").minor(),
        Column::short("Expires").minor(),
        Column::CONTROLS,
    ];
    let paged =
        Paged::new(&visit, "tokens", visit.access.tokens(&visit.caller)?, |token, search| search.finds(&token.name));
    let table = paged.table(COLUMNS, |TokenInfo { name, role, namespace, created, expires }| {
        let control = |path, label| button(&visit.url_of(path, &name), label).in_dialog();
        row![&name;
            html![Element::new("b", name.as_str()), (name == *visit.caller.name()).then(|| muted(" (you)"))],
            badge(Tone::Info.when(role >= Role::Operator), role.to_string()),
            namespace.as_deref().unwrap_or("all"),
            muted(time(created)),
            muted(expires.map_or_else(|| html!["never"], |at| time(at).into())),
            buttons(html![control("/token/rotate", "Rotate"), control("/token/revoke", "Revoke")]),
        ]
    });
    let page = Page::new("/tokens", "Tokens", Card::new("", table)).lead("One for each person and each service.");
    Ok(page.controls(button(&visit.url("/token/create"), "New token").class("primary").in_dialog()))
}

fn reveal(name: &Name, secret: &Secret) -> Done {
    let message = Element::new("p", format!("Copy the token \"{name}\" now. It is not shown again."));
    Done::saying(html![message, command(secret.reveal())]).staying()
}

async fn ask_create(visit: Visit) -> Result<Page, Problem> {
    let form = visit.form("Make the token").fields([
        Field::text("name", "Name").required().hint("The audit trail shows it."),
        Field::choice("role", "Role", ROLES),
        Field::text("bound_to", "Only in namespace").maybe(visit.caller.namespace()).placeholder("all"),
        Field::text("expires_in", "Expires after").placeholder("never").hint("Such as 30d."),
    ]);
    Ok(Page::new("/tokens", "New token", form))
}

async fn create(visit: Visit) -> Result<Done, Problem> {
    let (fields, name) = (&visit.fields, visit.fields.required::<Name>("name")?);
    let (role, namespace) = (fields.required("role")?, fields.optional("bound_to")?);
    let token = NewToken { name: name.clone(), role, namespace, expires_in: fields.duration("expires_in")? };
    Ok(reveal(&name, &visit.access.create_token(&visit.caller, token).await?))
}

async fn ask_rotate(visit: Visit) -> Result<Page, Problem> {
    let form =
        visit.form("Rotate the token").field(Field::text("grace", "The old secret works for").value("1h").required());
    Ok(Page::new("/tokens", format!("Give \"{}\" a new secret?", visit.fields.text("name")), form))
}

async fn rotate(visit: Visit) -> Result<Done, Problem> {
    let (name, grace) = (visit.fields.required("name")?, visit.fields.duration("grace")?.unwrap_or_default());
    // Being signed out at once would take the new secret off the screen.
    if name == *visit.caller.name() && grace.as_secs() < 60 {
        return Err(Problem::invalid("grace", "must be at least 1m for the token that you are signed in with"));
    }
    Ok(reveal(&name, &visit.access.rotate_token(&visit.caller, &name, grace).await?))
}

async fn ask_revoke(visit: Visit) -> Result<Page, Problem> {
    let page = Page::new(
        "/tokens",
        format!("Revoke \"{}\"?", visit.fields.text("name")),
        visit.form("Revoke the token").dangerous(),
    );
    Ok(page.lead("Its calls, streams and sign-ins end at once. This cannot be undone."))
}

async fn revoke(visit: Visit) -> Result<Done, Problem> {
    let name = visit.fields.required("name")?;
    visit.access.revoke_token(&visit.caller, &name).await?;
    Ok(Done::saying(format!("Token \"{name}\" is revoked.")))
}
