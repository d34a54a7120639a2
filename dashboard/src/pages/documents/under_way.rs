//! Timers, rollouts, drills and plans in force, each with the way to end it.

use floodwall_switches::{Described, Document};

use crate::ui::figures::counted;
use crate::ui::{Form, Html, Tone, Url, badge, html, link, notice, time};
use crate::visit::Visit;

pub(in crate::pages) fn under_way(visit: &Visit, document: &Document) -> Html {
    let address = &document.address;
    let press = |url: Url, label| visit.may_edit().then(|| Form::button(url, label));
    let any_kind = |path| visit.any_kind_url(path, address);
    let (what, controls) = match document.describe() {
        Described { applied_at: Some(at), revert_at, .. } => (
            html![" was applied ", time(at), revert_at.map(|at| html![", and is undone ", time(at)]), "."],
            visit.control(&visit.url_of("/plan/undo", &address.name), "Undo the plan"),
        ),
        Described { revert_at: Some(at), revision, .. } => (
            html![" goes back by itself ", time(at), "."],
            press(any_kind("/document/keep").with("revision", revision), "Keep the change").into(),
        ),
        Described { rollout: Some(staged), .. } => (
            html![
                format!(" has revision {} staged {}, since ", staged.revision, staged.rollout),
                time(staged.started),
                "."
            ],
            html![
                press(any_kind("/document/abort").with("revision", staged.revision), "Abort"),
                visit.control(&any_kind("/document/widen").with("revision", staged.revision), "Widen"),
                press(any_kind("/document/promote").with("revision", staged.revision), "Promote"),
            ],
        ),
        Described { drill: Some(drill), .. } if drill.passed.is_none() => (
            html![
                format!(" is in a drill on {}, which ends ", counted(drill.clients.len(), "client")),
                time(drill.until),
                "."
            ],
            press(visit.url_of("/switch/end-drill", &address.name), "End the drill").into(),
        ),
        _ => return Html::default(),
    };
    let subject = html![
        format!("The {} ", address.kind),
        link(&visit.document_url(address), address.name.as_str()).class("name")
    ];
    notice(Tone::Info, html![subject, what], controls).with("data-key", address).into()
}

/// The same in a word or two, for a list.
pub(in crate::pages) fn under_way_badge(document: &Document) -> Html {
    let text = match (&document.staged, document.due()) {
        (Some(_), Some(until)) => html!["drill ends ", time(until)],
        (Some(_), None) => "rollout under way".into(),
        (None, Some(at)) => html!["goes back ", time(at)],
        (None, None) => return Html::default(),
    };
    badge(Tone::Info, text).into()
}
