//! Which clients have applied a document.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use floodwall_model::DocumentName;
use floodwall_switches::{Address, ClientProof, ClientState, Document, Proof};
use futures_util::future::join_all;

use crate::pages::servers::{client_cell, silence};
use crate::ui::figures::count;
use crate::ui::{Card, Column, Html, Paged, Tone, badge, empty, html, link, meter, row, subline};
use crate::visit::Visit;

impl Visit {
    /// `None` for a document that was never written, and that no client follows.
    pub(in crate::pages) async fn proof(&self, address: &Address) -> Option<Proof> {
        self.documents.proof(&self.caller, address, Duration::ZERO).await.ok()
    }
}

fn tally(proof: &Proof) -> (Tone, String) {
    let is_rejected = proof.clients.iter().any(|client| client.state == ClientState::Rejected);
    let tone = match (is_rejected, proof.complete) {
        (true, _) => Tone::Bad,
        (false, true) => Tone::Good,
        (false, false) => Tone::Warning,
    };
    (tone, format!("applied on {} of {}", count(proof.applied), count(proof.clients.len())))
}

/// "applied on 41 of 42" for the latest changed of `documents`. Each asks every server about every client.
pub(in crate::pages) async fn recent_proofs(visit: &Visit, documents: &[Arc<Document>]) -> HashMap<DocumentName, Html> {
    const MOST_PROVED: usize = 8;
    let mut recent: Vec<_> = documents.iter().collect();
    recent.sort_by_key(|document| Reverse(document.changed()));
    let badges = recent.into_iter().take(MOST_PROVED).map(async |document| {
        let proof = visit.proof(&document.address).await.filter(|proof| !proof.clients.is_empty())?;
        let (tone, text) = tally(&proof);
        Some((document.address.name.clone(), link(&visit.document_url(&document.address), badge(tone, text)).into()))
    });
    join_all(badges.collect::<Vec<_>>()).await.into_iter().flatten().collect()
}

pub(in crate::pages) async fn proof_card(visit: &Visit, address: &Address) -> Card {
    const COLUMNS: &[Column] =
        &[Column::text("Client"), Column::state("State"), Column::short("Server").minor(), Column::number("Revision")];
    let Some(proof) = visit.proof(address).await.filter(|proof| !proof.clients.is_empty()) else {
        return Card::new("Clients", empty("", "No connected client follows it.", ""));
    };
    let (tone, text) = tally(&proof);
    let aside = html![meter(tone, proof.applied as u64, proof.clients.len() as u64), badge(tone, text)];
    let clients = Paged::new(visit, "clients", proof.clients, |one, search| {
        search.finds(&one.client.id) || search.finds(&one.client.app)
    });
    let table = clients.table(COLUMNS, |ClientProof { client, server, state, revision, staged, reason }| {
        let state = match state {
            ClientState::Rejected => badge(Tone::Bad, "rejected"),
            ClientState::Lagging => badge(Tone::Warning, "lagging"),
            ClientState::Overridden => badge(Tone::Warning, "overridden by a local file"),
            ClientState::Applied => badge(Tone::Good, "applied"),
        };
        let state = html![state, staged.then(|| badge(Tone::Info, "staged")), reason.map(subline)];
        row![&client.id; client_cell(&client), state, server.as_str(), revision.to_string()]
    });
    Card::new("Clients", html![silence(&proof.silent_servers), table]).aside(aside)
}
