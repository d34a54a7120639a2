//! Cluster mode, in which Sentinel's token server counts for flow and param-flow rules.

use super::draft::{Draft, Omission, SECOND_MS};
use crate::sentinel::file::Entry;

pub struct Cluster {
    /// Whether `count` is for the fleet, rather than for each connected client.
    global: bool,
    window_ms: u64,
}

impl Cluster {
    /// None unless the rule is in cluster mode.
    pub fn of(entry: &Entry) -> Result<Option<Self>, Omission> {
        if entry.flag("clusterMode")? != Some(true) {
            return Ok(None);
        }
        let config = entry.object("clusterConfig")?;
        let config = config.ok_or_else(|| Omission::invalid("`clusterMode` needs a `clusterConfig`"))?;
        config.at_least(1, "flowId", 0)?;
        config.choice("strategy", 0, 0)?;
        let window_ms = config.at_least(1, "windowIntervalMs", SECOND_MS)?;
        if !window_ms.is_multiple_of(config.at_least(1, "sampleCount", 10)?) {
            return Err(Omission::invalid("`windowIntervalMs` must be a multiple of `sampleCount`"));
        }
        Ok(Some(Self { global: config.choice("thresholdType", 1, 0)? == 1, window_ms }))
    }

    /// The calls in a window. A `count` is for a second, whatever the window.
    pub fn in_window(&self, count: f64) -> f64 {
        // The nudge keeps 100/3 a second for 3 seconds from rounding down to 99.
        (count * self.window_ms as f64 / SECOND_MS as f64 + 1e-6).floor()
    }

    pub fn rate(&self, count: f64) -> Draft {
        self.scope(Draft::window(self.in_window(count), self.window_ms))
    }

    pub fn scope(&self, limit: Draft) -> Draft {
        if self.global {
            limit.with("scope", "fleet").note(
                "with no server in reach each client enforces its share of the limit, \
                 where Sentinel's enforce all of it, or nothing",
            )
        } else {
            limit.note(
                "Sentinel pools `count` for each connected client; here each instance has `count` to itself, \
                 so the total is the same, but a busy instance cannot use what an idle one leaves",
            )
        }
    }
}
