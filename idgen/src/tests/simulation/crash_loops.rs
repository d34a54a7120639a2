//! What young issuers reserve: enough for an outage, and too little for a crash loop to use up the machine IDs.

use std::time::Duration;

use tokio::time::sleep;

use super::node::Node;
use super::{LENGTH, in_world, seeds};

/// As many machine IDs as the `javascript` preset has. A loop that reserved 5 minutes each second would take 300.
const LAYOUT: &str = "tick=200ms,machine_bits=7,sequence_bits=1";
const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_young_issuer_goes_on_through_an_outage_of_four_minutes() {
    for seed in seeds() {
        in_world(seed, LAYOUT, None, async |world| {
            let (node, issued) = (Node::start(&world), || world.history.lock().ids.len());
            while issued() == 0 {
                sleep(SECOND).await;
            }
            node.cut_off(LENGTH);
            sleep(SECOND * 240).await;
            let before = issued();
            sleep(SECOND * 10).await;
            assert!(issued() > before, "seed {seed}");
        });
    }
}

#[test]
fn a_crash_each_second_leaves_most_machine_ids_free_and_repeats_no_id() {
    for (seed, (keeps_its_name, least_free)) in seeds().zip([(true, 88), (false, 64)].repeat(2)) {
        in_world(seed, LAYOUT, None, async |world| {
            let mut node = Node::start(&world);
            while world.origin.elapsed() < LENGTH {
                sleep(SECOND).await;
                node.crash();
                if keeps_its_name {
                    node.restart(&world)
                } else {
                    node = Node::start(&world)
                }
                let free = world.cluster.lock().machines(&world).free;
                assert!(free >= least_free, "seed {seed}: {free} are free");
            }
            let history = world.history.lock();
            assert!(history.repeats == 0 && history.ids.len() > 300, "seed {seed}");
        });
    }
}
