//! What can be done to a document of any kind.

use floodwall_model::Problem;
use floodwall_switches::{Expect, WriteOptions, unified_diff};

use super::{section, titled, write_options, written};
use crate::routing::Done;
use crate::ui::{Field, Page, diff, html};
use crate::visit::Visit;

pub(super) async fn ask_delete(visit: Visit) -> Result<Page, Problem> {
    let address = visit.any_kind_address()?;
    let revision = visit.documents.get(&visit.caller, &address)?.live.revision;
    let form = visit.form("Delete").dangerous().hidden("revision", revision).field(Field::reason());
    let page = Page::new(&section(address.kind), format!("Delete {address}?"), form);
    Ok(page.lead("Clients stop using it at once. Its history stays, so it can be brought back."))
}

pub(super) async fn delete(visit: Visit) -> Result<Done, Problem> {
    let address = visit.any_kind_address()?;
    let before = visit.documents.get(&visit.caller, &address)?;
    let after = visit.documents.delete(&visit.caller, &address, &write_options(&visit)?).await?;
    Ok(written(&visit, &before, &after, "is deleted"))
}

pub(super) async fn ask_rollback(visit: Visit) -> Result<Page, Problem> {
    let (address, to) = (visit.any_kind_address()?, visit.fields.required("to")?);
    let live = visit.documents.get(&visit.caller, &address)?.live.clone();
    let old = visit.documents.version(&visit.caller, &address, to).await?;
    let difference = unified_diff(address.kind, live.content.as_ref(), old.content.as_ref());
    let lead = if difference.is_empty() { "It is the same as the live version." } else { "This is what changes." };
    let form = visit.form("Roll back").hidden("revision", live.revision).field(Field::reason());
    let body = html![(!difference.is_empty()).then(|| diff(&difference)), form];
    Ok(Page::new(&section(address.kind), format!("Roll {address} back to revision {to}?"), body).lead(lead))
}

pub(super) async fn roll_back(visit: Visit) -> Result<Done, Problem> {
    let (address, to) = (visit.any_kind_address()?, visit.fields.required("to")?);
    let before = visit.documents.get(&visit.caller, &address)?;
    let after = visit.documents.rollback(&visit.caller, &address, to, &write_options(&visit)?).await?;
    Ok(written(&visit, &before, &after, &format!("is back as in revision {to}")))
}

/// Writing the live version again cancels its timer.
pub(super) async fn keep(visit: Visit) -> Result<Done, Problem> {
    let (address, revision) = (visit.any_kind_address()?, visit.fields.required("revision")?);
    let options = WriteOptions { expect: Expect::Revision(revision), ..WriteOptions::default() };
    visit.documents.rollback(&visit.caller, &address, revision, &options).await?;
    Ok(Done::saying(format!("{} stays as it is.", titled(&address))))
}

/// The staged revision that the page showed.
fn seen(visit: &Visit) -> Result<Expect, Problem> {
    visit.fields.required("revision").map(Expect::Revision)
}

pub(super) async fn ask_widen(visit: Visit) -> Result<Page, Problem> {
    let address = visit.any_kind_address()?;
    let form = visit.form("Widen").fields([Field::text("percent", "Percent of clients").required(), Field::reason()]);
    let page = Page::new(&section(address.kind), format!("Widen the rollout of {address}"), form);
    Ok(page.lead("The clients that have the staged version keep it."))
}

pub(super) async fn widen(visit: Visit) -> Result<Done, Problem> {
    let (address, percent) = (visit.any_kind_address()?, visit.fields.required("percent")?);
    visit.documents.widen(&visit.caller, &address, percent, seen(&visit)?, visit.fields.reason()?.as_ref()).await?;
    Ok(Done::saying(format!("{} is staged for {percent}% of clients.", titled(&address))))
}

pub(super) async fn promote(visit: Visit) -> Result<Done, Problem> {
    let address = visit.any_kind_address()?;
    let before = visit.documents.get(&visit.caller, &address)?;
    let after = visit.documents.promote(&visit.caller, &address, seen(&visit)?, None).await?;
    Ok(written(&visit, &before, &after, "is live for all clients"))
}

pub(super) async fn abort(visit: Visit) -> Result<Done, Problem> {
    let address = visit.any_kind_address()?;
    visit.documents.abort(&visit.caller, &address, seen(&visit)?, None).await?;
    Ok(Done::saying(format!("The rollout of {address} is aborted.")))
}
