//! All that needs attention, each with its cure, and the most urgent first.

use std::cmp::Reverse;

use chrono::TimeDelta;
use floodwall_fleet::Overview;
use floodwall_model::{Alert, Problem, clock};
use floodwall_registry::ServiceSummary;
use floodwall_switches::{ClientState, Kind, Percent};

use super::hurting;
use crate::pages::documents::under_way;
use crate::pages::switches::{state_of, toggle_control};
use crate::ui::figures::{count, counted};
use crate::ui::{Card, Element, Html, Tone, badge, button, html, link, muted, notice, time};
use crate::visit::Visit;

/// Of each sort, so that a flood of one cannot hide another.
const MOST_SHOWN: usize = 10;
/// A client that has not confirmed a change in this long is lagging.
const CONFIRM_WITHIN: TimeDelta = TimeDelta::seconds(3);
/// A lagging client lags on the latest change, so only a few of each kind are looked into.
const LATEST_PROVED: usize = 3;

pub(super) struct Concern {
    tone: Tone,
    line: Html,
}

impl Concern {
    pub fn new(tone: Tone, key: String, message: impl Into<Html>, cure: impl Into<Html>) -> Self {
        Self { tone, line: notice(tone, message, cure).with("data-key", key).into() }
    }
}

pub(super) async fn card(visit: &Visit, traffic: &Overview, services: &[ServiceSummary]) -> Result<Card, Problem> {
    let (mut all, mut left_out) = hurting::concerns(visit, traffic).await?;
    let pending = visit.documents.pending(&visit.caller, &visit.namespace)?;
    let pending =
        pending.iter().map(|document| Concern { tone: Tone::Info, line: under_way(visit, document) }).collect();
    for sort in [alerts(visit).await?, suspects(visit, services), lagging(visit).await?, degraded(visit)?, pending] {
        left_out += sort.len().saturating_sub(MOST_SHOWN);
        all.extend(sort.into_iter().take(MOST_SHOWN));
    }
    all.sort_by_key(|concern| concern.tone);
    let Some(worst) = all.first().map(|concern| concern.tone) else {
        return Ok(Card::new(
            "",
            notice(Tone::Good, html![Element::new("b", "All is well. "), "Nothing needs attention."], ""),
        ));
    };
    let total = badge(worst, count(all.len() + left_out));
    let more =
        (left_out > 0).then(|| Element::new("p", muted(format!("And {} more, on their own pages.", count(left_out)))));
    Ok(Card::new("Needs attention", html![all.into_iter().map(|concern| concern.line).collect::<Html>(), more])
        .aside(total))
}

async fn alerts(visit: &Visit) -> Result<Vec<Concern>, Problem> {
    let alerts = visit.cluster.alerts(&visit.caller).await?.into_iter();
    let here = alerts.filter(|alert| alert.namespace.as_ref().is_none_or(|namespace| *namespace == visit.namespace));
    let concern = |Alert { kind, subject, message, .. }| {
        let open = |path, label| Html::from(button(&visit.url(path), label));
        let cure = match kind.as_str() {
            "evictions_held" => html![
                visit.control(&visit.url_of("/service/release", &subject), "Release the hold"),
                button(&visit.url_of("/service", &subject), "Instances"),
            ],
            "clock_jumped" | "ids_refused" | "generator_ending" | "machine_ids_low" => open("/ids", "IDs"),
            "limit_members_silent" => button(&visit.url_of("/rule", &subject), "Rule").into(),
            "store_restored" => open("/audit", "Audit trail"),
            "stock_frozen" | "stock_damaged" => button(&visit.url_of("/stock", &subject), "Stock").into(),
            "document_rejected" | "document_overridden" => {
                let name_in = |kind: Kind| Some((kind, subject.strip_prefix(kind.plural())?.strip_prefix('/')?));
                let document = Kind::ALL.into_iter().find_map(name_in);
                document.map(|(kind, name)| button(&visit.url_of(&format!("/{kind}"), name), "Clients")).into()
            }
            _ => open("/servers", "Servers"),
        };
        Concern::new(Tone::Bad, format!("{kind} {subject}"), message, cure)
    };
    Ok(here.map(concern).collect())
}

/// A service with a hold has an alert already.
fn suspects(visit: &Visit, services: &[ServiceSummary]) -> Vec<Concern> {
    let troubled = services.iter().filter(|service| service.suspect > 0 && service.hold.is_none());
    let concern = |ServiceSummary { name, suspect, instances, .. }: &ServiceSummary| {
        let message = html![
            visit.name_link("/service", name),
            format!(" has {suspect} of {} suspect.", counted(instances, "instance"))
        ];
        Concern::new(
            Tone::Warning,
            format!("service {name}"),
            message,
            button(&visit.url_of("/service", name), "Instances"),
        )
    };
    troubled.map(concern).collect()
}

async fn lagging(visit: &Visit) -> Result<Vec<Concern>, Problem> {
    let (mut concerns, settled) = (Vec::new(), clock::now() - CONFIRM_WITHIN);
    for kind in [Kind::Switch, Kind::Rule, Kind::Config] {
        let mut latest = visit.all_documents(kind)?;
        if latest.len() > LATEST_PROVED {
            latest.select_nth_unstable_by_key(LATEST_PROVED, |document| Reverse(document.changed()));
            latest.truncate(LATEST_PROVED);
        }
        for document in latest {
            let Some(proof) = visit.proof(&document.address).await else { continue };
            let lagging = proof.clients.iter().filter(|client| client.state == ClientState::Lagging).count();
            if lagging == 0 || document.staged.as_ref().unwrap_or(&document.live).time > settled {
                continue;
            }
            let (address, url) = (&document.address, visit.document_url(&document.address));
            let message = html![
                format!("The {kind} "),
                link(&url, address.name.as_str()).class("name"),
                format!(" is not confirmed by {} of {}.", count(lagging), counted(proof.clients.len(), "client")),
            ];
            concerns.push(Concern::new(Tone::Warning, format!("lagging {address}"), message, button(&url, "Clients")));
        }
    }
    Ok(concerns)
}

fn degraded(visit: &Visit) -> Result<Vec<Concern>, Problem> {
    let mut concerns = Vec::new();
    for document in visit.all_documents(Kind::Switch)? {
        let (name, share) = (&document.address.name, state_of(&document).share());
        if share > Percent::NONE {
            let part = (share < Percent::ALL).then(|| format!(" for {share}% of keys"));
            let message = html![
                "The switch ",
                visit.name_link("/switch", name),
                " was degraded",
                part,
                " ",
                time(document.live.time),
                "."
            ];
            concerns.push(Concern::new(
                Tone::Warning,
                format!("degraded {name}"),
                message,
                toggle_control(visit, name, true),
            ));
        }
    }
    Ok(concerns)
}
