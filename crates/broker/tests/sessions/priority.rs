//! Overtaking, and the positions that come of it.

use crate::support::*;
use serde_json::json;
use std::time::Duration;
use tidings_broker::{PublishOptions, Start};

fn rig() -> Rig {
    let rig = Rig::new();
    rig.channel("urgent", json!({"priority": "urgent"}));
    rig
}

#[tokio::test]
async fn a_subscriber_that_keeps_up_and_a_replay_get_the_order_of_arrival() {
    let rig = rig();
    let mut session = rig.subscribe(on("**"), "now").await;
    let positions = [("t", 0), ("urgent", 1), ("t", 2)].map(|(to, n)| rig.publish(to, n..n + 1, 0));
    for got in [drain(&mut session), rig.read(on("**"), "earliest").1] {
        assert!(got.iter().map(|got| &got.position).eq(&positions), "{got:?}");
    }
}

#[tokio::test]
async fn an_urgent_event_overtakes_the_batch_in_hand_and_every_position_resumes_exactly() {
    let rig = rig();
    let mut session = rig.subscribe(on("**"), "now").await;
    let mut prompt = rig.subscribe(on("**"), "now").await;
    rig.publish_with(batch("t", 0..4, 0), PublishOptions::default());
    let mut got = take(&mut session, 2);
    drain(&mut prompt);
    let plain = rig.publish("urgent", 9..10, 0);
    rig.publish("t", 4..5, 0);
    got.extend(drain(&mut session));
    assert_eq!(drain(&mut prompt)[0].position, plain);
    assert_eq!(brief(&got), "0 1 9 2 3 4");
    let letters: String = got.iter().map(|got| &got.position[..1]).collect();
    assert_eq!(letters, "ppqqqp");

    let rest = ["1 2 3 9 4", "2 3 9 4", "2 3 4", "3 4", "4", ""];
    for (got, rest) in got.iter().zip(rest) {
        assert!(
            got.position.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        );
        assert_eq!(brief(&rig.read(on("**"), &got.position).1), rest);
    }

    let fields = serde_json::from_value(json!({"from": got[2].position})).unwrap();
    rig.broker.put_subscriptions(vec![("billing".into(), fields)]).unwrap();
    rig.keep();
    let pulled = rig.broker.pull("billing", 10, Duration::ZERO).await.unwrap();
    let mut sequences: Vec<u64> = pulled.iter(&[0]).map(|one| one.stamp().sequence).collect();
    sequences.sort_unstable();
    assert_eq!(sequences, [3, 4, 5, 6], "a durable subscription starts at the lowest cursor");
}

#[tokio::test]
async fn an_urgent_event_overtakes_a_backlog() {
    let rig = rig();
    let mut session = rig.subscribe(on("**"), "now").await;
    rig.publish("t", 0..20, LARGE);
    take(&mut session, 10);
    rig.publish("urgent", 99..100, 0);
    assert_eq!(brief(&take(&mut session, 2)), "99 10");
}

#[tokio::test]
async fn a_flood_of_urgent_events_starves_nothing() {
    let rig = rig();
    let mut session = rig.subscribe(on("**"), "now").await;
    rig.publish_with(batch("urgent", 100..200, 5000), PublishOptions::default());
    rig.publish("t", 0..3, 0);
    let got = drain(&mut session);
    let places = (0..got.len()).filter(|at| got[*at].data["n"].as_u64() < Some(100));
    assert_eq!(places.collect::<Vec<_>>(), [16, 33, 50]);
}

#[tokio::test]
async fn a_later_subscription_resumes_after_its_replay_whatever_others_still_wait_for() {
    let rig = rig();
    let mut session = rig.subscribe(on("t"), "now").await;
    rig.publish("t", 0..2, LARGE);
    session.subscribe(1, on("**"), Start::Earliest).await.unwrap();
    rig.publish("urgent", 9..10, 0);
    let got: Vec<Got> = drain(&mut session).into_iter().filter(|got| got.id == 1).collect();
    assert_eq!(brief(&got), "0 1 9");
    assert_eq!(rig.read(on("**"), &got[2].position).1, []);
}
