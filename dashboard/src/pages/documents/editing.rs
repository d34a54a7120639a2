//! Writing a document from a form: under the revision that it was read at, and with a way back.

use std::sync::Arc;

use floodwall_model::{Problem, ProblemKind, Revision, clock};
use floodwall_switches::{Document, Expect, Kind, Rollout, WriteOptions};

use super::titled;
use crate::routing::Done;
use crate::ui::{Element, Field, Form, Html, Tone, html, notice, time};
use crate::visit::Visit;

/// The form for a new document, or for the one that the visit names.
pub(in crate::pages) struct Editor {
    kind: Kind,
    pub document: Option<Arc<Document>>,
}

impl Editor {
    pub fn open(visit: &Visit, kind: Kind) -> Result<Self, Problem> {
        let named = visit.fields.has("name").then(|| visit.document(kind)).transpose()?;
        Ok(Self { kind, document: named.filter(|document| document.exists()) })
    }

    pub fn title(&self) -> String {
        self.document
            .as_ref()
            .map_or_else(|| format!("New {}", self.kind), |document| format!("Edit {}", document.address))
    }

    /// A form with the name, and with the revision that keeps it from overwriting what it has not shown.
    pub fn form(&self, visit: &Visit, submit: &str) -> Form {
        let action = visit.url(&visit.path);
        let form = Form::new(action, submit).preview(visit.url(&format!("/{}/preview", self.kind)));
        match &self.document {
            Some(document) => form.hidden("name", &document.address.name).hidden("revision", document.live.revision),
            None => {
                let name = Field::text("name", "Name").value(visit.fields.text("name")).required();
                form.hidden("revision", Revision::ZERO).field(name)
            }
        }
    }

    /// For a preview: warns that the document has changed under the draft, and offers to replace that change.
    pub fn conflict(visit: &Visit, kind: Kind) -> Result<Html, Problem> {
        let read_at: Revision = visit.fields.required("revision")?;
        if read_at == Revision::ZERO {
            return Ok(Html::default());
        }
        let live = visit.document(kind)?.live.clone();
        let warning = html!["It was changed ", time(live.time), ", after you opened it. Your draft lacks that change."];
        let replace =
            Field::tick("replaces", &format!("Replace revision {} with my draft", live.revision), live.revision);
        Ok((live.revision != read_at).then(|| html![notice(Tone::Warning, warning, ""), replace]).into())
    }
}

/// Adds the fields that say how a version is published.
pub(in crate::pages) fn publishing(form: Form) -> Form {
    let staging = [
        Field::text("rollout_percent", "Percent of clients").placeholder("all"),
        Field::text("rollout_labels", "Only clients labelled").placeholder("zone=a,tier=canary"),
        Field::text("abort_on_errors", "Abort on extra errors")
            .hint("Their error ratio above the others', such as 0.05."),
        Field::tick("abort_on_rejection", "Abort if one of them rejects it", true),
    ];
    form.fold("Reason and timer", [Field::reason(), Field::timer()]).fold("Roll out in stages", staging)
}

pub(in crate::pages) fn write_options(visit: &Visit) -> Result<WriteOptions, Problem> {
    let fields = &visit.fields;
    let labels = fields.has("rollout_labels").then(|| Rollout::parse_labels(fields.text("rollout_labels")));
    let rollout = Rollout {
        percent: fields.optional("rollout_percent")?,
        labels: labels.transpose()?.unwrap_or_default(),
        abort_on_rejection: fields.has("abort_on_rejection"),
        abort_on_errors: fields.optional("abort_on_errors")?,
    };
    let read_at = fields.optional("replaces")?.or(fields.optional("revision")?);
    Ok(WriteOptions {
        expect: read_at.map_or(Expect::Anything, Expect::Revision),
        reason: fields.reason()?,
        revert_after: fields.duration("revert_after")?,
        rollout: Some(rollout).filter(|rollout| *rollout != Rollout::default()),
    })
}

impl Visit {
    /// Writes the document that the form names.
    pub(in crate::pages) async fn save(&self, kind: Kind, body: Vec<u8>) -> Result<Done, Problem> {
        let (before, options) = (self.document(kind)?, write_options(self)?);
        let put =
            self.documents.put(&self.caller, &before.address, body.into(), self.fields.optional("format")?, &options);
        let after = put.await.map_err(|problem| match problem.kind {
            ProblemKind::Outdated if options.expect == Expect::ABSENT => problem.in_field("name"),
            ProblemKind::Outdated => {
                Problem { detail: "not saved, since someone else has changed it".into(), ..problem }
            }
            _ => problem,
        })?;
        Ok(written(self, &before, &after, if after.staged.is_some() { "is staged" } else { "is saved" }))
    }
}

/// Says what became of a document, with a button that undoes just that change.
pub(in crate::pages) fn written(visit: &Visit, before: &Document, after: &Document, outcome: &str) -> Done {
    let address = &after.address;
    let back = match before.exists() {
        true => visit.any_kind_url("/document/rollback", address).with("to", before.live.revision),
        false => visit.any_kind_url("/document/delete", address),
    };
    // Undoing must not turn a timed change into a lasting one.
    let left = before.describe().revert_at.map(|at| format!("{}s", (at - clock::now()).num_seconds().max(1)));
    let timer = if left.is_some() && after.describe().revert_at.is_none() { " Its timer is cancelled." } else { "" };
    let undo = Form::button(back.with("revert_after", left.unwrap_or_default()), "Undo")
        .hidden("revision", after.live.revision);
    let message = Element::new("p", format!("{} {outcome}.{timer}", titled(address)));
    Done::saying(html![message, after.staged.is_none().then_some(undo)])
}
