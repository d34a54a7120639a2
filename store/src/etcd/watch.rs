//! One watch on the whole prefix, as a stream of whole changes.

use std::sync::Arc;

use etcd_client::proto::PbEvent;
use etcd_client::{EventType, WatchOptions, WatchResponse};
use floodwall_model::Revision;
use futures_util::{StreamExt, TryStreamExt, future};

use super::keyspace::Keyspace;
use super::members::{Members, Repeat, describe};
use crate::{Change, Changes, Error, Event};

pub(super) async fn open(members: Arc<Members>, keyspace: Keyspace, after: Revision) -> Result<Changes, Error> {
    // Older etcd releases miss a delete when a watch starts exactly at the compacted revision, so this one
    // starts a revision early and drops what it has seen.
    let options = &WatchOptions::new().with_prefix().with_start_revision(after.0.max(1).cast_signed());
    let prefix = &keyspace.path("");
    let opened = members.call(Repeat::Freely, |member| async move {
        Ok((member.watch().watch(&**prefix, Some(options.clone())).await?, member.dropped.clone()))
    });
    let (replies, member_dropped) = opened.await?;
    Ok(replies
        .map(move |reply| changes(&keyspace, reply.map_err(|error| Error::Unavailable(describe(&error)))?, after))
        .try_filter(|changes| future::ready(!changes.is_empty()))
        .take_until(member_dropped.cancelled_owned())
        .boxed())
}

fn changes(keyspace: &Keyspace, reply: WatchResponse, after: Revision) -> Result<Vec<Change>, Error> {
    // Both of these arrive as successful replies, and leave the stream open and silent.
    if reply.compact_revision() > 0 {
        return Err(Error::Compacted);
    }
    if reply.canceled() {
        return Err(Error::Unavailable(format!("etcd cancelled the watch: {}", reply.cancel_reason())));
    }
    let mut changes = Vec::<Change>::new();
    for PbEvent { r#type, kv, .. } in reply.0.events {
        let Some(entry) = kv.map(|stored| keyspace.entry(stored)).filter(|entry| entry.modified > after) else {
            continue;
        };
        let revision = entry.modified;
        let event = if r#type == EventType::Delete as i32 { Event::Delete(entry.key) } else { Event::Put(entry) };
        match changes.last_mut() {
            Some(change) if change.revision == revision => change.events.push(event),
            _ => changes.push(Change { revision, events: vec![event] }),
        }
    }
    Ok(changes)
}
