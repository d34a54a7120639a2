//! The series of all resources on this server, in bounded memory.
//!
//! Past a limit on names, new resources share one series. Past the limit on bytes, the oldest seconds go early.

use std::collections::HashMap;

use floodwall_guard::stats::{OTHER, Second, Stats};
use floodwall_model::{Name, Namespace};

use super::reading::{KEPT, Span};
use super::series::{Series, Sum};

const MOST_BYTES: usize = 128 << 20;
const MOST_RESOURCES: usize = 20_000;
const MOST_RESOURCES_IN_A_NAMESPACE: usize = 5_000;
const MOST_NAMESPACES: usize = 1_000;
const MOST_EXPORTED: usize = 1_000;
const MOST_UNFILED: usize = 2_000;

pub(super) struct History {
    pub(super) namespaces: HashMap<Namespace, HashMap<String, Series>>,
    /// Many clients report each second, so it is added up here before it is packed.
    unfiled: HashMap<(Namespace, String, u64), Stats>,
    /// All that was counted for resources with no labels of their own in the metrics.
    pub(super) unexported: Stats,
    pub(super) bytes: usize,
    most_bytes: usize,
    resources: usize,
    exported: usize,
    /// Nothing from before this second is kept.
    horizon: u64,
}

impl Default for History {
    fn default() -> Self {
        let (namespaces, unfiled, unexported, bytes, resources, exported, horizon) = Default::default();
        Self { namespaces, unfiled, unexported, bytes, most_bytes: MOST_BYTES, resources, exported, horizon }
    }
}

impl History {
    pub(super) fn record(&mut self, namespace: &Namespace, seconds: Vec<Second>, now: u64) {
        for Second { time, resource, stats } in seconds {
            // One that is no name could not be asked for.
            let resource = if Name::new(&resource).is_ok() { resource } else { OTHER.into() };
            self.unfiled.entry((namespace.clone(), resource, time.min(now))).or_default().merge(&stats);
            if self.unfiled.len() >= MOST_UNFILED {
                self.file();
                self.keep_to_budget(now);
            }
        }
    }

    pub(super) fn sums(&mut self, namespace: &Namespace, span: Span) -> Vec<(String, Sum)> {
        self.file();
        let all = self.namespaces.get(namespace).into_iter().flatten();
        let sums = all.map(|(resource, series)| (resource.clone(), series.sum(span)));
        sums.filter(|(_, sum)| sum.total != Stats::default()).collect()
    }

    pub(super) fn seconds(&mut self, namespace: &Namespace, resource: &str, span: Span) -> Vec<(u64, Stats)> {
        self.file();
        let series = self.namespaces.get(namespace).and_then(|all| all.get(resource));
        series.into_iter().flat_map(|series| series.seconds(span)).collect()
    }

    pub(super) fn forget(&mut self, now: u64) {
        self.file();
        // The horizon may not stay in the future after the clock has stepped back.
        self.forget_before(self.horizon.clamp(now.saturating_sub(KEPT.as_secs() + 2), now));
        self.keep_to_budget(now);
    }

    fn file(&mut self) {
        for ((namespace, resource, time), stats) in std::mem::take(&mut self.unfiled) {
            let no_room = self.namespaces.len() >= MOST_NAMESPACES && !self.namespaces.contains_key(&namespace);
            if no_room || time < self.horizon {
                self.unexported.merge(&stats);
                continue;
            }
            let all = self.namespaces.entry(namespace).or_default();
            let has_room = all.len() < MOST_RESOURCES_IN_A_NAMESPACE && self.resources < MOST_RESOURCES;
            let resource = if has_room || all.contains_key(&resource) { resource } else { OTHER.into() };
            let series = all.entry(resource).or_insert_with(|| {
                let mut series = Series::default();
                series.exported = (self.exported < MOST_EXPORTED).then(Box::default);
                self.exported += usize::from(series.exported.is_some());
                self.resources += 1;
                series
            });
            self.bytes -= series.bytes();
            series.add(time, &stats);
            self.bytes += series.bytes();
            series.exported.as_deref_mut().unwrap_or(&mut self.unexported).merge(&stats);
        }
    }

    fn keep_to_budget(&mut self, now: u64) {
        while self.bytes > self.most_bytes && self.horizon <= now {
            let kept = (now - self.horizon).min(KEPT.as_secs());
            self.forget_before(now - kept + kept / 20 + 1);
        }
    }

    fn forget_before(&mut self, horizon: u64) {
        (self.horizon, self.bytes, self.resources, self.exported) = (horizon, 0, 0, 0);
        self.namespaces.retain(|_, all| {
            all.values_mut().for_each(|series| series.forget_before(horizon));
            all.retain(|_, series| !series.is_empty());
            self.bytes += all.values().map(Series::bytes).sum::<usize>();
            self.resources += all.len();
            self.exported += all.values().filter(|series| series.exported.is_some()).count();
            !all.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000;

    fn one_call(time: u64, resource: impl ToString) -> Second {
        Second { time, resource: resource.to_string(), stats: Stats { passed: 1, ..Stats::default() } }
    }

    fn times(history: &mut History) -> Vec<u64> {
        let seconds = history.seconds(&Namespace::default(), "a", Span { from: 0, until: u64::MAX });
        seconds.into_iter().map(|(time, _)| time - START).collect()
    }

    #[test]
    fn a_second_is_kept_for_15_minutes() {
        let mut history = History::default();
        history.record(&Namespace::default(), vec![one_call(START, "a")], START + 1);
        history.forget(START + 900);
        assert_eq!(times(&mut history), [0]);
        history.forget(START + 910);
        assert_eq!((times(&mut history).len(), history.bytes, history.namespaces.len()), (0, 0, 0));
    }

    #[test]
    fn short_of_memory_the_oldest_seconds_go_first() {
        let mut history = History { most_bytes: 10_000, ..History::default() };
        for now in START..START + 600 {
            history.record(&Namespace::default(), vec![one_call(now, "a")], now);
            history.forget(now);
            assert!(history.bytes <= 10_000);
        }
        let kept = times(&mut history);
        assert!(kept.len() > 100, "{kept:?}");
        assert_eq!(kept, Vec::from_iter(kept[0]..600));
    }

    #[test]
    fn a_flood_of_names_shares_one_series_and_loses_no_call() {
        let mut history = History::default();
        history.record(&Namespace::default(), (0..20_000).map(|name| one_call(START, name)).collect(), START);
        let sums = history.sums(&Namespace::default(), Span { from: START, until: START + 1 });
        assert_eq!(sums.len(), MOST_RESOURCES_IN_A_NAMESPACE + 1);
        assert_eq!(sums.iter().map(|(_, sum)| sum.total.passed).sum::<u64>(), 20_000);
        assert_eq!((history.exported, history.unexported.passed), (MOST_EXPORTED, 19_000));
    }
}
