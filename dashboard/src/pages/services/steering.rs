//! What an operator does to instances: isolate, drain, resume, weigh, and release a hold.

use std::time::Duration;

use floodwall_model::{Problem, Revision};
use floodwall_registry::{InstancePath, Steering};

use super::service_path;
use crate::routing::Done;
use crate::ui::figures::counted;
use crate::ui::{Field, Page};
use crate::visit::Visit;

const DRAIN_WITHIN: Duration = Duration::from_secs(10);
const MOST_NAMED: usize = 10;

fn instance_path(visit: &Visit) -> Result<InstancePath, Problem> {
    Ok(service_path(visit)?.instance(visit.fields.required("id")?))
}

async fn steer(
    visit: &Visit,
    isolated: Option<bool>,
    weight: Option<Option<u32>>,
) -> Result<(InstancePath, Revision), Problem> {
    let (path, steering) = (instance_path(visit)?, Steering { isolated, weight, reason: visit.fields.reason()? });
    let revision = visit.registry.steer(&visit.caller, &path, steering).await?;
    Ok((path, revision))
}

pub(super) async fn ask_isolate(visit: Visit) -> Result<Page, Problem> {
    let drain = Field::tick("drain", "Drain: wait until every caller has confirmed", true).value(true);
    let form = visit.form("Isolate").fields([Field::reason(), drain]);
    let page = Page::new("/services", format!("Isolate {}?", instance_path(&visit)?.id), form);
    Ok(page.lead("It keeps running, but gets no new calls until it is resumed, even if it registers again."))
}

pub(super) async fn isolate(visit: Visit) -> Result<Done, Problem> {
    let (InstancePath { service, id }, revision) = steer(&visit, Some(true), None).await?;
    if !visit.fields.has("drain") {
        return Ok(Done::saying(format!("{id} is isolated.")));
    }
    let callers = visit.registry.await_callers(&visit.caller, &service, revision, DRAIN_WITHIN).await?;
    if callers.done {
        return Ok(Done::saying(format!(
            "{id} is drained: {} confirmed, and none is left.",
            counted(callers.confirmed, "caller")
        )));
    }
    let silent = callers.silent_servers.iter().map(|server| format!("the callers on {server}"));
    let pending: Vec<_> =
        callers.pending.iter().map(|one| one.client.id.to_string()).chain(silent).take(MOST_NAMED).collect();
    Ok(Done::saying(format!("{id} is isolated, but not drained. Yet to confirm: {}.", pending.join(", "))).staying())
}

pub(super) async fn resume(visit: Visit) -> Result<Done, Problem> {
    let (path, _) = steer(&visit, Some(false), None).await?;
    Ok(Done::saying(format!("{} gets calls again.", path.id)))
}

pub(super) async fn ask_weight(visit: Visit) -> Result<Page, Problem> {
    let weight = Field::text("weight", "Weight")
        .value(visit.fields.text("weight"))
        .hint("Empty goes back to its own. 0 is no calls.");
    let form = visit.form("Set the weight").fields([weight, Field::reason()]);
    let page = Page::new("/services", format!("Weight of {}", instance_path(&visit)?.id), form);
    Ok(page.lead("Its share of the calls, relative to the other instances."))
}

pub(super) async fn weigh(visit: Visit) -> Result<Done, Problem> {
    let (path, _) = steer(&visit, None, Some(visit.fields.optional("weight")?)).await?;
    Ok(Done::saying(format!("The weight of {} is set.", path.id)))
}

pub(super) async fn ask_release(visit: Visit) -> Result<Page, Problem> {
    let form = visit.form("Evict the suspects").dangerous().field(Field::reason());
    let page = Page::new("/services", format!("Release the hold on {}?", service_path(&visit)?.name), form);
    Ok(page.lead("Do this if they are really gone. If only the network is at fault, callers lose instances that work."))
}

pub(super) async fn release(visit: Visit) -> Result<Done, Problem> {
    let evicted = visit.registry.release(&visit.caller, &service_path(&visit)?, visit.fields.reason()?).await?;
    Ok(Done::saying(format!("The hold is released: {} evicted.", counted(evicted, "instance"))))
}
