//! What the data file says of itself, beside its keys.

use floodwall_model::Revision;
use redb::{ReadableTable, TableDefinition, TableError, WriteTransaction};

use super::files::FileId;
use crate::FORMAT_VERSION;

/// It has the name of format 1's table and another type, so that a release of that format writes nothing.
const TABLE: TableDefinition<&str, u64> = TableDefinition::new("state");
const FORMAT_1: TableDefinition<(), (u64, bool)> = TableDefinition::new("state");

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) format: u32,
    /// The newest revision.
    pub(super) revision: Revision,
    /// Whether the store was closed in order, so that the journal holds nothing more.
    pub(super) is_clean: bool,
    /// Ties the journal to this file. Format 1 has none, and reads as 0.
    pub(super) salt: u64,
    /// What is added to the revisions in rows, so that all can be raised without a write to each.
    pub(super) shift: u64,
    /// The file that this was written to. Format 1 does not say.
    pub(super) file: Option<FileId>,
}

impl Header {
    pub(super) const NEW: Self =
        Self { format: FORMAT_VERSION, revision: Revision::ZERO, is_clean: true, salt: 0, shift: 0, file: None };

    /// Nothing if no store was ever committed to the file.
    pub(super) fn read(write: &WriteTransaction) -> Result<Option<Self>, redb::Error> {
        let table = match write.open_table(TABLE) {
            Err(TableError::TableTypeMismatch { .. }) => {
                let state = write.open_table(FORMAT_1)?.get(())?.map(|state| state.value());
                write.delete_table(FORMAT_1)?;
                let header =
                    |(revision, is_clean)| Self { format: 1, revision: Revision(revision), is_clean, ..Self::NEW };
                return Ok(state.map(header));
            }
            table => table?,
        };
        let get = |name| table.get(name).map(|number| number.map(|number| number.value()));
        let Some(format) = get("format")? else { return Ok(None) };
        Ok(Some(Self {
            format: format as u32,
            revision: Revision(get("revision")?.unwrap_or(0)),
            is_clean: get("clean")? == Some(1),
            salt: get("salt")?.unwrap_or(0),
            shift: get("shift")?.unwrap_or(0),
            file: get("inode")?.zip(get("born")?).map(|(inode, born)| FileId { inode, born }),
        }))
    }

    pub(super) fn commit(&self, write: WriteTransaction) -> Result<(), redb::Error> {
        let Self { format, revision, is_clean, salt, shift, file } = *self;
        let numbers = [("format", format.into()), ("revision", revision.0), ("clean", is_clean.into())];
        let of_file = file.into_iter().flat_map(|FileId { inode, born }| [("inode", inode), ("born", born)]);
        let mut table = write.open_table(TABLE)?;
        for (name, number) in numbers.into_iter().chain([("salt", salt), ("shift", shift)]).chain(of_file) {
            table.insert(name, number)?;
        }
        drop(table);
        Ok(write.commit()?)
    }
}
