//! Reads a backup file, and checks all of it before any of it is used. These calls block.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use floodwall_model::Revision;
use sha2::{Digest, Sha256};

use super::{BackupHeader, Line};
use crate::identity::check_format;
use crate::{Error, Key, Op, Txn};

const LONGEST_LINE: u64 = 2 * Txn::MAX_BYTES as u64;

type Fault = Box<dyn std::error::Error>;

/// A backup file that is whole.
pub struct BackupFile {
    header: BackupHeader,
    lines: BufReader<File>,
    /// Each key's revision and where its line starts, oldest first.
    pub(super) index: Vec<(Revision, u64)>,
}

/// The next line, and the bytes that it took. The line always ends in one `\n`, however the file was saved.
fn next_line(lines: &mut BufReader<File>) -> Result<(String, u64), Fault> {
    let mut line = String::new();
    let length = lines.take(LONGEST_LINE).read_line(&mut line)?;
    if length == 0 {
        return Err("the file ends early".into());
    }
    Ok((format!("{}\n", line.trim_start_matches('\u{feff}').trim_end()), length as u64))
}

fn put(key: String, base64: &str) -> Result<Op, Fault> {
    Ok(Op::Put { key: Key::from_stored(key), value: BASE64_STANDARD.decode(base64)?.into(), lease: None })
}

impl BackupFile {
    /// Opens and checks the file at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let refuse = |cause: String| Error::CannotOpen(format!("cannot use the backup {}: {cause}", path.display()));
        let mut lines = BufReader::new(File::open(path).map_err(|cause| refuse(cause.to_string()))?);
        let first = next_line(&mut lines).ok();
        let first =
            first.and_then(|(text, length)| Some((serde_json::from_str::<BackupHeader>(&text).ok()?, text, length)));
        let (header, text, length) =
            first.ok_or_else(|| refuse("it does not start as a Floodwall backup does".into()))?;
        check_format(header.floodwall_backup).map_err(|newer| refuse(newer.to_string()))?;

        let mut backup = Self { header, lines, index: Vec::new() };
        let checked = backup.check(Sha256::new_with_prefix(text), length);
        checked
            .map_err(|cause| refuse(format!("it is damaged at or before line {}: {cause}", backup.index.len() + 2)))?;
        backup.index.sort_unstable();
        Ok(backup)
    }

    fn check(&mut self, mut digest: Sha256, mut position: u64) -> Result<(), Fault> {
        loop {
            let (text, length) = next_line(&mut self.lines)?;
            match serde_json::from_str(&text).map_err(|_| "the line is neither a key nor the end")? {
                Line::Key { key, revision, base64 } => {
                    put(key, &base64).map(|_| self.index.push((revision, position)))?
                }
                Line::End { sha256 } if sha256 != hex::encode(digest.clone().finalize()) => {
                    return Err("the checksum does not match".into());
                }
                Line::End { .. } if self.lines.fill_buf()?.trim_ascii().is_empty() => return Ok(()),
                Line::End { .. } => return Err("there is more after its end".into()),
            }
            digest.update(text);
            position += length;
        }
    }

    /// What it is of.
    pub fn header(&self) -> &BackupHeader {
        &self.header
    }

    /// How many keys it holds.
    pub fn keys(&self) -> usize {
        self.index.len()
    }

    /// The values of the keys that are `wanted`.
    pub fn values(&mut self, wanted: impl Fn(&Key) -> bool) -> Result<BTreeMap<Key, Bytes>, Error> {
        let (mut positions, mut values) = (Vec::from_iter(self.index.iter().map(|(_, at)| *at)), BTreeMap::new());
        positions.sort_unstable();
        for position in positions {
            if let Op::Put { key, value, .. } = self.put_at(position)?
                && wanted(&key)
            {
                values.insert(key, value);
            }
        }
        Ok(values)
    }

    pub(super) fn put_at(&mut self, position: u64) -> Result<Op, Error> {
        let mut read = || -> Result<Op, Fault> {
            // Unlike a plain seek, this keeps the buffer.
            let distance = position.cast_signed() - self.lines.stream_position()?.cast_signed();
            self.lines.seek_relative(distance)?;
            let Line::Key { key, base64, .. } = serde_json::from_str(&next_line(&mut self.lines)?.0)? else {
                return Err("it has changed since it was checked".into());
            };
            put(key, &base64)
        };
        read().map_err(|cause| Error::CannotOpen(format!("cannot read the backup: {cause}")))
    }
}
