//! Who may have which machine ID, and from when. No I/O: each rule reads the books and plans a write.

use std::ops::Range;
use std::time::Duration;

use floodwall_model::{Name, NodeName, Problem, ProblemKind, Revision};
use floodwall_store::{Guard, LeaseId, Op, Txn};
use humantime::format_duration;

use super::books::Books;
use super::records::{Place, Report, Reservation};
use crate::reservation::{SHORTEST_WINDOW, is_ample};
use crate::time::{Millis, between, date_text, millis};
use crate::{Grant, IssuerKind, LONGEST_WINDOW, Layout, Request};

/// An issuer whose clock is less than this behind where it must start gets its grant, and waits.
const WAITED_OUT: Duration = Duration::from_secs(2);
/// Past this many reports the oldest go, since a node's name may be new at each start.
const MOST_REPORTS: usize = 10_000;

/// A node whose crashes have left this many machine IDs reserved is taken to be in a crash loop.
const CRASH_LOOP: usize = 3;

/// The machine IDs that only servers get: the lowest eighth.
pub(super) fn kept_for_servers(layout: &Layout) -> Range<u32> {
    0..layout.machines().div_ceil(8)
}

fn unavailable(detail: String, wait: Duration) -> Problem {
    Problem::new(ProblemKind::Unavailable, detail).retry_after(wait)
}

/// A reservation as it is to be, with the revisions that it was planned on.
pub(super) struct Plan {
    machine: u32,
    pub(super) reservation: Reservation,
    pub(super) lease: Option<LeaseId>,
    written: Revision,
    block_written: Revision,
}

impl Plan {
    pub(super) fn grant(&self) -> Grant {
        Grant { machine: self.machine, after: self.reservation.after, until: self.reservation.until }
    }

    /// Writes the reservation and its node's report. With no lease, the machine ID is left without a holder.
    pub(super) fn txn(&self, request: &Request, reported: Millis) -> Txn {
        let reservation = Place::Reservation(request.generator.clone(), self.machine);
        let holder = Place::Holder(request.generator.clone(), self.machine).key();
        let guards =
            [Guard::Modified(reservation.key(), self.written), Guard::Modified(Place::Block.key(), self.block_written)];
        let holder = if self.lease.is_some() { Op::put_json(holder, &(), self.lease) } else { Op::Delete(holder) };
        let report = Place::Report(self.reservation.node.clone()).put(&Report { time: reported });
        Txn::new(guards, [reservation.put(&self.reservation), holder, report])
    }
}

/// How far a reservation may reach.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// What the issuer has asked for.
    asked: Millis,
    /// The whole window, which it gets unasked while machine IDs are plentiful.
    whole: Millis,
}

/// Caps both by the server's clock. A restore relies on that.
pub(super) fn reach(request: &Request, server_now: Millis) -> Result<Reach, Problem> {
    let ahead = between(server_now, request.now);
    if ahead > LONGEST_WINDOW - SHORTEST_WINDOW {
        let (node, ahead) = (&request.node, format_duration(ahead));
        let detail = format!("the clock of \"{node}\" is {ahead} ahead of this server's; mend the one that is wrong");
        return Err(Problem::new(ProblemKind::Unavailable, detail).in_field("now_ms"));
    }
    let latest = server_now + millis(LONGEST_WINDOW);
    Ok(Reach { asked: request.until.min(latest), whole: latest.min(request.now + millis(LONGEST_WINDOW)) })
}

impl Books {
    /// The claim on `machine`, if it is still this holder's.
    pub(super) fn held(&self, machine: u32, request: &Request) -> Option<Plan> {
        let found = self.machines(&request.generator).get(&machine)?;
        let reservation = found.reservation.as_ref()?;
        (reservation.holder.as_ref() == Some(&request.holder) && reservation.block == self.block).then(|| Plan {
            machine,
            reservation: reservation.clone(),
            lease: found.lease,
            written: found.written,
            block_written: self.block_written,
        })
    }

    /// Moves `plan`'s reservation on as far as it may go, and returns whether it has moved.
    pub(super) fn lengthen(&self, plan: &mut Plan, request: &Request, Reach { asked, whole }: Reach) -> bool {
        let held = plan.reservation.until;
        let window = between(request.now, whole);
        let is_due = whole > asked && !is_ample(held, request.now, window);
        plan.reservation.until = held.max(if is_due && self.can_spare(plan.machine, request) { whole } else { asked });
        plan.reservation.until > held
    }

    /// Whether `machine` could be lost to a crash for a whole window without harm.
    fn can_spare(&self, machine: u32, Request { generator, layout, node, now, .. }: &Request) -> bool {
        let taken = self.machines(generator).iter().filter(|(number, it)| **number != machine && !it.is_free(*now));
        let lapsing = taken.clone().filter(|(_, it)| it.lease.is_none()).flat_map(|(_, it)| &it.reservation);
        let total = layout.machines() as usize;
        total.saturating_sub(taken.count() + 1) * 4 > total
            && lapsing.clone().count() * 4 < total
            && lapsing.filter(|reservation| reservation.node == *node).count() < CRASH_LOOP
    }

