//! Editing a config file, with its difference from the live version in view.

use floodwall_model::{Problem, ProblemKind, Revision};
use floodwall_switches::{Content, Format, Kind, off_runtime, unified_diff};

use super::line_endings::{editable, restored};
use crate::pages::documents::{Editor, publishing};
use crate::routing::Done;
use crate::ui::{Field, Html, Page, diff, html, muted};
use crate::visit::Visit;

const FORMATS: [(&str, &str); 5] =
    [("", "As before, or by name"), ("json", "JSON"), ("yaml", "YAML"), ("toml", "TOML"), ("raw", "Unchecked")];

pub(super) async fn ask(visit: Visit) -> Result<Page, Problem> {
    let editor = Editor::open(&visit, Kind::Config)?;
    let live = editor.document.as_ref().map(|document| document.live.clone());
    let page = async {
        let body = live.as_ref().map(|live| live.body()).unwrap_or_default();
        let binary =
            || Problem::new(ProblemKind::Conflict, "This file is not text. Replace it with `floodwall config put`.");
        let content = Field::lines("body", "Content", 16).value(editable(&body).ok_or_else(binary)?);
        let form = editor.form(&visit, "Publish").fields([Field::choice("format", "Check it as", FORMATS), content]);
        Ok(Page::new("/configs", editor.title(), publishing(form)))
    };
    visit.when_changed(live.as_ref().map(|live| live.revision).unwrap_or_default(), page).await
}

/// The bytes that the form stands for.
async fn draft(visit: &Visit) -> Result<Vec<u8>, Problem> {
    let (typed, read_at) = (visit.fields.text("body").to_owned(), visit.fields.required("revision")?);
    if read_at == Revision::ZERO {
        return Ok(typed.into());
    }
    let document = visit.document(Kind::Config)?;
    // A version that has left the history no longer says how its lines ended, but the live one does.
    let original =
        visit.documents.version(&visit.caller, &document.address, read_at).await.unwrap_or(document.live.clone());
    off_runtime(move || restored(editable(&original.body()).unwrap_or_default(), &typed).into()).await
}

pub(super) async fn preview(visit: Visit) -> Result<Done, Problem> {
    if !visit.fields.has("name") {
        return Ok(Done::default());
    }
    let (live, body) = (visit.document(Kind::Config)?.live.clone(), draft(&visit).await?);
    let format: Option<Format> = visit.fields.optional("format")?;
    let difference = off_runtime(move || {
        let format = format.or(live.content.as_ref().and_then(|content| content.format));
        let content = Content::checked(Kind::Config, &live.name, body.into(), format)?;
        Ok::<_, Problem>(unified_diff(Kind::Config, live.content.as_ref(), Some(&content)))
    });
    let difference: Html = match difference.await??.as_str() {
        "" => muted("No difference from the live version.").into(),
        text => diff(text).into(),
    };
    Ok(Done::saying(html![difference, Editor::conflict(&visit, Kind::Config)?]))
}

pub(super) async fn save(visit: Visit) -> Result<Done, Problem> {
    let (document, body) = (visit.document(Kind::Config)?, draft(&visit).await?);
    let is_as_read = document.exists() && visit.fields.required::<Revision>("revision")? == document.live.revision;
    let done = if is_as_read && document.live.body() == body && !visit.fields.has("format") {
        Done::saying("Nothing has changed, so nothing was published.")
    } else {
        visit.save(Kind::Config, body).await?
    };
    Ok(done.then_go(visit.document_url(&document.address)))
}
