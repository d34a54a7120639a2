//! A switch in memory: one atomic word.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use chrono::{DateTime, Utc};
use floodwall_model::DocumentName;
use floodwall_model::documents::{Buckets, Percent};
use serde::Deserialize;

use super::Kind;
use super::gate::{Gate, Update};
use crate::{Client, Error};

/// How many of the 10,000 buckets are degraded.
const SHARE: u32 = 0xffff;
/// Code has read it. The bit stays set until the next report is due, so that nearly all reads write nothing.
const READ: u32 = 1 << 16;
/// Code has read it as degraded.
const EXERCISED: u32 = 1 << 17;
const CHANGING: u32 = 1 << 18;

/// A switch's body. It ignores the fields that it has no use for.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Setting {
    degraded: bool,
    percent: Option<Percent>,
    /// The end of a drill.
    pub(super) until: Option<DateTime<Utc>>,
}

pub(super) struct Cell {
    word: AtomicU32,
    name: DocumentName,
    buckets: Buckets,
    gate: Arc<Gate>,
}

impl Cell {
    pub(super) fn new(name: DocumentName, setting: Setting, gate: Arc<Gate>) -> Arc<Self> {
        Arc::new(Self { word: share(setting).into(), buckets: Buckets::of(&name), name, gate })
    }

    pub(super) fn update(self: &Arc<Self>, setting: Setting) -> Box<dyn Update> {
        Box::new((self.clone(), setting))
    }

    /// Whether code has read it since the marks were cleared, and whether as degraded.
    pub(super) fn marks(&self) -> (bool, bool) {
        let word = self.word.load(Ordering::Relaxed);
        (word & READ != 0, word & EXERCISED != 0)
    }

    pub(super) fn clear_marks(&self) {
        self.word.fetch_and(!(READ | EXERCISED), Ordering::Relaxed);
    }

    #[inline]
    fn read(&self, bucket: impl Fn() -> u16) -> bool {
        let word = self.word.load(Ordering::Acquire);
        let (degraded, marks) = answer(word, &bucket);
        if word & (marks | CHANGING) == marks { degraded } else { self.read_and_mark(&bucket) }
    }

    #[cold]
    fn read_and_mark(&self, bucket: &dyn Fn() -> u16) -> bool {
        loop {
            let word = self.word.load(Ordering::Acquire);
            let (degraded, marks) = answer(word, bucket);
            if word & CHANGING != 0 {
                drop(self.gate.pass());
            } else if self.word.compare_exchange(word, word | marks, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
                return degraded;
            }
        }
    }
}

#[inline]
fn answer(word: u32, bucket: impl Fn() -> u16) -> (bool, u32) {
    let share = (word & SHARE) as u16;
    let degraded = share != 0 && (share == Percent::ALL.buckets() || bucket() < share);
    (degraded, if degraded { READ | EXERCISED } else { READ })
}

fn share(setting: Setting) -> u32 {
    if setting.degraded { setting.percent.unwrap_or(Percent::ALL).buckets().into() } else { 0 }
}

impl Update for (Arc<Cell>, Setting) {
    fn mark(&self) {
        self.0.word.fetch_or(CHANGING, Ordering::Relaxed);
    }

    fn write(self: Box<Self>) {
        // A read that is not yet reported still counts. Being exercised is evidence about one version only.
        let read = self.0.word.load(Ordering::Relaxed) & READ;
        // Release, so that whoever sees this value also sees the marks on the others.
        self.0.word.store(share(self.1) | read, Ordering::Release);
    }
}

/// A degradation switch. Keep it: a read is one atomic load, and clones are cheap.
#[derive(Clone)]
pub struct Switch {
    cell: Arc<Cell>,
    _client: Client,
}

impl Switch {
    /// Whether to take the fallback. A switch that is degraded for only some keys answers no here.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.cell.read(|| u16::MAX)
    }

    /// Whether to take the fallback for `key`, such as a user's ID. Every process gives a key the same answer.
    #[inline]
    pub fn is_degraded_for(&self, key: impl AsRef<[u8]>) -> bool {
        self.cell.read(|| self.cell.buckets.place(key.as_ref()))
    }

    /// The switch's name.
    pub fn name(&self) -> &str {
        &self.cell.name
    }
}

impl fmt::Debug for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Switch").field(&self.name()).finish()
    }
}

impl Client {
    /// Follows a switch. One that nobody has written is not degraded, and shows in the servers' list once it is read.
    ///
    /// This fails only if there is no state at all: no server, no cache, no snapshot and no override of it.
    ///
    /// ```no_run
    /// # async fn run(client: floodwall_client::Client) -> Result<(), floodwall_client::Error> {
    /// let reviews = client.switch("reviews").await?;
    /// let page = if reviews.is_degraded_for("user-42") { "without reviews" } else { "in full" };
    /// # Ok(()) }
    /// ```
    pub async fn switch(&self, name: &str) -> Result<Switch, Error> {
        let name = DocumentName::new(name)?;
        self.feed().ready(Some(&(Kind::Switch, name.clone()))).await?;
        Ok(Switch { cell: self.feed().held.lock().switch(name)?, _client: self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_keeps_an_unreported_read() {
        let (gate, degraded) = (Arc::<Gate>::default(), Setting { degraded: true, ..Setting::default() });
        let cell = Cell::new("a".parse().unwrap(), degraded, gate.clone());
        assert!(cell.read(|| 0));
        gate.commit(vec![cell.update(degraded)], || {});
        assert_eq!(cell.marks(), (true, false));
    }

    #[test]
    fn a_reader_never_sees_half_of_a_change() {
        let gate = Arc::<Gate>::default();
        let setting = |buckets: u16| Setting {
            degraded: true,
            percent: (f64::from(buckets) / 100.0).try_into().ok(),
            until: None,
        };
        let cells: Vec<_> = (0..50).map(|_| Cell::new("a".parse().unwrap(), setting(0), gate.clone())).collect();
        std::thread::scope(|threads| {
            threads.spawn(|| {
                for buckets in 1..=10_000 {
                    gate.commit(
                        cells.iter().map(|cell| cell.update(setting(buckets))).collect(),
                        std::thread::yield_now,
                    );
                }
            });
            for bucket in 0..10_000 {
                while !cells[0].read(|| bucket) {
                    std::hint::spin_loop();
                }
                assert!(cells[49].read(|| bucket), "the first is new at {bucket}, and the last is old");
            }
        });
    }
}
