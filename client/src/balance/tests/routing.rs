use super::*;

fn with_canary(canary: Canary) -> Rig {
    let new = v1::Instance { metadata: [("version".into(), "2".into())].into(), ..instance("n", 1) };
    Rig::new(Options::default().canary(canary), [equals("ab"), vec![new]].concat())
}

#[test]
fn calls_stay_in_their_zone_while_half_of_it_is_fit() {
    let here = equals("abc").into_iter().map(|instance| v1::Instance { zone: "here".into(), ..instance });
    let mut rig = Rig::new(Options::default().own_zone_first(), here.chain(equals("xy")).collect());
    assert_eq!(rig.called(), "abc");
    rig.fail("a", 5);
    assert_eq!(rig.called(), "bc");
    rig.fail("b", 5);
    assert_eq!(rig.called(), "cxy");
    rig.update(Vec::new(), "abc");
    assert_eq!(rig.called(), "xy");
}

#[test]
fn a_canary_gets_its_share_and_no_more() {
    for share in [0.0, 0.05, 1.0] {
        let rig = with_canary(Canary::new("version", "2").share(share));
        assert_share(&rig.order(10_000), 'n', share, 0.007);
        assert_share(&rig.owners(10_000), 'n', share, 0.007);
    }
}

#[test]
fn a_key_stays_with_the_canary_as_its_share_grows() {
    let [small, large] = [0.1, 0.3].map(|share| with_canary(Canary::new("version", "2").share(share)).owners(2000));
    assert!(small.chars().zip(large.chars()).all(|(before, after)| before != 'n' || after == 'n'));
}

#[test]
fn chosen_keys_go_to_the_canary() {
    let owners = with_canary(Canary::new("version", "2").keys(["user-3", "user-5"])).owners(100);
    assert_eq!(owners.match_indices('n').map(|(key, _)| key).collect::<Vec<_>>(), [3, 5]);
}

#[test]
fn each_side_of_a_canary_stands_in_for_the_other() {
    let mut rig = with_canary(Canary::new("version", "2").share(0.5));
    rig.fail("n", 5);
    assert_eq!(rig.called(), "ab");
    rig.wait(10 * SECOND);
    rig.update(Vec::new(), "ab");
    assert_eq!(rig.called(), "n");
}

#[test]
fn a_second_try_goes_to_an_instance_not_yet_tried() {
    let rig = with_canary(Canary::new("version", "2"));
    let mut tried = Vec::new();
    while let Some(pick) = rig.plan.pick_another(None, &tried) {
        tried.push(pick.id.clone());
    }
    assert_eq!((tried.len(), tried[2].as_str()), (3, "n"));
}
