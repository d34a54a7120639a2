use super::*;

#[test]
fn failures_in_a_row_eject_and_for_longer_on_a_relapse() {
    let mut rig = Rig::new(Options::default(), equals("abc"));
    rig.fail("a", 4);
    rig.pick_of("a").succeeded();
    rig.fail("a", 4);
    assert_eq!(rig.called(), "abc");
    rig.fail("a", 1);
    for periods in [1, 2] {
        rig.wait(10 * SECOND * periods - SECOND);
        assert_eq!(rig.called(), "bc");
        rig.wait(SECOND);
        assert_share(&rig.order(2100), 'a', 1.0 / 21.0, 0.0);
        rig.fail("a", 5);
    }
}

#[test]
fn ejection_never_takes_all() {
    let mut rig = Rig::new(Options::default(), equals("abc"));
    rig.fail("a", 5);
    rig.fail("b", 5);
    assert_eq!(rig.called(), "c");
    rig.fail("c", 5);
    assert_eq!(rig.called(), "abc");
    (0..2).for_each(|_| _ = rig.probe_after(5 * SECOND, "abc"));
    assert_eq!(rig.called(), "abc");
}

#[test]
fn a_new_instance_grows_into_its_share() {
    for strategy in [Strategy::RoundRobin, Strategy::Random, Strategy::LeastConnections] {
        let mut rig = Rig::new(strategy, equals("a"));
        rig.update(equals("b"), "");
        for share in [1.0 / 11.0, 5.0 / 15.0, 0.5] {
            assert_share(&rig.order(5000), 'b', share, 0.02);
            rig.wait(5 * SECOND);
        }
    }
}

#[test]
fn a_suspect_is_called_until_a_probe_fails() {
    let mut rig = Rig::new(Options::default(), equals("ab"));
    rig.update(vec![suspect("a")], "");
    rig.probe_after(Duration::ZERO, "");
    assert_share(&rig.order(300), 'a', 1.0 / 3.0, 0.0);
    rig.probe_after(SECOND, "a");
    assert_eq!(rig.called(), "b");
}

#[test]
fn a_suspect_that_no_probe_can_vouch_for_is_a_last_resort() {
    let failing = v1::Instance { failing: true, ..suspect("a") };
    for (options, doubted) in [(Options::default().no_probes(), suspect("a")), (Options::default(), failing)] {
        let mut rig = Rig::new(options, vec![doubted, instance("b", 1)]);
        assert_eq!(rig.called(), "b");
        rig.update(Vec::new(), "b");
        assert_eq!(rig.called(), "a");
    }
}

#[test]
fn an_up_instance_is_avoided_after_two_failed_probes_until_one_passes() {
    let mut rig = Rig::new(Options::default(), equals("ab"));
    for (dead, called) in [("a", "ab"), ("a", "b"), ("", "ab")] {
        rig.probe_after(5 * SECOND, dead);
        assert_eq!(rig.called(), called);
    }
}

#[test]
fn probes_spare_busy_instances_and_go_round_a_large_service_at_a_bounded_rate() {
    let mut rig = Rig::new(Options::default(), (0..41).map(|id| instance(&id.to_string(), 1)).collect());
    rig.pick().succeeded();
    assert_eq!([5, 0, 0, 0].map(|seconds| rig.probe_after(seconds * SECOND, "")), [16, 16, 8, 0]);
}

#[test]
fn a_removal_is_settled_when_its_calls_have_ended_or_after_five_seconds() {
    let mut rig = Rig::new(Options::default(), equals("abc"));
    let (short, _endless) = (rig.pick_of("a"), rig.pick_of("b"));
    rig.update(vec![instance("a", 2)], "");
    rig.update(Vec::new(), "a");
    rig.update(Vec::new(), "b");
    assert_eq!(rig.pool.settled(rig.now), Revision(2));
    drop(short);
    assert_eq!(rig.pool.settled(rig.now), Revision(3));
    assert_eq!(rig.pool.settled(rig.now + 5 * SECOND), Revision(4));
}
