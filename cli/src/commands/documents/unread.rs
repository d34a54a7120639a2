//! Warns that a switch which was just set steers nothing, as when its name is mistyped.

use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;
use tokio::time::timeout;

use super::write::Target;

/// The change is made by now, and an operator in an incident must not be kept waiting for advice.
const ADVISE_WITHIN: Duration = Duration::from_secs(3);
const MOST_SUGGESTED: usize = 3;
/// From 0 to 1. One slip in a name of three letters is still within it.
const LEAST_LIKENESS: f64 = 0.65;

pub(super) async fn warn(switch: &Target<'_>) {
    if let Ok(Ok(Some(warning))) = timeout(ADVISE_WITHIN, warning(switch)).await {
        eprintln!("warning: {warning}");
    }
}

async fn warning(switch @ Target { remote, kind, name }: &Target<'_>) -> Result<Option<String>> {
    let only_it = [("prefix", name.as_str()), ("limit", "1")];
    let listed: Value =
        remote.send(Method::GET, &["switches"], |request| request.query(&only_it)).await?.json().await?;
    if listed["items"][0]["last_read"].is_string() {
        return Ok(None);
    }
    let history: Value =
        switch.send(Method::GET, Some("history"), |request| request.query(&[("limit", 2)])).await?.json().await?;
    let mut warning = match history["items"][1] {
        Value::Null => format!("the switch {name} is new, and no client has read it, so this changes nothing yet."),
        _ => format!("no client has read the switch {name}, so this changes nothing yet."),
    };
    let all = super::list(remote, *kind, "").await?;
    let alike = alike(name, all.iter().filter_map(|other| other["name"].as_str()));
    if !alike.is_empty() {
        warning += &format!(" Did you mean {}?", alike.join(" or "));
    }
    Ok(Some(warning))
}

/// The `names` that `typed` may have been meant as, the likeliest first.
fn alike<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let folded = typed.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let spelling = strsim::normalized_damerau_levenshtein(&folded, &name);
        if name.contains(&folded) { spelling.max(LEAST_LIKENESS) } else { spelling }
    };
    let scored = names.filter(|name| *name != typed).map(|name| (likeness(name), name));
    let mut close: Vec<_> = scored.filter(|(likeness, _)| *likeness >= LEAST_LIKENESS).collect();
    close.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    close.into_iter().take(MOST_SUGGESTED).map(|(_, name)| name).collect()
}
