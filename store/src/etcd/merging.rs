//! Group commit for etcd, where a request costs far more than a key does.
//!
//! Only transactions that allow it are merged, and only while others keep them waiting anyway. Those of one
//! group have no key in common, so none can tell. If one is refused, each is sent again by itself.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::Etcd;
use crate::{Durability, Error, Guard, Op, Outcome, Txn};

const GROUPS_IN_FLIGHT: usize = 2;
/// So that a slow etcd, or a member that has stopped answering, builds no queue here.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
const MOST_BYTES: usize = 256 << 10;

type Waiting = (Txn, oneshot::Sender<Result<Outcome, Error>>);

pub(super) struct Merger {
    waiting: Mutex<VecDeque<Waiting>>,
    in_flight: Semaphore,
}

impl Default for Merger {
    fn default() -> Self {
        Self { waiting: Mutex::default(), in_flight: Semaphore::new(GROUPS_IN_FLIGHT) }
    }
}

/// How many of `txns`, from the first on, can go together. The first always can.
fn group_size<'a>(txns: impl Iterator<Item = &'a Txn>) -> usize {
    let (mut taken, mut parts, mut bytes, mut of_puts) = (HashSet::new(), 0, 0, None);
    let fitting = txns.enumerate().take_while(|(place, txn)| {
        let keys = || txn.guards.iter().map(Guard::key).chain(txn.ops.iter().map(Op::key));
        let is_apart = !keys().any(|key| taken.contains(key));
        taken.extend(keys());
        (parts, bytes) = (parts + txn.guards.len().max(txn.ops.len()), bytes + txn.bytes());
        // A full etcd refuses puts, and must still take deletes.
        let is_alike = *of_puts.get_or_insert(txn.has_puts()) == txn.has_puts();
        *place == 0 || (is_apart && is_alike && parts <= Txn::MAX_PARTS && bytes <= MOST_BYTES)
    });
    fitting.count()
}

fn merged(group: &[Waiting]) -> Txn {
    let mut all = Txn { durability: Durability::Soon, ..Txn::default() };
    for (txn, _) in group {
        all.guards.extend_from_slice(&txn.guards);
        all.ops.extend_from_slice(&txn.ops);
        all.durability = all.durability.min(txn.durability);
    }
    all
}

impl Etcd {
    pub(super) async fn send_in_a_group(&self, txn: Txn) -> Result<Outcome, Error> {
        let (reply, answer) = oneshot::channel();
        self.0.merger.waiting.lock().push_back((txn, reply));
        // A task, since a caller that gives up must not take the rest of its group along. There is one for each
        // transaction, so none is left waiting; it ends within the deadlines of its calls.
        tokio::spawn(self.clone().send_next_group());
        answer.await.map_err(Error::unavailable)?
    }

    async fn send_next_group(self) {
        let Merger { waiting, in_flight } = &self.0.merger;
        let place = timeout(LONGEST_WAIT, in_flight.acquire()).await;
        let group: Vec<_> = {
            let mut waiting = waiting.lock();
            let size = group_size(waiting.iter().map(|(txn, _)| txn));
            waiting.drain(..size).collect()
        };
        if group.len() > 1 {
            match self.send_alone(&merged(&group)).await {
                Ok(Outcome::Refused(_)) | Err(Error::LeaseGone) => drop(place),
                shared => return group.into_iter().for_each(|(_, reply)| drop(reply.send(shared.clone()))),
            }
        }
        let etcd = &self;
        join_all(group.into_iter().map(|(txn, reply)| async move { reply.send(etcd.send_alone(&txn).await) })).await;
    }
}

#[test]
fn a_group_ends_at_a_shared_key_at_a_delete_and_at_each_limit() {
    use crate::Key;

    let key = |n| Key::new("a").join_number(n);
    let put = |n, bytes| Txn::new([], [Op::Put { key: key(n), value: vec![0; bytes].into(), lease: None }]);
    let guarded = Txn::new([Guard::Present(key(1))], put(3, 0).ops);
    assert_eq!(group_size([put(1, 0), put(2, 0), put(1, 0)].iter()), 2);
    assert_eq!(group_size([put(1, 0), put(2, 0), guarded].iter()), 2);
    assert_eq!(group_size([put(1, 0), Txn::new([], [Op::Delete(key(2))])].iter()), 1);
    assert_eq!(group_size([put(1, MOST_BYTES), put(2, 0)].iter()), 1);
    assert_eq!(group_size(Vec::from_iter((0..200).map(|n| put(n, 0))).iter()), Txn::MAX_PARTS);
}
