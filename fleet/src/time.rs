//! The servers' common time. A server that starts checks its clock against those that already run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use floodwall_model::Alert;
use floodwall_model::clock::{self, TOLERANCE};
use futures_util::future::join_all;
use humantime::format_duration;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::questions::{decode, encode};
use crate::servers::Member;
use crate::{Peers, Question};

const ANSWER_WITHIN: Duration = Duration::from_secs(1);
/// How long a start waits for earlier servers that are all silent. They may be starting too, or dead.
const WAIT_AT_START: Duration = Duration::from_secs(2);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A wall clock that has stepped more recently than this confirms nothing.
const SETTLED_AFTER: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct WhatTime;

impl Question for WhatTime {
    const TOPIC: &'static str = "time";
    /// `None` from a server that doubts its own clock.
    type Answer = Option<Reading>;
}

#[derive(Serialize, Deserialize)]
struct Reading {
    time: DateTime<Utc>,
    /// Its wall clock, unless that has stepped lately.
    wall: Option<DateTime<Utc>>,
}

/// How far another server's [`Reading`] is ahead of this one's clock. It is zero where they agree.
#[derive(Clone, Copy)]
struct Offsets {
    time: TimeDelta,
    wall: Option<TimeDelta>,
}

/// How far to move this server's clock, if any other has told the time.
fn correction(mut others: Vec<Offsets>) -> Option<TimeDelta> {
    others.sort_by_key(|other| other.time.abs());
    let median = others.get(others.len().checked_sub(1)? / 2)?.time;
    // When all wall clocks agree, the common time is what is wrong. Taking it would carry it through every restart.
    let is_confirmed = others.iter().all(|other| other.wall.is_some_and(|wall| wall.is_zero()));
    Some(if is_confirmed { TimeDelta::zero() } else { median })
}

/// Keeps the [server clock](clock::server) in agreement with the other servers'.
pub struct ClusterTime(Arc<Peers>);

impl ClusterTime {
    /// Tells the time to the servers that ask.
    pub fn new(peers: Arc<Peers>) -> Arc<Self> {
        peers.on(|WhatTime| {
            let (steps, time) = (clock::server().observe(), clock::now());
            let wall = steps.since_step.is_none_or(|calm| calm >= SETTLED_AFTER).then(|| time + steps.gap);
            clock::server().is_anchored().then_some(Reading { time, wall })
        });
        Arc::new(Self(peers))
    }

    /// Anchors the clock at the time of the servers that joined earlier, if any tells it. Call it after joining,
    /// and before anything reads the clock.
    pub async fn agree(&self) {
        let started = Instant::now();
        while !self.compare_with(self.0.servers.seniors()).await && started.elapsed() < WAIT_AT_START {
            sleep(ASK_AGAIN_AFTER).await;
        }
    }

    /// Until `stop`, has a server that doubts its own clock take the time of any other that has come since.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let checking = async {
            while !clock::server().is_anchored() {
                self.compare_with(self.0.servers.others()).await;
                sleep(CHECK_EVERY).await;
            }
            std::future::pending::<()>().await;
        };
        stop.run_until_cancelled(checking).await;
    }

    /// An alert while the wall clock disagrees with the time that this server goes by.
    pub fn alerts(&self) -> Vec<Alert> {
        let (node, gap) = (self.0.servers.node(), clock::server().observe().gap);
        let alert = || {
            let size = format_duration(Duration::from_secs(gap.num_seconds().unsigned_abs()));
            let side = if gap > TimeDelta::zero() { "ahead of" } else { "behind" };
            let message = format!(
                "The system clock of server {node} is {size} {side} the time that its IDs and deadlines go by, {}. \
                 Mend the clock. If the clock is right, see that every server's is, and restart them in turn.",
                clock::now().format("%F %T UTC"),
            );
            Alert { kind: "clock_jumped".into(), namespace: None, subject: node.to_string(), message }
        };
        (gap.abs() > TOLERANCE).then(alert).into_iter().collect()
    }

    /// Returns false if there are `members` and all are silent.
    async fn compare_with(&self, members: Vec<Arc<Member>>) -> bool {
        let answers: Vec<_> = join_all(members.iter().map(|it| self.ask(it))).await.into_iter().flatten().collect();
        let is_answered = members.is_empty() || !answers.is_empty();
        match correction(answers.into_iter().flatten().collect()) {
            None => {}
            Some(ahead) if ahead.is_zero() => clock::server().anchor(),
            Some(ahead) => {
                tracing::warn!(
                    by_ms = -ahead.num_milliseconds(),
                    "the system clock differs from the other servers' time; going by theirs"
                );
                clock::server().anchor_ahead(ahead);
            }
        }
        is_answered
    }

    /// `None` if `member` is silent.
    async fn ask(&self, member: &Member) -> Option<Option<Offsets>> {
        let (sent, asking) =
            (Instant::now(), (self.0.transport)(member.record.ask(WhatTime::TOPIC, encode(&WhatTime))));
        let reading: Option<Reading> = decode(&timeout(ANSWER_WITHIN, asking).await.ok()?.ok()?).ok()?;
        // The other server read its clock at some point of the round trip.
        let margin = TimeDelta::from_std(sent.elapsed() / 2).ok()?;
        let midway = clock::now() - margin;
        let offset =
            |time| Some(time - midway).filter(|offset: &TimeDelta| offset.abs() > TOLERANCE).unwrap_or_default();
        Some(reading.map(|Reading { time, wall }| Offsets { time: offset(time), wall: wall.map(offset) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours_to_move(others: &[(i64, Option<i64>)]) -> Option<i64> {
        let offsets = |&(time, wall): &(i64, Option<i64>)| Offsets {
            time: TimeDelta::hours(time),
            wall: wall.map(TimeDelta::hours),
        };
        correction(others.iter().map(offsets).collect()).map(|ahead| ahead.num_hours())
    }

    #[test]
    fn a_server_takes_the_time_of_most_others_and_keeps_its_own_in_a_tie() {
        assert_eq!(hours_to_move(&[]), None);
        assert_eq!(hours_to_move(&[(-9, Some(-9))]), Some(-9));
        assert_eq!(hours_to_move(&[(5, Some(5)), (0, Some(0)), (5, Some(5))]), Some(5));
        assert_eq!(hours_to_move(&[(-5, Some(-5)), (0, Some(0))]), Some(0));
    }

    #[test]
    fn a_wrong_common_time_is_left_only_once_every_wall_clock_has_settled_on_another() {
        assert_eq!(hours_to_move(&[(7, Some(0)), (7, Some(0))]), Some(0));
        assert_eq!(hours_to_move(&[(7, Some(0)), (7, Some(7))]), Some(7));
        assert_eq!(hours_to_move(&[(7, Some(0)), (7, None)]), Some(7));
    }
}
