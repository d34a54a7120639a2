//! One count under one limit, whichever the algorithm.

use super::bucket::Bucket;
use super::window::Window;
use super::{Demand, Denied, Grant};
use crate::Clock;
use crate::counters::Counter;
use crate::rule::{Algorithm, Rate};

pub(crate) enum Meter {
    Bucket(Bucket),
    Window(Window),
}

impl Meter {
    pub fn new(rate: &Rate, limit: f64, clock: &Clock) -> Self {
        match rate.algorithm() {
            Algorithm::TokenBucket | Algorithm::LeakyBucket if limit > 0.0 => Self::Bucket(Bucket::new(rate, limit)),
            // A bucket cannot express a limit of 0. A window can, and remembers what was used until it is raised.
            _ => Self::Window(Window::new(rate, limit, clock)),
        }
    }

    #[inline]
    pub fn take(&self, demand: &Demand, now: u64) -> Result<Grant, Denied> {
        match self {
            Self::Bucket(bucket) => bucket.take(demand, now),
            Self::Window(window) => window.take(demand, now),
        }
    }

    pub fn peek(&self, demand: &Demand, now: u64) -> Result<(), Denied> {
        match self {
            Self::Bucket(bucket) => bucket.peek(demand, now),
            Self::Window(window) => window.peek(demand, now),
        }
    }

    pub fn give_back(&self, cost: u64, receipt: u64) {
        match self {
            Self::Bucket(bucket) => bucket.give_back(receipt),
            Self::Window(window) => window.give_back(cost, receipt),
        }
    }

    pub fn charge(&self, permits: f64, now: u64) {
        match self {
            Self::Bucket(bucket) => bucket.charge(permits, now),
            Self::Window(window) => window.charge(permits.ceil() as u64, now),
        }
    }

    pub fn used(&self, now: u64) -> f64 {
        match self {
            Self::Bucket(bucket) => bucket.used(now),
            Self::Window(window) => window.used(now) as f64,
        }
    }

    pub fn inherit(&self, old: &Self, now: u64) {
        match (self, old) {
            (Self::Window(window), Self::Window(old)) => window.inherit(old, now),
            (Self::Bucket(bucket), Self::Bucket(old)) => bucket.inherit(old, now),
            _ => self.charge(old.used(now), now),
        }
    }
}

impl Counter for Meter {
    fn is_idle(&self, now: u64) -> bool {
        match self {
            Self::Bucket(bucket) => bucket.is_idle(now),
            Self::Window(window) => window.used(now) == 0,
        }
    }
}
