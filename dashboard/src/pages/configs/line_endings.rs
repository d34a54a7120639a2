//! A browser's editor turns every line ending into `\n`. This puts the file's own back.

use std::time::Duration;

use similar::{DiffTag, DiffableStr, TextDiff};

/// Past this, more lines count as edited, and get the file's usual ending.
const SEARCH_FOR: Duration = Duration::from_millis(100);

/// The file as text, unless an editor would damage it.
pub(super) fn editable(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// `edited`, with each untouched line as it is in `original`, and the others ending as most of its lines do.
pub(super) fn restored(original: &str, edited: &str) -> String {
    let lines = original.tokenize_lines();
    let as_shown = original.replace("\r\n", "\n").replace('\r', "\n");
    let ending = if 2 * original.matches("\r\n").count() > as_shown.matches('\n').count() { "\r\n" } else { "\n" };
    let (difference, typed) =
        (TextDiff::configure().timeout(SEARCH_FOR).diff_lines(as_shown.as_str(), edited), edited.tokenize_lines());
    let parts = difference.ops().iter().map(|op| match op.as_tag_tuple() {
        (DiffTag::Equal, old, _) => lines[old].concat(),
        (_, _, new) => typed[new].concat().replace('\n', ending),
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unedited_file_keeps_every_byte() {
        for file in ["", "a", "\na\n\n", "\u{feff}a\r\nb\r\n", "a\r\nb\nc\rd", "\r\r\n"] {
            assert_eq!(restored(file, &file.replace("\r\n", "\n").replace('\r', "\n")), file);
        }
    }

    #[test]
    fn an_edit_changes_only_its_own_lines() {
        assert_eq!(restored("a\r\nb\nc\r\nd\r\n", "a\nb\nC\nnew\nd\n"), "a\r\nb\nC\r\nnew\r\nd\r\n");
    }
}
