//! Consul's KV store, which is our configs.

use std::iter::once;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use floodwall_access::{Account, Role};
use floodwall_api::bridging::{Json, JsonParts, Parts, Path, RawBody, Reply};
use floodwall_model::documents::MAX_BODY_BYTES;
use floodwall_model::{DocumentName, Problem, ProblemKind, Revision};
use floodwall_switches::{Address, Document, Expect, Kind, Page, Selection, WriteOptions};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{StatusCode, header};
use serde::Deserialize;

use super::call::{Call, indexed};
use super::{Consul, Rooms, sentinel_view};

/// Consul's API has no pages, so one reply must hold all that lies under a prefix.
const MOST_KEYS: usize = 10_000;
const MOST_BYTES: usize = 64 << 20;
/// A value is encoded this much at a time. Base64 needs a multiple of three.
const BYTES_PER_PIECE: usize = 3 * 1024;
const DELETIONS_AT_ONCE: usize = 16;

pub(super) fn routes() -> Router<Arc<Consul>> {
    let calls = get(read).put(write).delete(delete);
    Router::new().route("/v1/kv/", calls.clone()).route("/v1/kv/{*key}", calls)
}

#[derive(Deserialize)]
struct Key {
    #[serde(default)]
    key: String,
}

pub(super) struct Entry {
    pub(super) key: String,
    pub(super) value: Bytes,
    pub(super) revision: Revision,
}

impl Entry {
    fn of(document: &Document) -> Self {
        Self { key: document.address.name.to_string(), value: document.live.body(), revision: document.live.revision }
    }

    /// Its JSON object, up to the base64 of its value.
    fn up_to_value(&self, is_first: bool) -> Bytes {
        let Self { key, value, revision } = self;
        let (comma, key) = (if is_first { "" } else { "," }, serde_json::Value::from(&**key));
        let indexes = format_args!(r#""LockIndex":0,"CreateIndex":{revision},"ModifyIndex":{revision}"#);
        let start = if value.is_empty() { "null" } else { "\"" };
        format!(r#"{comma}{{"Key":{key},"Flags":0,{indexes},"Value":{start}"#).into()
    }
}

/// `entries` as a JSON list, which is encoded as it is read.
fn pairs(entries: Vec<Entry>, account: &Account) -> Result<Parts, Problem> {
    let pinned = account.pin(entries.iter().map(|entry| &entry.value))?;
    let pairs: Vec<_> = entries.into_iter().zip(0..).map(|(it, at)| (it.up_to_value(at == 0), it.value)).collect();
    let charge = account.charge(pairs.iter().map(|pair| size_of_val(pair) + pair.0.len()).sum())?;
    let end = |value: &Bytes| Bytes::from_static(if value.is_empty() { b"}" } else { b"\"}" });
    let lengths = pairs.iter().map(|(start, value)| start.len() + value.len().div_ceil(3) * 4 + end(value).len());
    let length = "[]".len() + lengths.sum::<usize>();
    // They stay to the end, since their charges are known by their addresses.
    let parts = (0..pairs.len()).flat_map(move |at| {
        let (start, value) = pairs[at].clone();
        let (end, pieces) = (end(&value), (0..value.len()).step_by(BYTES_PER_PIECE));
        let encode = move |from| BASE64_STANDARD.encode(&value[from..value.len().min(from + BYTES_PER_PIECE)]).into();
        once(start).chain(pieces.map(encode)).chain(once(end))
    });
    Ok(Parts::new(length, once("[".into()).chain(parts).chain(once("]".into())), (pinned, charge)))
}

fn address(call: &Call, key: &str) -> Result<Address, Problem> {
    Ok(Address { namespace: call.namespace.clone(), kind: Kind::Config, name: DocumentName::in_field("key", key)? })
}

fn too_much(limit: String) -> Problem {
    Problem::new(ProblemKind::TooLarge, format!("more than {limit} lie under this prefix; name a longer one"))
}

impl Consul {
    /// The selected keys in order, and the last change to them.
    fn entries(&self, call: &Call, selection: Selection<'_>) -> Result<(Revision, Vec<Entry>), Problem> {
        match selection {
            Selection::Name(key) if sentinel_view::holds(key) => {
                let (revision, entries) = self.sentinel.entries(&self.documents, call, key)?;
                Ok((revision, entries.into_iter().filter(|entry| entry.key == key).collect()))
            }
            Selection::Prefix(prefix) if sentinel_view::holds(prefix) => {
                self.sentinel.entries(&self.documents, call, prefix)
            }
            Selection::Name(key) => {
                let document = self.documents.get(&call.caller, &address(call, key)?)?;
                Ok((document.live.revision, Vec::from_iter(document.exists().then(|| Entry::of(&document)))))
            }
            Selection::Prefix(prefix) => {
                let page = Page { prefix, limit: Some(MOST_KEYS), ..Page::default() };
                let listing = self.documents.list(&call.caller, &call.namespace, Kind::Config, page)?;
                if listing.more {
                    return Err(too_much(format!("{MOST_KEYS} keys")));
                }
                Ok((listing.revision, listing.items.iter().map(|document| Entry::of(document)).collect()))
            }
        }
    }
}

async fn read(State(consul): Rooms, call: Call, Path(Key { key }): Path<Key>) -> Reply<Response> {
    let (keys_only, recurse) = (call.flag("keys")?, call.flag("recurse")?);
    let selection = if keys_only || recurse { Selection::Prefix(&key) } else { Selection::Name(&key) };
    let (kind, watched) =
        if sentinel_view::holds(&key) { (Kind::Rule, Selection::Prefix("")) } else { (Kind::Config, selection) };
    call.block(&consul.holds, |after| consul.documents.changed(&call.namespace, kind, watched, after)).await?;

    let (revision, entries) = consul.entries(&call, selection)?;
    let reply = if entries.is_empty() && !(keys_only && key.is_empty()) {
        StatusCode::NOT_FOUND.into_response()
    } else if keys_only {
        Json(names(&entries, key.len(), call.text("separator").as_deref())).into_response()
    } else if !recurse && call.flag("raw")? {
        // The dashboard shares this origin, so a browser must never take a value for a page.
        ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], entries[0].value.clone()).into_response()
    } else if entries.iter().map(|entry| entry.value.len()).sum::<usize>() > MOST_BYTES {
        return Err(too_much(format!("{} MiB", MOST_BYTES >> 20)).into());
    } else {
        JsonParts(pairs(entries, call.caller.memory())?).into_response()
    };
    Ok(indexed(revision, reply))
}

