//! Whether a write may go ahead.

use floodwall_model::{Namespace, Problem, ProblemKind, Size};

use crate::{Quotas, Tally};

/// Past the total, a namespace below this size may still grow a little, so that the large ones cannot shut it out.
const SMALL: u64 = 1 << 20;
/// What a server lets a namespace, and all of them, add past every margin: about 1,000 toggles each.
const OVERDRAFT: u64 = 256 << 10;
const ALL_OVERDRAFTS: u64 = 16 << 20;

/// A write that is about to be made.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    /// The bytes that it stores.
    pub adds: u64,
    /// The bytes that it replaces or deletes.
    pub removes: u64,
    /// Whether it may be needed in an incident, as a toggle is. It may then pass a quota by an eighth.
    pub is_urgent: bool,
    /// Whether it may pass that margin too, by a little. An upgrade or a lowered quota can leave a namespace there.
    pub may_overdraw: bool,
}

impl Write {
    /// An ordinary write of `bytes` more.
    pub fn adding(bytes: u64) -> Self {
        Self { adds: bytes, removes: 0, is_urgent: false, may_overdraw: false }
    }

    fn growth(self) -> u64 {
        self.adds.saturating_sub(self.removes)
    }
}

#[derive(Default)]
pub(crate) struct InFlight {
    growth: Tally,
    written: u64,
    /// What each namespace has overdrawn since a change last fitted.
    overdrawn: Tally,
}

/// Holds a write's bytes against the quotas. Keep it until the mirror shows the write.
#[must_use]
pub struct Admission<'a> {
    quotas: &'a Quotas,
    namespace: &'a Namespace,
    write: Write,
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.quotas.in_flight.lock();
        in_flight.growth.change(self.namespace, self.write.growth(), 0);
        in_flight.written -= self.write.adds;
    }
}

/// Bytes as they would be after a write, and their limit.
#[derive(Clone, Copy)]
struct Level {
    used: u64,
    limit: u64,
}

/// The quota that a write would pass, if any, and whether it is the total.
fn exceeded(own: Level, total: Level, is_urgent: bool) -> Option<(Level, bool)> {
    let is_past = |Level { used, limit }, sixteenths| used > limit + limit / 16 * sixteenths;
    let margin = if is_urgent { 2 } else { 0 };
    if is_past(own, margin) {
        return Some((own, false));
    }
    is_past(total, margin.max((own.used <= SMALL).into())).then_some((total, true))
}

impl Quotas {
    /// Refuses `write` if its namespace, all of them together, or the store has no space for it. It reads every
    /// feature's tally, so the caller must hold none of their locks.
    pub fn admit<'a>(&'a self, namespace: &'a Namespace, write: Write) -> Result<Admission<'a>, Problem> {
        // Entered before the tallies are read, so that no write falls between the two.
        let (own, all, written) = {
            let mut in_flight = self.in_flight.lock();
            in_flight.growth.change(namespace, 0, write.growth());
            in_flight.written += write.adds;
            (in_flight.growth.of(namespace), in_flight.growth.total(), in_flight.written)
        };
        let admission = Admission { quotas: self, namespace, write };
        let checked = self.check_quotas(namespace, write, own, all).and_then(|()| self.check_store(write, written));
        checked.inspect_err(|_| _ = self.refusals.inc()).map(|()| admission)
    }

    /// Refuses a change of several writes before the first, if all of them would not fit. It holds nothing.
    pub fn check(&self, namespace: &Namespace, whole: Write) -> Result<(), Problem> {
        self.check_quotas(namespace, whole, whole.growth(), whole.growth()).inspect_err(|_| _ = self.refusals.inc())
    }

    /// Whether `growth` may go ahead, given whether it `fits` the quotas.
    fn overdraw(&self, namespace: &Namespace, growth: u64, fits: bool) -> bool {
        let overdrawn = &mut self.in_flight.lock().overdrawn;
        let before = overdrawn.of(namespace);
        let may = fits || (before + growth <= OVERDRAFT && overdrawn.total() + growth <= ALL_OVERDRAFTS);
        if may {
            overdrawn.change(namespace, before, if fits { 0 } else { before + growth });
        }
        may
    }

    fn check_quotas(&self, namespace: &Namespace, write: Write, mut own: u64, mut all: u64) -> Result<(), Problem> {
        if write.growth() == 0 {
            return Ok(());
        }
        self.each_tally(|_, tally| (own, all) = (own + tally.of(namespace), all + tally.total()));
        let total = Level { used: all, limit: self.total_limit() };
        let own = Level { used: own, limit: self.limit_of(namespace, total.limit) };
        let passed = exceeded(own, total, write.is_urgent);
        if write.may_overdraw && self.overdraw(namespace, write.growth(), passed.is_none()) {
            return Ok(());
        }
        let detail = match passed {
            None => return Ok(()),
            Some((Level { limit, .. }, false)) => format!(
                "namespace \"{namespace}\" has used up its storage quota of {}; delete some of what `floodwall quota \
                 list` shows, or have an admin raise it with `floodwall quota set`",
                Size(limit)
            ),
            Some((Level { limit, .. }, true)) => format!(
                "all namespaces together have used up their storage quota of {}; an admin can raise it with \
                 `floodwall quota set --total`",
                Size(limit)
            ),
        };
        Err(Problem::new(ProblemKind::Exhausted, detail))
    }

    fn check_store(&self, write: Write, in_flight: u64) -> Result<(), Problem> {
        let space = self.mirror.store().space();
        // A value may take twice its size in the store's pages.
        if 2 * in_flight > space.free.saturating_add(if write.is_urgent { space.reserve } else { 0 }) {
            let detail = format!("the store is full, and nothing was written. {}", space.advice);
            return Err(Problem::new(ProblemKind::Unavailable, detail));
        }
        Ok(())
    }
}

#[test]
fn past_the_total_only_small_namespaces_and_urgent_changes_go_on() {
    let refusal = |own: u64, all: u64, is_urgent| {
        let level = |used, limit: u64| Level { used: used << 20, limit: limit << 20 };
        exceeded(level(own, 80), level(all, 160), is_urgent).map(|(_, is_total)| is_total)
    };
    assert_eq!([refusal(80, 160, false), refusal(1, 170, false), refusal(90, 180, true)], [None; 3]);
    assert_eq!([refusal(81, 81, false), refusal(91, 91, true)], [Some(false); 2]);
    assert_eq!([refusal(2, 161, false), refusal(1, 171, false), refusal(1, 181, true)], [Some(true); 3]);
}
