use std::time::Duration;

use super::{NOW, layout};
use crate::sequencer::{Sequencer, Stall};
use crate::time::date;
use crate::{Grant, Layout, Millis, Tag};

fn granted(layout: Layout, after: Millis, until: Millis) -> Sequencer {
    let sequencer = Sequencer::new(layout);
    sequencer.grant(Grant { machine: 5, after, until });
    sequencer
}

/// As many IDs as there are at `now`, and why there are no more.
fn drain(sequencer: &Sequencer, now: Millis) -> (Vec<i64>, Stall) {
    let mut ids = Vec::new();
    let stall = sequencer.fill(now, Tag::default(), &mut ids, 1 << 20).unwrap_err();
    (ids, stall)
}

fn time_in(layout: &Layout, id: Option<&i64>) -> Millis {
    layout.decode(*id.unwrap()).unwrap().time.timestamp_millis()
}

#[test]
fn a_burst_runs_one_second_ahead_and_then_waits() {
    let layout = layout("sequence_bits=4");
    let sequencer = granted(layout, NOW - 1, NOW + 10_000);
    let (ids, stall) = drain(&sequencer, NOW);
    assert_eq!((time_in(&layout, ids.first()), time_in(&layout, ids.last())), (NOW, NOW + 1000));
    assert_eq!(stall, Stall::Ahead(Duration::from_millis(1)));
    assert_eq!(drain(&sequencer, NOW + 3).0.len(), 3 * 16, "at the ceiling no number is skipped");
}

#[test]
fn nothing_is_issued_outside_the_grant() {
    let layout = layout("sequence_bits=4,tick=10ms");
    let sequencer = granted(layout, NOW + 20, NOW + 59);
    let (ids, stall) = drain(&sequencer, NOW);
    assert_eq!((time_in(&layout, ids.first()), time_in(&layout, ids.last())), (NOW + 30, NOW + 50));
    assert_eq!(stall, Stall::Unreserved);
    assert_eq!(drain(&granted(layout, NOW, NOW + 59), NOW + 60), (vec![], Stall::Unreserved));
}

#[test]
fn past_the_last_date_there_is_an_error_and_never_a_negative_id() {
    let (layout, last) = (layout("default"), layout("default").last_date().timestamp_millis());
    let sequencer = granted(layout, NOW, last + 10_000);
    let (ids, stall) = drain(&sequencer, last);
    assert_eq!((ids.last(), stall), (Some(&(i64::MAX >> 22 << 22 | 5 << 12 | 4095)), Stall::Ended));
    assert_eq!(drain(&sequencer, last + 1), (vec![], Stall::Ended));
}

#[test]
fn ids_keep_rising_on_a_lower_machine_id() {
    let sequencer = granted(layout("default"), NOW - 1, NOW + 100);
    let before = sequencer.take_and_open(NOW, 1, Tag::default()).unwrap();
    sequencer.grant(Grant { machine: 0, after: NOW - 50, until: NOW + 100 });
    assert!(sequencer.take_and_open(NOW, 1, Tag::default()).unwrap() > before);
}

#[test]
fn an_open_tick_ends_with_its_moment_and_with_sealing() {
    let layout = layout("tag_bits=2,machine_bits=3,sequence_bits=17");
    let (sequencer, tag) = (granted(layout, NOW - 1, NOW + 100), layout.tag(3).unwrap());
    fastrand::seed(1);
    let first = sequencer.take_and_open(NOW, 1, tag).unwrap();
    assert_eq!((sequencer.take_open(1, tag), sequencer.take_open(2, tag)), (Some(first + 1), None));
    let decoded = layout.decode(first).unwrap();
    assert_eq!((decoded.time, decoded.tag, decoded.machine), (date(NOW), Some(3), 5));
    assert_eq!(sequencer.seal(), Some(NOW));
    assert_eq!((sequencer.take_open(1, tag), sequencer.take_and_open(NOW, 1, tag)), (None, Err(Stall::Unreserved)));
    assert_eq!(sequencer.issued(), 2);
}

#[test]
fn threads_that_mix_both_paths_get_rising_ids_and_share_none() {
    let sequencer = granted(layout("sequence_bits=10"), NOW - 1, NOW + 10_000);
    let take_many = || {
        let mut ids = Vec::new();
        for round in 0..40_000 {
            let (moment, tag, held) = (round / 500, Tag::default(), ids.len());
            match sequencer.take_open(moment, tag) {
                Some(id) => ids.push(id),
                None => ids.push(sequencer.take_and_open(NOW, moment, tag).unwrap()),
            }
            if round % 100 == 0 {
                sequencer.fill(NOW, tag, &mut ids, held + 10).unwrap();
            }
        }
        assert!(ids.is_sorted());
        ids
    };
    let mut all =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(take_many)).map(|it| it.join().unwrap())).concat();
    all.sort_unstable();
    all.dedup();
    assert_eq!((all.len(), sequencer.issued()), (4 * 43_600, 4 * 43_600));
}

#[test]
fn id_modulo_n_is_even_at_any_rate() {
    fastrand::seed(3);
    // From one ID a second to most of the ceiling. With a stride, the caller uses only some IDs for one table.
    for (every_ms, count, stride) in
        [(1000, 1, 1), (4, 1, 1), (1, 1, 1), (1, 2, 2), (1, 100, 1), (2, 100, 1), (1, 3000, 1)]
    {
        let (sequencer, mut ids, mut now) = (granted(layout("default"), NOW, Millis::MAX), Vec::new(), NOW);
        while ids.len() < 100_000 * stride * if count > 2 { 10 } else { 1 } {
            now += every_ms;
            let wanted = ids.len() + count;
            sequencer.fill(now, Tag::default(), &mut ids, wanted).unwrap();
        }
        for shards in [2, 10, 16, 97, 256] {
            let mut rows = vec![0.0; shards];
            ids.iter().step_by(stride).for_each(|id| rows[*id as usize % shards] += 1.0);
            let even = (ids.len() / stride / shards) as f64;
            let worst = rows.iter().map(|rows| f64::abs(rows - even)).fold(0.0, f64::max);
            assert!(worst < 5.0 * even.sqrt(), "{count} every {every_ms} ms: one of {shards} is {worst} off {even}");
        }
    }
}
