//! Services, their instances and their callers.

mod steering;

use floodwall_access::Role;
use floodwall_model::{InstanceFilter, InstanceState, Problem};
use floodwall_registry::{Listed, ServicePath, ServiceSummary};

use super::servers::{client_cell, silence};
use crate::Routes;
use crate::routing::{form, page};
use crate::ui::figures::{count, counted};
use crate::ui::{Card, Column, Element, Page, Paged, Row, Tone};
use crate::ui::{badge, buttons, code, command, empty, html, meter, muted, notice, row, subline, time};
use crate::visit::Visit;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/services", page(list))
        .route("/service", page(show))
        .route("/service/release", form(Role::Operator, steering::ask_release, steering::release))
        .route("/instance/isolate", form(Role::Operator, steering::ask_isolate, steering::isolate))
        .route("/instance/resume", crate::routing::action(steering::resume))
        .route("/instance/weight", form(Role::Operator, steering::ask_weight, steering::weigh))
}

fn service_path(visit: &Visit) -> Result<ServicePath, Problem> {
    Ok(ServicePath { namespace: visit.namespace.clone(), name: visit.fields.required("name")? })
}

fn how_to_register(title: &str) -> Element {
    let why = "An instance stays listed for as long as it sends heartbeats. This does that for any program:";
    empty(title, why, command("floodwall register shop --address 127.0.0.1:8080 -- ./shop"))
}

async fn list(visit: Visit) -> Result<Page, Problem> {
    const COLUMNS: &[Column] =
        &[Column::text("Service"), Column::state("State"), Column::short("").minor(), Column::number("Up")];
    let mut services = visit.registry.services(&visit.caller, &visit.namespace)?.items;
    let instances: usize = services.iter().map(|service| service.instances).sum();
    let lead = format!("{} in {}.", counted(instances, "instance"), counted(services.len(), "service"));
    services.sort_by_key(|service| (service.hold.is_none(), service.suspect == 0));
    let paged = Paged::new(&visit, "services", services, |service, search| search.finds(&service.name));
    let table = paged.table(COLUMNS, |ServiceSummary { name, instances, suspect, isolated, held, .. }| {
        let tally =
            |tone, number: usize, state| (number > 0).then(|| badge(tone, format!("{} {state}", count(number))));
        let state = html![
            (suspect + isolated == 0).then(|| muted("healthy")),
            tally(Tone::Bad, held, "held"),
            tally(Tone::Warning, suspect.saturating_sub(held), "suspect"),
            tally(Tone::Info, isolated, "isolated"),
        ];
        let (up, tone) = (instances - suspect, if suspect > 0 { Tone::Warning } else { Tone::Good });
        let figures = html![count(up), muted(format!(" / {}", count(instances)))];
        row![&name; visit.name_link("/service", &name), state, meter(tone, up as u64, instances as u64), figures]
    });
    Ok(Page::new("/services", "Services", Card::new("", table.when_empty(how_to_register("No services yet"))))
        .lead(lead))
}

/// An instance with the start of its metadata and tags in their place, since all of those may be large.
fn shortened(mut listed: Listed) -> (Listed, String) {
    let metadata =
        std::mem::take(&mut listed.instance.metadata).into_iter().map(|(key, value)| format!("{key}={value}"));
    let about = metadata.chain(std::mem::take(&mut listed.instance.tags)).collect::<Vec<_>>().join(" · ");
    (listed, about[..about.floor_char_boundary(300)].to_owned())
}

fn instance_row(
    visit: &Visit,
    service: &str,
    (Listed { instance, registered_weight, check, .. }, about): (Listed, String),
) -> Row {
    let state = match instance.state {
        InstanceState::Up => badge(Tone::Good, "up"),
        InstanceState::Suspect if instance.failing => badge(Tone::Bad, "failing"),
        InstanceState::Suspect => badge(Tone::Warning, "suspect"),
    };
    let state = html![
        state,
        instance.isolated.then(|| badge(Tone::Info, "isolated")),
        check.and_then(|check| check.note).map(subline)
    ];
    let url = |path| visit.url_of(path, service).with("id", &instance.id);
    let isolation = match instance.isolated {
        true => visit.may_edit().then(|| crate::ui::Form::button(url("/instance/resume"), "Resume")).into(),
        false => visit.control(&url("/instance/isolate"), "Isolate"),
    };
    row![&instance.id;
        html![Element::new("b", instance.id.as_str()), subline(code(&instance.address))],
        state,
        instance.zone.as_deref(),
        subline(about),
        html![count(instance.weight), registered_weight.map(|own| subline(format!("its own: {}", count(own))))],
        buttons(html![visit.control(&url("/instance/weight").with("weight", instance.weight), "Weight"), isolation]),
    ]
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    const COLUMNS: &[Column] = &[
        Column::text("Instance"),
        Column::state("State"),
        Column::short("Zone").minor(),
        Column::text("Metadata").minor(),
        Column::number("Weight").minor(),
        Column::CONTROLS,
    ];
    let (path, everyone) =
        (service_path(&visit)?, InstanceFilter { include_isolated: true, ..InstanceFilter::default() });
    let mut instances: Vec<_> =
        visit.registry.instances(&visit.caller, &path, &everyone, |_, all| all.map(shortened).collect())?;
    let up = instances.iter().filter(|(listed, _)| listed.instance.state == InstanceState::Up).count();
    let lead = format!("{} of {} up.", count(up), counted(instances.len(), "instance"));
    let hold = if up < instances.len() { hold(&visit, &path)? } else { None };
    instances.sort_by_key(|(listed, _)| listed.instance.state == InstanceState::Up);
    let paged = Paged::new(&visit, "instances", instances, |(Listed { instance, .. }, _), search| {
        search.finds(&instance.id)
            || search.finds(&instance.address.to_string())
            || instance.zone.as_ref().is_some_and(|zone| search.finds(zone))
    });
    let instances = paged
        .table(COLUMNS, |listed| instance_row(&visit, &path.name, listed))
        .when_empty(how_to_register("No instances"));

    let callers = visit.registry.callers(&visit.caller, &path).await?;
    let paged = Paged::new(&visit, "callers", callers.items, |one, search| {
        search.finds(&one.client.id) || search.finds(&one.client.app)
    });
    let columns = [Column::text("Client"), Column::short("Server")];
    let table = paged.table(&columns, |one| row![&one.client.id; client_cell(&one.client), one.server.as_str()]);
    let callers =
        html![silence(&callers.silent_servers), table.when_empty(empty("", "No connected client calls it.", ""))];
    Ok(Page::new(
        "/services",
        &path.name,
        html![hold, Card::new("Instances", instances), Card::new("Callers", callers)],
    )
    .lead(lead))
}

fn hold(visit: &Visit, path: &ServicePath) -> Result<Option<Element>, Problem> {
    let summary =
        visit.registry.services(&visit.caller, &visit.namespace)?.items.into_iter().find(|one| one.name == path.name);
    Ok(summary.and_then(|summary| {
        let why = format!(", when too many went silent at once. It keeps {} listed.", counted(summary.held, "suspect"));
        let message = html!["The eviction guard engaged ", time(summary.hold?.since), why];
        Some(notice(
            Tone::Bad,
            message,
            visit.control(&visit.url_of("/service/release", &path.name), "Release the hold"),
        ))
    }))
}
