//! What each door is held to, and whether it gets there.

use serde::{Deserialize, Serialize};

use super::{Entry, Role, Row, number};

/// Of the best peer's cost.
const LEAD: f64 = 0.5;
/// Of the bare handler's cost, where that alone is more than [`LEAD`] allows.
const NEAR_BARE: f64 = 1.2;
/// Of the bare handler's cost, where there is no peer.
const HOT_PATH: f64 = 1.5;
/// Two costs count as the same within this, since no two turns agree more closely.
const SAME: f64 = 1.1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Goal {
    /// The figure is only shown.
    None,
    /// Half the best peer's cost, or else close to the bare handler's.
    Lead,
    /// Twice the rate of the best peer that syncs.
    Durable,
    /// At most so many times the cost of the side with this name.
    Within(f64, String),
    AtMost(f64),
    AtLeast(f64),
    Between(f64, f64),
}

impl Goal {
    pub(crate) fn same_as(side: &str) -> Self {
        Self::Within(SAME, side.into())
    }
}

pub(super) struct Verdict {
    pub(super) goal: String,
    /// In the goal's own terms.
    pub(super) reached: f64,
    /// The cost over what the goal allows.
    pub(super) excess: f64,
}

impl Verdict {
    fn at_most(limit: f64, of: &str, reached: f64) -> Self {
        Self { goal: format!("≤ {} {of}", short(limit)), reached, excess: reached / limit }
    }

    fn at_least(limit: f64, of: &str, reached: f64) -> Self {
        Self { goal: format!("≥ {} {of}", short(limit)), reached, excess: limit / reached }
    }

    pub(super) fn is_met(&self) -> bool {
        // Nothing of nothing allowed is not a number, and is met.
        self.excess <= 1.0 || self.excess.is_nan()
    }
}

fn short(limit: f64) -> String {
    let text = number(limit);
    if text.contains('.') { text.trim_end_matches('0').into() } else { text }
}

impl Entry {
    fn rate(&self) -> f64 {
        self.sample.load.map_or(self.sample.figure, |load| load.calls_a_second)
    }
}

impl Row {
    /// None if the door has no goal, or the row lacks what its goal names.
    pub(super) fn verdict(&self, door: &Entry) -> Option<Verdict> {
        let Role::Ours(goal) = &door.role else { return None };
        let within = |times: f64, other: &Entry| {
            let of = format!("× {}", if other.role == Role::Bare { "bare" } else { &other.name });
            let ratio = door.sample.figure / other.sample.figure;
            if self.is_rate() {
                Verdict::at_least(1.0 / times, &of, ratio)
            } else {
                Verdict::at_most(times, &of, ratio)
            }
        };
        Some(match goal {
            Goal::None => return None,
            Goal::Lead => match (self.best_peer(), self.bare(door)) {
                (Some(peer), Some(bare)) if bare.sample.figure > LEAD * peer.sample.figure => within(NEAR_BARE, bare),
                (Some(peer), _) => within(LEAD, peer),
                (None, bare) => within(HOT_PATH, bare?),
            },
            Goal::Durable => {
                let syncing = self.peers().filter(|peer| peer.role == Role::SyncingPeer);
                let best = syncing.max_by(|a, b| a.rate().total_cmp(&b.rate()))?;
                Verdict::at_least(1.0 / LEAD, &format!("× rate of {}", best.name), door.rate() / best.rate())
            }
            Goal::Within(times, name) => {
                within(*times, self.entries.iter().find(|other| other.role != Role::Bare && other.name == *name)?)
            }
            Goal::AtMost(limit) => Verdict::at_most(*limit, &self.unit, door.sample.figure),
            Goal::Between(low, high) => {
                let reached = door.sample.figure;
                Verdict { goal: format!("{low} to {high}"), reached, excess: (low / reached).max(reached / high) }
            }
            Goal::AtLeast(limit) => Verdict::at_least(*limit, &self.unit, door.sample.figure),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(row: &Row) -> (String, bool) {
        let verdict = row.verdict(&row.entries[0]).unwrap();
        (verdict.goal.clone(), verdict.is_met())
    }

    #[test]
    fn the_bare_handler_sets_the_goal_only_where_a_peer_cannot() {
        let row = || Row::new("µs").ours("REST", Goal::Lead, 13.0).with("REST", Role::Bare, 10.0);
        assert_eq!(judge(&row()), ("≤ 1.5 × bare".into(), true));
        assert_eq!(judge(&row().with("slow", Role::Peer, 30.0)), ("≤ 0.5 × slow".into(), true));
        let both = row().with("slow", Role::Peer, 30.0).with("fast", Role::Peer, 19.0);
        assert_eq!(judge(&both), ("≤ 1.2 × bare".into(), false));
    }

    #[test]
    fn a_durable_write_is_held_only_to_peers_that_sync() {
        let row = |goal| {
            let ours = Row::new("buyers/s").ours("SDK", goal, 50.0);
            ours.with("memory", Role::Peer, 90.0).with("disk", Role::SyncingPeer, 20.0)
        };
        assert_eq!(judge(&row(Goal::Durable)), ("≥ 2 × rate of disk".into(), true));
        assert_eq!(judge(&row(Goal::Lead)), ("≥ 2 × memory".into(), false));
    }
}
