//! The trail of who changed what.

use std::time::Duration;

use floodwall_access::{Act, AuditEntry, AuditFilter};
use floodwall_model::Problem;
use tokio::time::timeout;

use crate::Routes;
use crate::routing::page;
use crate::ui::{
    Card, Column, Element, Field, Form, Html, Page, Table, Url, button, buttons, empty, html, link, muted, row,
    subline, time,
};
use crate::visit::Visit;

const ENTRIES_IN_A_PAGE: usize = 50;
const STORE_ANSWERS_WITHIN: Duration = Duration::from_millis(250);

pub(super) fn routes() -> Routes {
    Routes::new().route("/audit", page(show))
}

impl Visit {
    /// For pages that must work while the store, which holds the trail, is away: then there are none.
    pub(super) async fn changes_in_time(&self, filter: AuditFilter) -> Vec<AuditEntry> {
        let read = timeout(STORE_ANSWERS_WITHIN, self.audit.read(&self.caller, filter)).await;
        read.ok().and_then(Result::ok).map(|page| page.items).unwrap_or_default()
    }
}

/// What was done to what, and why.
pub(super) fn change(visit: &Visit, entry: &AuditEntry) -> Html {
    let Act { action, namespace, subject, detail, reason } = &entry.act;
    let (kind, _) = action.split_once('.').unwrap_or_default();
    let has_page = ["switch", "rule", "config", "plan", "stock", "generator"].contains(&kind);
    let url = Url::new(&format!("/{kind}"))
        .in_namespace(namespace.as_ref().unwrap_or(&visit.namespace))
        .with("name", subject);
    let subject = if has_page { link(&url, subject.as_str()) } else { Element::new("span", subject.as_str()) };
    let reason = reason.as_ref().map(|reason| format!("“{}”", reason.as_str()));
    let account: Vec<_> = detail.iter().cloned().chain(reason).collect();
    html![subject.class("name"), " ", muted(action.as_str()), subline(account.join(" · "))]
}

async fn show(visit: Visit) -> Result<Page, Problem> {
    const COLUMNS: &[Column] = &[
        Column::text("Change"),
        Column::short("Namespace").minor(),
        Column::short("By"),
        Column::number("Revision").minor(),
        Column::state("When"),
    ];
    let fields = &visit.fields;
    // A filter that matches little reads the whole trail, which is too much to do every second.
    let newest = visit.audit.read(&visit.caller, AuditFilter { limit: Some(1), ..AuditFilter::default() }).await?;
    let page = async {
        let filter = AuditFilter {
            namespace: fields.has("only_here").then(|| visit.namespace.clone()),
            actor: fields.optional("actor")?,
            action: fields.optional("action")?,
            subject: fields.optional("subject")?,
            page: fields.optional("page")?,
            limit: Some(ENTRIES_IN_A_PAGE),
            ..AuditFilter::default()
        };
        let trail = visit.audit.read(&visit.caller, filter).await?;
        let rows = trail.items.iter().map(|entry| {
            row![&format!("{} {}", entry.revision, entry.act.subject);
                change(&visit, entry),
                muted(entry.act.namespace.as_deref()),
                Element::new("span", entry.actor.as_str()).with("title", format!("Request {}", entry.request_id)),
                muted(entry.revision.to_string()),
                muted(time(entry.time).class("exact")),
            ]
        });
        let table = Table::new(COLUMNS, rows).when_empty(empty("No changes match", "A filter must match in full.", ""));
        let filters = [("subject", "Name", ""), ("action", "Action", "rule, or switch.put"), ("actor", "Token", "")]
            .map(|(name, label, example)| Field::text(name, label).placeholder(example).value(fields.text(name)));
        let scope = Field::choice("only_here", "Namespace", [("", "All"), ("true", visit.namespace.as_str())]);
        let filters =
            Form::query(visit.url("/audit"), "Filter").fields(filters).field(scope.value(fields.text("only_here")));
        let older = trail.next.map(|next| buttons(button(&visit.here().with("page", next), "Older")));
        Ok(Page::new("/audit", "Audit trail", html![Card::new("", html![filters, table]), older])
            .lead("Who changed what, and why."))
    };
    visit.when_changed(newest.items.first().map(|entry| entry.revision).unwrap_or_default(), page).await
}