    /// A new claim, or this holder's own if an earlier call made one.
    pub(super) fn claim(&self, request: &Request, reach: Reach) -> Result<Plan, Problem> {
        let Request { generator, layout, .. } = request;
        if self.layout(generator)? != *layout {
            let detail = format!("generator \"{generator}\" now has another layout; restart this process");
            return Err(Problem::new(ProblemKind::Conflict, detail));
        }
        let machines = self.machines(generator);
        if let Some(mut own) = machines.keys().find_map(|machine| self.held(*machine, request)) {
            self.lengthen(&mut own, request, reach);
            return Ok(own);
        }
        let earliest = self.earliest_start(request)?;
        let machine = self.pick_free(request)?;
        let before = machines.get(&machine);
        let after = earliest.max(before.and_then(|before| before.reserved_until()).unwrap_or(Millis::MIN));
        let (holder, node, kind) = (Some(request.holder.clone()), request.node.clone(), request.kind);
        let mut plan = Plan {
            machine,
            reservation: Reservation { after, until: after, holder, node, kind, block: self.block },
            lease: None,
            written: before.map_or(Revision::ZERO, |before| before.written),
            block_written: self.block_written,
        };
        self.lengthen(&mut plan, request, reach);
        Ok(plan)
    }

    /// Fails if `now` cannot be the time on `node`. Otherwise returns the time that the node last reported.
    pub(super) fn check_clock(
        &self,
        generator: &Name,
        layout: &Layout,
        node: &NodeName,
        now: Millis,
    ) -> Result<Millis, Problem> {
        let reported = self.reports.get(node).map_or(Millis::MIN, |report| report.time);
        let [behind, early] = [reported, layout.floor_time()].map(|at| between(now, at));
        if layout.tick_at(now) > layout.last_tick() {
            Err(layout.ended())
        } else if behind >= WAITED_OUT {
            let detail = format!(
                "the clock of \"{node}\" is {} behind the time that it last reported, {}. IDs resume when it has \
                 passed that; if the report is the one that is wrong, clear it with `floodwall clock clear`",
                format_duration(behind),
                date_text(reported),
            );
            Err(unavailable(detail, behind).in_field("now_ms"))
        } else if early >= WAITED_OUT {
            let (start, now) = (date_text(layout.floor_time()), date_text(now));
            let detail =
                format!("generator \"{generator}\" starts at {start}, and the clock of \"{node}\" shows {now}");
            Err(unavailable(detail, early).in_field("now_ms"))
        } else {
            Ok(reported)
        }
    }

    /// The time that this issuer must start above, on any machine ID.
    fn earliest_start(&self, Request { generator, layout, node, now, .. }: &Request) -> Result<Millis, Problem> {
        let (reported, blocked) = (self.check_clock(generator, layout, node, *now)?, between(*now, self.block.until));
        if !blocked.is_zero() {
            let left = format_duration(blocked);
            let detail =
                format!("the store was restored; IDs resume in {left}, when all earlier reservations have passed");
            Err(unavailable(detail, blocked))
        } else {
            Ok(reported.max(self.block.until).max(layout.floor_time()))
        }
    }

    /// At random, so that issuers that start together seldom want the same one.
    fn pick_free(&self, Request { generator, layout, kind, now, .. }: &Request) -> Result<u32, Problem> {
        let (machines, kept) = (self.machines(generator), kept_for_servers(layout));
        let pick = |pool: Range<u32>| {
            let free = pool.filter(|number| machines.get(number).is_none_or(|machine| machine.is_free(*now)));
            fastrand::choice(free.collect::<Vec<_>>())
        };
        let of_servers = (*kind == IssuerKind::Server).then(|| pick(kept.clone())).flatten();
        of_servers.or_else(|| pick(kept.end..layout.machines())).ok_or_else(|| {
            let detail = format!(
                "no machine ID of generator \"{generator}\" is free (it has {}, with {} kept for servers); \
                 `floodwall generator machines` shows who holds them",
                layout.machines(),
                kept.len(),
            );
            unavailable(detail, Duration::from_secs(1)).in_field("generator")
        })
    }

    /// The writes that show every server's claim as having lost its holder.
    pub(super) fn end_server_leases(&self) -> Vec<Op> {
        let of_generator = |generator: &Name| {
            let held = self.machines(generator).iter().filter(|(_, machine)| {
                machine.lease.is_some() && machine.reservation.as_ref().is_some_and(|it| it.kind == IssuerKind::Server)
            });
            held.map(|(number, _)| Op::Delete(Place::Holder(generator.clone(), *number).key())).collect::<Vec<_>>()
        };
        self.layouts.keys().flat_map(of_generator).collect()
    }

    /// Makes room for the report of a new claim's node.
    pub(super) fn surplus_report(&self, request: &Request) -> Option<Op> {
        if self.reports.len() < MOST_REPORTS {
            return None;
        }
        let others = self.reports.iter().filter(|(node, _)| **node != request.node);
        others.min_by_key(|(_, report)| report.time).map(|(node, _)| Op::Delete(Place::Report(node.clone()).key()))
    }
}