/// The keys, each cut after the first `separator` that follows the prefix.
fn names<'a>(entries: &'a [Entry], prefix_length: usize, separator: Option<&str>) -> Vec<&'a str> {
    let cut = |key: &'a str| {
        let end = separator.and_then(|it| Some(prefix_length + key[prefix_length..].find(it)? + it.len()));
        &key[..end.unwrap_or(key.len())]
    };
    let mut names: Vec<_> = entries.iter().map(|entry| cut(&entry.key)).collect();
    names.dedup();
    names
}

fn write_options(call: &Call, key: &str) -> Result<WriteOptions, Problem> {
    call.caller.require(Role::Operator, &call.namespace)?;
    if sentinel_view::holds(key) {
        return Err(Problem::new(ProblemKind::Forbidden, "this key shows Floodwall's rules; edit those instead"));
    }
    if call.all("cas").any(|index| index.is_empty()) {
        return Err(Problem::invalid("cas", "must not be empty"));
    }
    let expect = call.number("cas")?.map_or(Expect::Anything, |index| Expect::Revision(Revision(index)));
    Ok(WriteOptions { expect, ..WriteOptions::default() })
}

/// To Consul's clients, a lost race is an answer and not an error.
fn has_won(written: Result<Document, Problem>) -> Result<bool, Problem> {
    match written {
        Ok(_) | Err(Problem { kind: ProblemKind::NotFound, .. }) => Ok(true),
        Err(Problem { kind: ProblemKind::Outdated, .. }) => Ok(false),
        Err(problem) => Err(problem),
    }
}

async fn write(
    State(consul): Rooms,
    call: Call,
    Path(Key { key }): Path<Key>,
    RawBody(body): RawBody<MAX_BODY_BYTES>,
) -> Reply<Json<bool>> {
    let options = write_options(&call, &key)?;
    if call.number("flags")?.is_some_and(|flags| flags != 0) {
        return Err(Problem::invalid("flags", "are not kept, so they must be 0").into());
    }
    Ok(Json(has_won(consul.documents.put(&call.caller, &address(&call, &key)?, body, None, &options).await)?))
}

async fn delete(State(consul): Rooms, call: Call, Path(Key { key }): Path<Key>) -> Reply<Json<bool>> {
    let options = write_options(&call, &key)?;
    let delete =
        async |key: String| has_won(consul.documents.delete(&call.caller, &address(&call, &key)?, &options).await);
    if !call.flag("recurse")? {
        return Ok(Json(delete(key).await?));
    }
    if options.expect != Expect::Anything {
        return Err(Problem::invalid("cas", "cannot be combined with `recurse`").into());
    }
    let deletions: Vec<_> =
        consul.entries(&call, Selection::Prefix(&key))?.1.into_iter().map(|entry| delete(entry.key)).collect();
    stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE).try_collect::<Vec<_>>().await?;
    Ok(Json(true))
}
