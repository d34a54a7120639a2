//! Who shares one rule, and how much of it must be left to those who cannot be heard.

use std::collections::HashMap;

use super::MOST_MEMBERS;
use crate::fleet::{GONE_AFTER, ROUND, Request, RuleRequest, SILENT_AFTER};

/// However much is left to the silent, those in touch are never stopped altogether.
const MOST_HELD_BACK: f64 = 0.9;

#[derive(Default)]
pub(super) struct Roll {
    seats: HashMap<String, Seat>,
    clients: u32,
    /// Calls can come through any server, so once one uses the rule, all count.
    servers: u32,
    /// Until this instant, the last pool's members that have not shown up are taken to be using their shares.
    awaited_until: u64,
    /// The shares of the last pool's clients and of its servers that have shown up.
    arrived: (f64, f64),
    silent: u32,
    held_back: f64,
    reviewed_until: u64,
}

struct Seat {
    heard: u64,
    /// When it was last heard to be getting our replies.
    in_touch: u64,
    share: f64,
    /// 0 for a client.
    servers: u32,
}

impl Roll {
    pub fn new(awaited_until: u64) -> Self {
        Self { awaited_until, ..Self::default() }
    }

    pub fn members(&self) -> u32 {
        self.clients + self.servers
    }

    pub fn silent(&mut self, now: u64) -> u32 {
        self.review(now);
        self.silent
    }

    pub fn has_seats(&mut self, now: u64) -> bool {
        self.review(now);
        !self.seats.is_empty()
    }

    /// Notes that a member has spoken, and returns its share.
    pub fn hear(&mut self, request: &Request, asked: &RuleRequest, is_own_term: bool, now: u64) -> f64 {
        let Request { member, servers, .. } = request;
        if !self.seats.contains_key(member) && self.seats.len() < MOST_MEMBERS {
            self.seats.insert(member.clone(), Seat { heard: now, in_touch: now, share: 0.0, servers: *servers });
            self.clients += u32::from(*servers == 0);
            let brought = if is_own_term { 0.0 } else { asked.share.clamp(0.0, 1.0) };
            match servers {
                0 => self.arrived.0 += brought,
                _ => self.arrived.1 = self.arrived.1.max(brought * f64::from(*servers)),
            }
        }
        self.servers = self.servers.max(*servers);
        let even = 1.0 / f64::from(self.members().max(1));
        // While others are awaited no share may grow, or the first to show up would be given the whole limit.
        let share = if now < self.awaited_until && asked.share > 0.0 { even.min(asked.share) } else { even };
        if let Some(seat) = self.seats.get_mut(member) {
            *seat = if request.is_cut_off {
                // If it is our replies that get lost, it goes on with the share that it has.
                Seat { heard: now, share: seat.share.max(share), ..*seat }
            } else {
                Seat { heard: now, in_touch: now, share, servers: *servers }
            };
        }
        if asked.done {
            self.seats.remove(member);
        }
        share
    }

    /// The part of the limit that the silent may be using.
    pub fn held_back(&mut self, now: u64) -> f64 {
        self.review(now);
        let arrived = self.arrived.0 + self.arrived.1;
        let awaited = if now < self.awaited_until && arrived > 0.0 { 1.0 - arrived } else { 0.0 };
        // Shares that add up to the whole leave a crumb of rounding.
        (self.held_back + if awaited > 1e-6 { awaited } else { 0.0 }).min(MOST_HELD_BACK)
    }

    fn review(&mut self, now: u64) {
        if now < self.reviewed_until {
            return;
        }
        self.seats.retain(|_, seat| now < seat.heard + GONE_AFTER);
        (self.clients, self.servers, self.silent, self.held_back) = (0, 0, 0, 0.0);
        for seat in self.seats.values() {
            self.clients += u32::from(seat.servers == 0);
            self.servers = self.servers.max(seat.servers);
            if now >= seat.in_touch + SILENT_AFTER {
                self.silent += 1;
                self.held_back += seat.share;
            }
        }
        self.reviewed_until = now + ROUND;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_to_reach_a_new_owner_keeps_its_share_while_the_others_are_awaited() {
        let mut roll = Roll::new(GONE_AFTER);
        let (request, asked) = (Request::default(), RuleRequest { share: 0.25, ..RuleRequest::default() });
        assert_eq!(roll.hear(&request, &asked, false, 0), 0.25);
        assert_eq!(roll.hear(&request, &asked, true, GONE_AFTER - 1), 0.25);
        assert_eq!(roll.hear(&request, &asked, true, GONE_AFTER), 1.0);
    }
}
