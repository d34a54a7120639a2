//! Backups: all keys without a lease, as of one revision, in a file that either back end can take.
//!
//! The file is lines of JSON: a header, a line for each key, and last the SHA-256 of all before it.

mod file;
mod restore;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use floodwall_model::{Revision, clock};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::file::BackupFile;
pub use self::restore::Restore;
use crate::identity::OWN_KEYS;
use crate::lineage::signing_key;
use crate::snapshot::Scan;
use crate::{Entry, Error, FORMAT_VERSION, Key, Snapshot, Store};

/// What a backup is of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupHeader {
    /// The format version of the keys and values.
    pub floodwall_backup: u32,
    /// The ID of the store.
    pub store_id: String,
    /// The revision that it shows.
    pub revision: Revision,
    /// When it was made.
    pub time: DateTime<Utc>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Line {
    Key { key: String, revision: Revision, base64: String },
    End { sha256: String },
}

fn append(chunk: &mut Vec<u8>, line: &impl Serialize) {
    serde_json::to_writer(&mut *chunk, line).expect("lines serialise without error");
    chunk.push(b'\n');
}

impl Store {
    /// A backup file, in chunks. Writes may go on meanwhile.
    pub async fn backup(&self) -> Result<impl Stream<Item = Result<Bytes, Error>> + use<>, Error> {
        let snapshot = self.snapshot().await?;
        let (store_id, revision) = (self.id().to_owned(), snapshot.revision());
        let mut header = Vec::new();
        append(&mut header, &BackupHeader { floodwall_backup: FORMAT_VERSION, store_id, revision, time: clock::now() });
        let start = (snapshot, Scan::new(Key::new("")), Sha256::new_with_prefix(&header));
        Ok(stream::iter([Ok(header.into())]).chain(stream::try_unfold(Some(start), next_chunk)))
    }
}

type Position = Option<(Snapshot, Scan, Sha256)>;

async fn next_chunk(position: Position) -> Result<Option<(Bytes, Position)>, Error> {
    let Some((snapshot, mut scan, mut digest)) = position else { return Ok(None) };
    let mut chunk = Vec::new();
    let Some(entries) = scan.next(&*snapshot.reader).await? else {
        append(&mut chunk, &Line::End { sha256: hex::encode(digest.finalize()) });
        return Ok(Some((chunk.into(), None)));
    };
    for Entry { key, value, modified, lease } in entries {
        // What has a lease belongs to a running process, which writes it again.
        if lease.is_none() && (key.root() != OWN_KEYS || key == signing_key()) {
            append(
                &mut chunk,
                &Line::Key { key: key.to_string(), revision: modified, base64: BASE64_STANDARD.encode(value) },
            );
        }
    }
    digest.update(&chunk);
    Ok(Some((chunk.into(), Some((snapshot, scan, digest)))))
}
