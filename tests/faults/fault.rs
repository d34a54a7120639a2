//! The faults, and the order in which a seed deals them.

use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;

use crate::cluster::Store;

/// Two faults of one round strike in this order, so those that need a working etcd come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Fault {
    EtcdQuota,
    LeasesRevoked,
    EtcdLeaderKilled,
    EtcdLeaderPaused,
    EtcdLeaderCutOff,
    EtcdMembersCutOff,
    EtcdQuorumLost,
    Compaction,
    ServerIsolated,
    StoreTrafficDropped,
    StoreRepliesLost,
    PeerTrafficDropped,
    PowerCut,
    DiskFull,
    ClockStepped,
    RestartWithClockBehind,
    ServerStopped,
    ServerKilled,
    AllServersKilled,
    ServerPaused,
    ClientCutOff,
    ClientTrafficDropped,
    RepliesLost,
    BitFlipped,
    JournalRemoved,
    DataFileEmptied,
    FolderMoved,
    EtcdForgotten,
    PrefixMistyped,
    Restore,
    FolderCopiedBack,
    EtcdRestored,
    EtcdSnapshotRestored,
}

impl Fault {
    pub(crate) fn is_restore(self) -> bool {
        self >= Self::Restore
    }

    pub(crate) fn is_mistake(self) -> bool {
        (Self::BitFlipped..Self::Restore).contains(&self)
    }

    /// The kinds of work that need not come back before the trial ends.
    pub(crate) fn stops(self) -> &'static [&'static str] {
        match self {
            // The sale is frozen until it is counted.
            Self::Restore => &["stock"],
            // Nobody knows which machine IDs were reserved, so none is for five minutes.
            _ if self.is_restore() => &["stock", "served IDs", "prefetched IDs", "local IDs"],
            _ => &[],
        }
    }

    /// A mistake needs a server that runs, and a power cut leaves none for a full disk.
    fn goes_with(self, other: Self) -> bool {
        let pair = [self.min(other), self.max(other)];
        self != other && pair[1] < Self::BitFlipped && pair != [Self::PowerCut, Self::DiskFull]
    }

    fn all_on(store: Store) -> Vec<Self> {
        use Fault::*;
        let anywhere = [
            ClockStepped,
            RestartWithClockBehind,
            ServerStopped,
            ServerKilled,
            ServerPaused,
            ClientCutOff,
            ClientTrafficDropped,
            RepliesLost,
            Restore,
        ];
        let own: &[Self] = match store {
            Store::Embedded => &[
                DiskFull,
                DiskFull,
                ServerKilled,
                PowerCut,
                PowerCut,
                BitFlipped,
                JournalRemoved,
                DataFileEmptied,
                FolderMoved,
                FolderCopiedBack,
            ],
            Store::Etcd => &[
                EtcdQuota,
                LeasesRevoked,
                EtcdLeaderKilled,
                EtcdLeaderPaused,
                EtcdLeaderCutOff,
                EtcdMembersCutOff,
                EtcdQuorumLost,
                Compaction,
                ServerIsolated,
                StoreTrafficDropped,
                StoreRepliesLost,
                PeerTrafficDropped,
                AllServersKilled,
                EtcdForgotten,
                PrefixMistyped,
                EtcdRestored,
                EtcdSnapshotRestored,
            ],
        };
        [&anywhere, own].concat()
    }
}

/// Faults that strike together, and how long they last.
#[derive(Debug, PartialEq)]
pub(crate) struct Round {
    pub(crate) faults: Vec<Fault>,
    pub(crate) lasting: Duration,
}

/// Every fault that `store` can have, some of them in pairs. Restores come last, since no IDs are issued for
/// five minutes after most of them.
pub(crate) fn deal(store: Store, seed: u64) -> Vec<Round> {
    let (mut random, mut deck) = (Rng::with_seed(seed), Fault::all_on(store));
    random.shuffle(&mut deck);
    deck.sort_by_key(|fault| !fault.is_restore());
    let mut rounds = Vec::new();
    while let Some(first) = deck.pop() {
        let second = deck.pop_if(|second| first.goes_with(*second) && random.bool());
        let mut faults: Vec<_> = [first].into_iter().chain(second).collect();
        faults.sort();
        // Most end before any lease does. The others outlast a server's, and an instance's eviction.
        let milliseconds =
            if first.is_restore() || first.is_mistake() || random.u8(..5) < 3 { 500..2500 } else { 6000..8000 };
        rounds.push(Round { faults, lasting: Duration::from_millis(random.u64(milliseconds)) });
    }
    rounds
}

#[test]
fn a_seed_deals_every_fault_with_restores_last_and_always_alike() {
    let rounds = deal(Store::Etcd, 7);
    let dealt: Vec<_> = rounds.iter().flat_map(|round| round.faults.clone()).collect();
    assert!(Fault::all_on(Store::Etcd).iter().all(|fault| dealt.contains(fault)));
    assert!(dealt.is_sorted_by_key(|fault| fault.is_restore()));
    assert_eq!(rounds, deal(Store::Etcd, 7));
    assert_ne!(rounds, deal(Store::Etcd, 8));
}
