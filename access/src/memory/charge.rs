//! Charges, which give their bytes back when they are dropped.

use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use floodwall_model::Problem;

use super::{Account, Pool, SMALL_BYTES};

/// What a body in memory takes beside its bytes: its name, and the structures around it.
const BYTES_AROUND_A_BODY: usize = 128;
/// A caller's own list of what it pins takes this much for each body.
const BYTES_PER_REFERENCE: usize = 8;

/// An address, or a hash of several, and a length.
pub(super) type SharedKey = (u64, usize);

/// Bytes that count against an account until this is dropped.
#[derive(Debug)]
pub struct Charge {
    account: Account,
    pool: Pool,
    bytes: usize,
    /// Up to this many, `bytes` are not booked.
    free: usize,
    shared_as: Option<SharedKey>,
}

/// The charges for bodies that a call keeps alive.
#[derive(Debug, Default)]
pub struct Pinned(#[expect(dead_code, reason = "they count until they are dropped")] Vec<Arc<Charge>>);

impl Account {
    /// Charges for a reply or a piece of work. It is free for as long as it is [small](SMALL_BYTES).
    pub fn charge(&self, bytes: usize) -> Result<Charge, Problem> {
        self.open(Pool::Calls, bytes, SMALL_BYTES)
    }

    /// Charges however few bytes, for what one token may have thousands of.
    pub fn reserve(&self, pool: Pool, bytes: usize) -> Result<Charge, Problem> {
        self.open(pool, bytes, 0)
    }

    fn open(&self, pool: Pool, bytes: usize, free: usize) -> Result<Charge, Problem> {
        let mut charge = Charge { account: self.clone(), pool, bytes: 0, free, shared_as: None };
        charge.add(bytes).map(|()| charge)
    }

    /// Charges for keeping `bodies` alive, which a change to the data would otherwise free. The first caller to pin
    /// them pays for all who do, so a fleet that fetches one config is charged for it once. Keep them as long as the
    /// result, since they are known by their addresses.
    pub fn pin<'a>(&self, bodies: impl IntoIterator<Item = &'a Bytes>) -> Result<Pinned, Problem> {
        let (mut charges, mut addresses, mut small_bytes, mut count) = (Vec::new(), DefaultHasher::new(), 0, 0);
        for body in bodies {
            count += 1;
            if body.len() > SMALL_BYTES {
                charges.push(self.share((body.as_ptr().addr() as u64, body.len()))?);
            } else {
                addresses.write_usize(body.as_ptr().addr());
                small_bytes += body.len() + BYTES_AROUND_A_BODY;
            }
        }
        if small_bytes > SMALL_BYTES {
            charges.push(self.share((addresses.finish(), small_bytes))?);
        }
        if count * BYTES_PER_REFERENCE > SMALL_BYTES {
            charges.push(self.charge(count * BYTES_PER_REFERENCE)?.into());
        }
        Ok(Pinned(charges))
    }

    fn share(&self, key: SharedKey) -> Result<Arc<Charge>, Problem> {
        let mut shared = self.pools().shared.lock();
        if let Some(charge) = shared.get(&key).and_then(Weak::upgrade) {
            return Ok(charge);
        }
        let mut charge = self.reserve(Pool::Calls, key.1)?;
        charge.shared_as = Some(key);
        let charge = Arc::new(charge);
        shared.insert(key, Arc::downgrade(&charge));
        Ok(charge)
    }
}

impl Charge {
    /// Charges `bytes` more, or else stays as it is.
    pub fn add(&mut self, bytes: usize) -> Result<(), Problem> {
        self.resize(self.bytes.saturating_add(bytes))
    }

    /// Charges `bytes` in all, or else stays as it is.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Problem> {
        self.change(bytes, true)
    }

    /// Charges `bytes` in all, even past the token's share: for the reply to a write that has happened.
    pub fn settle(&mut self, bytes: usize) {
        drop(self.change(bytes, false));
    }

    fn change(&mut self, bytes: usize, may_refuse: bool) -> Result<(), Problem> {
        let [old, new] = [self.bytes, bytes].map(|bytes| if bytes > self.free { bytes } else { 0 });
        if old != new {
            self.account.book(self.pool, old, new, may_refuse)?;
        }
        self.bytes = bytes;
        Ok(())
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.settle(0);
        let Some(key) = self.shared_as else { return };
        let mut shared = self.account.pools().shared.lock();
        // Another call may have made a new one since the last reference to this went.
        if shared.get(&key).is_some_and(|charge| charge.strong_count() == 0) {
            shared.remove(&key);
        }
    }
}

/// `bytes`, which keep `held`, such as their charge, until the last part of them is dropped.
pub fn holding(bytes: Bytes, held: impl Send + 'static) -> Bytes {
    struct Holding<H>(Bytes, H);

    impl<H> AsRef<[u8]> for Holding<H> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Holding(bytes, held))
}
