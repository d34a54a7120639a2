//! A namespace as one file, which is written as it is read.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use floodwall_access::{Caller, Charge, Pinned, Role};
use floodwall_model::documents::{ConfigFile, Entry, MAX_BODY_BYTES};
use floodwall_model::{Namespace, Problem};
use futures_util::{Stream, StreamExt, stream};
use serde_json::Value;

use crate::content::{off_runtime, runs};
use crate::{Bundle, Documents, Kind, Version};

/// The documents that are encoded together have this many bytes, unless there is only one.
const BYTES_PER_PART: usize = 64 * 1024;
/// YAML takes up to this many bytes for one of a document's.
const WIDEST_ESCAPE: usize = 6;

/// For the documents, and for one part.
type Charges = (Pinned, Charge);

fn part(kind: Kind, versions: &[Arc<Version>], is_first: bool) -> Result<Bytes, Problem> {
    let mut entries = BTreeMap::new();
    for (name, content) in versions.iter().filter_map(|live| Some((&live.name, live.content.as_ref()?))) {
        let entry = match kind {
            Kind::Switch => Entry::Switch(content.parse()?),
            Kind::Rule => Entry::Rule(content.parse::<Value>()?.into()),
            Kind::Config => Entry::Config(ConfigFile { format: content.format, bytes: content.body.to_vec() }),
            Kind::Plan => Entry::Plan(content.parse::<Value>()?.into()),
        };
        entries.insert(name.clone(), entry);
    }
    Ok(Bundle::yaml_of(kind, entries, is_first).into_bytes().into_boxed_slice().into())
}

impl Documents {
    /// The live documents of `namespace`, all as of one revision, as YAML. Keep the charges until it is sent.
    pub fn export(
        &self,
        caller: &Caller,
        namespace: &Namespace,
    ) -> Result<(impl Stream<Item = Result<Bytes, Problem>> + use<>, Charges), Problem> {
        caller.require(Role::Viewer, namespace)?;
        let by_kind = {
            let state = self.shelves.state.read();
            Kind::ALL.map(|kind| {
                let existing = state.shelf(namespace).row(kind).documents.values().filter(|it| it.exists());
                (kind, Vec::from_iter(existing.map(|document| document.live.clone())))
            })
        };
        let bodies = || by_kind.iter().flat_map(|(_, all)| all).flat_map(|live| &live.content).map(|it| &it.body);
        let largest_part = bodies().map(Bytes::len).sum::<usize>().min(MAX_BODY_BYTES);
        let charges = (caller.memory().pin(bodies())?, caller.memory().charge(WIDEST_ESCAPE * largest_part)?);

        let parts = by_kind.into_iter().flat_map(|(kind, versions)| {
            let weight = |live: &Arc<Version>| live.name.len() + live.body().len();
            // A kind without documents still has its heading.
            let mut parts: Vec<_> = runs(&versions, BYTES_PER_PART, weight).map(<[_]>::to_vec).collect();
            parts.resize(parts.len().max(1), Vec::new());
            parts.into_iter().enumerate().map(move |(at, some)| (kind, some, at == 0))
        });
        let encode =
            async |(kind, some, is_first): (_, Vec<_>, _)| off_runtime(move || part(kind, &some, is_first)).await?;
        Ok((stream::iter(parts).then(encode), charges))
    }
}
