//! The difference between two versions, as people read it.

use std::borrow::Cow;
use std::time::Duration;

use similar::TextDiff;

use crate::{Content, Kind};

/// Past this the difference is still right, but no longer the shortest.
const SEARCH_FOR: Duration = Duration::from_millis(100);
pub(crate) const LONGEST_DIFF: usize = 64 * 1024;

fn text(kind: Kind, content: Option<&Content>) -> Option<Cow<'_, str>> {
    match content {
        None => Some("".into()),
        Some(content) if kind == Kind::Config => str::from_utf8(&content.body).ok().map(Cow::from),
        Some(content) => content.parse::<serde_json::Value>().ok().map(|fields| format!("{fields:#}\n").into()),
    }
}

/// A unified diff without file names, cut after 64 KiB. No content stands for a document that does not exist.
pub fn unified_diff(kind: Kind, old: Option<&Content>, new: Option<&Content>) -> String {
    let [old_format, new_format] = [old, new].map(|content| content.and_then(|content| content.format));
    let [old_body, new_body] = [old, new].map(|content| content.map_or(&[][..], |content| &content.body));
    let mut diff = String::new();
    if old_format != new_format {
        let [from, to] = [old_format, new_format].map(|format| format.map_or("unset", |format| format.as_str()));
        diff += &format!("The format changes from {from} to {to}.\n");
    }
    match (text(kind, old), text(kind, new)) {
        _ if old_body == new_body => {}
        (Some(old), Some(new)) => {
            diff += &TextDiff::configure().timeout(SEARCH_FOR).diff_lines(&*old, &*new).unified_diff().to_string()
        }
        _ => diff += &format!("Binary content changes from {} to {} bytes.\n", old_body.len(), new_body.len()),
    }
    if diff.len() > LONGEST_DIFF {
        diff.truncate(diff.floor_char_boundary(LONGEST_DIFF));
        diff += "\nThe rest of the difference is left out.\n";
    }
    diff.shrink_to_fit();
    diff
}
