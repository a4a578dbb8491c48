//! The current state, and then the changes.

use crate::support::*;
use fastrand::Rng;
use serde_json::json;
use std::collections::HashMap;
use tidings_broker::{Start, StateOptions};

#[tokio::test]
async fn the_values_that_match_come_by_topic_and_resume_as_state() {
    let rig = Rig::new();
    rig.channel("a", json!({"ttl": "1s"}));
    for (topic, n) in [("a/z", 1), ("a/b", 2), ("a-b", 3), ("a/c", 0), ("a", 4), ("b", 5)] {
        rig.set(topic, n);
    }
    rig.clock.pass(2 * SECOND_US);
    let wanted = selecting("a/**", "n > 0");
    let mut session = rig.subscribe(wanted.clone(), "state").await;
    let got = drain(&mut session);
    assert_eq!(brief(&got), "4 2 1");
    assert!(got.iter().all(|got| got.position.parse() == Ok(Start::State)));
    rig.set("a/b", 6);
    assert_eq!(brief(&drain(&mut session)), "6");
    let (position, got) = rig.read(wanted, "state");
    assert_eq!((position.parse(), &*brief(&got)), (Ok(Start::State), "4 6 1"));
    assert_eq!(brief(&rig.read(on("a"), "state").1), "4");
}

#[tokio::test]
async fn changes_during_a_snapshot_are_neither_skipped_nor_repeated() {
    const TOPICS: u64 = 700;
    for seed in seeds(3) {
        let (rig, mut random) = (Rig::new(), Rng::with_seed(seed));
        // A value is its topic's number, and a multiple of `TOPICS` for each change.
        let mut values: Vec<u64> = (0..TOPICS).collect();
        values.iter().for_each(|n| rig.set(&format!("t/{n}"), *n));
        rig.set("gone", 0);
        let mut live = rig.subscribe(on("t/*"), "state").await;
        let mut listing = rig.broker.session();
        listing.read_past(0, on("t/*"), Start::State).unwrap();
        drop(rig.broker.delete_state("gone", &StateOptions::default()).unwrap());
        let (mut got, mut listed) = (Vec::new(), Vec::new());
        for _ in 0..300 {
            let topic = random.usize(..values.len());
            values[topic] += TOPICS;
            rig.set(&format!("t/{topic}"), values[topic]);
            got.extend(take(&mut live, random.usize(..6)));
            listed.extend(take(&mut listing, random.usize(..6)));
        }
        got.extend(drain(&mut live));
        listed.extend(drain(&mut listing));

        let number = |got: &Got| got.data["n"].as_u64().unwrap();
        let mut seen = HashMap::new();
        for n in got.iter().map(number) {
            match seen.insert(n % TOPICS, n) {
                Some(before) => assert_eq!(n, before + TOPICS, "seed {seed}"),
                None => assert!(n < 2 * TOPICS, "seed {seed}: a change was skipped"),
            }
        }
        assert!(values.iter().all(|n| seen[&(n % TOPICS)] == *n), "seed {seed}");
        let mut topics: Vec<u64> = listed.iter().map(|got| number(got) % TOPICS).collect();
        topics.sort_unstable();
        assert!(topics.into_iter().eq(0..TOPICS), "seed {seed}");
    }
}
