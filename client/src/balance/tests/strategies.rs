use super::*;
use crate::balance::ring::Ring;

fn one_to_three() -> Vec<v1::Instance> {
    vec![instance("a", 100), instance("b", 300)]
}

#[test]
fn round_robin_takes_turns_whatever_the_weights() {
    let order = Rig::new(Strategy::RoundRobin, vec![instance("a", 1), instance("b", 9), instance("c", 2)]).order(30);
    assert!("abc".repeat(11).contains(&order), "{order}");
}

#[test]
fn weights_one_to_three_give_one_to_three_interleaved() {
    let order = Rig::new(Strategy::WeightedRoundRobin, one_to_three()).order(400);
    assert!("abbb".repeat(101).contains(&order), "{order}");
}

#[test]
fn a_heavy_instance_does_not_get_its_calls_in_one_run() {
    let order = Rig::new(Strategy::WeightedRoundRobin, vec![instance("a", 51), instance("b", 30), instance("c", 19)]);
    let order = order.order(1000);
    assert_share(&order, 'a', 0.51, 0.0);
    assert!(!order.contains("aaaa") && !order.contains("bbb") && !order.contains("cc"), "{order}");
}

#[test]
fn random_and_the_hashes_follow_weights() {
    assert_share(&Rig::new(Strategy::Random, one_to_three()).order(10_000), 'a', 0.25, 0.02);
    assert_share(&Rig::new(Strategy::SourceHash, one_to_three()).owners(10_000), 'a', 0.25, 0.02);
    assert_share(&Rig::new(Strategy::ConsistentHash, one_to_three()).owners(10_000), 'a', 0.25, 0.06);
}

#[test]
fn all_callers_send_a_key_to_the_same_instance() {
    for strategy in [Strategy::SourceHash, Strategy::ConsistentHash] {
        let (early, mut late) = (Rig::new(strategy, equals("abcd")), Rig::new(strategy, equals("dx")));
        late.update(equals("cba"), "x");
        assert_eq!(early.owners(1000), late.owners(1000));
    }
}

#[test]
fn removing_one_of_ten_moves_only_its_tenth_of_the_keys() {
    let mut rig = Rig::new(Strategy::ConsistentHash, equals("abcdefghij"));
    let before = rig.owners(20_000);
    "abcdefghij".chars().for_each(|id| assert_share(&before, id, 0.1, 0.025));
    rig.update(Vec::new(), "d");
    let after = rig.owners(20_000);
    let heirs: String = before.chars().zip(after.chars()).filter(|(old, new)| old != new).map(|(_, new)| new).collect();
    assert_eq!(heirs.len(), before.matches('d').count());
    assert!(!after.contains('d'));
    "abcefghij".chars().for_each(|id| assert_share(&heirs, id, 1.0 / 9.0, 0.08));
}

#[test]
fn a_ring_of_five_thousand_is_still_even() {
    let ring =
        Ring::new((0..5000).map(|id| (format!("10.0.{}.{}:80", id / 250, id % 250).parse().unwrap(), 1)).collect());
    let mut shares = vec![0.0; 5000];
    (0..1 << 20).for_each(|step: u64| shares[ring.at(step << 44)] += 5000.0 / f64::from(1 << 20));
    let deviation = (shares.iter().map(|share| (share - 1.0).powi(2)).sum::<f64>() / 5000.0).sqrt();
    assert!(deviation < 0.16 && shares.iter().all(|share| (0.4..1.7).contains(share)), "{deviation}");
}

#[test]
fn least_connections_avoids_an_instance_whose_calls_pile_up() {
    let rig = Rig::new(Strategy::LeastConnections, equals("abc"));
    let stuck = rig.pick_of("a");
    assert_share(&rig.order(3000), 'a', 0.0, 0.01);
    drop(stuck);
    assert_share(&rig.order(3000), 'a', 1.0 / 3.0, 0.04);
}

#[test]
fn open_calls_are_level_or_by_weight() {
    for (strategy, share) in [(Strategy::LeastConnections, 0.5), (Strategy::WeightedLeastConnections, 0.25)] {
        let rig = Rig::new(strategy, one_to_three());
        let open: Vec<_> = (0..400).map(|_| rig.pick()).collect();
        assert_share(&open.iter().map(|pick| pick.id.as_str()).collect::<String>(), 'a', share, 0.006);
        drop(open);
        assert_share(&rig.order(5000), 'a', share, 0.03);
    }
}

#[tokio::test(start_paused = true)]
async fn lowest_latency_shuns_a_slow_instance_and_returns_when_it_is_fast() {
    let rig = Rig::new(Strategy::LowestLatency, equals("abc"));
    let run = async |millis_of_a| {
        let mut order = String::new();
        for _ in 0..5000 {
            let pick = rig.pick();
            tokio::time::advance(Duration::from_millis(if pick.id.as_str() == "a" { millis_of_a } else { 10 })).await;
            order.push_str(&pick.id);
        }
        order
    };
    assert_share(&run(200).await, 'a', 0.0, 0.02);
    assert_share(&run(2).await[4000..], 'a', 2.0 / 3.0, 0.1);
}

#[test]
fn no_strategy_calls_an_instance_of_weight_zero() {
    use Strategy::*;
    for strategy in [RoundRobin, Random, ConsistentHash, LeastConnections, LowestLatency] {
        let mut rig = Rig::new(strategy, vec![instance("a", 0), instance("b", 1)]);
        assert_eq!(rig.called(), "b");
        rig.update(vec![instance("b", 0)], "");
        assert!(rig.plan.pick(None).is_none());
    }
}
