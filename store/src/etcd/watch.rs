//! One watch on the whole prefix, as a stream of whole changes.

use std::sync::Arc;

use etcd_client::proto::PbEvent;
use etcd_client::{EventType, WatchOptions, WatchResponse};
use floodwall_model::Revision;
use futures_util::{StreamExt, TryStreamExt, future};

use super::epoch::Epoch;
use super::members::{Members, Repeat, describe};
use crate::{Change, Changes, Error, Event};

pub(super) async fn open(members: &Members, epoch: Arc<Epoch>, after: Revision) -> Result<Changes, Error> {
    // Older etcd releases miss a delete when a watch starts exactly at the compacted revision, so this one
    // starts a revision early and drops what it has seen.
    let start = epoch.keyspace.own(after).ok_or(Error::Compacted)?.max(1);
    let options = &WatchOptions::new().with_prefix().with_start_revision(start);
    let prefix = &epoch.keyspace.path("");
    let opened = members.call(Repeat::Freely, |member| async move {
        Ok((member.watch().watch(&**prefix, Some(options.clone())).await?, member.dropped.clone()))
    });
    let (replies, member_dropped) = opened.await?;
    let epoch_over = epoch.over.clone().cancelled_owned();
    Ok(replies
        .map(move |reply| changes(&epoch, reply.map_err(|error| Error::Unavailable(describe(&error)))?, after))
        .try_filter(|changes| future::ready(!changes.is_empty()))
        .take_until(member_dropped.cancelled_owned())
        .take_until(epoch_over)
        .boxed())
}

fn changes(epoch: &Epoch, reply: WatchResponse, after: Revision) -> Result<Vec<Change>, Error> {
    // Both of these arrive as successful replies, and leave the stream open and silent.
    if reply.compact_revision() > 0 {
        return Err(Error::Compacted);
    }
    if reply.canceled() {
        return Err(Error::Unavailable(format!("etcd cancelled the watch: {}", reply.cancel_reason())));
    }
    let mut changes = Vec::<Change>::new();
    for PbEvent { r#type, kv, .. } in reply.0.events {
        let Some(entry) = kv.map(|stored| epoch.keyspace.entry(stored)).filter(|entry| entry.modified > after) else {
            continue;
        };
        let revision = entry.modified;
        if entry.key == epoch.key {
            if r#type == EventType::Delete as i32 {
                return Err(Error::Compacted);
            }
            epoch.saw(revision);
            continue;
        }
        let event = if r#type == EventType::Delete as i32 { Event::Delete(entry.key) } else { Event::Put(entry) };
        match changes.last_mut() {
            Some(change) if change.revision == revision => change.events.push(event),
            _ => changes.push(Change { revision, events: vec![event] }),
        }
    }
    Ok(changes)
}
