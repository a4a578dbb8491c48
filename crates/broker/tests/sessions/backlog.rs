//! A subscriber that falls behind, and events that expire while they wait.

use crate::support::*;
use serde_json::json;
use std::ops::ControlFlow;
use tidings_broker::{PublishOptions, Selection, Start};

#[tokio::test]
async fn what_one_channel_dropped_is_counted_and_the_others_events_still_come() {
    let rig = Rig::new();
    rig.channel("short", json!({"max_size": 1}));
    let mut session = rig.subscribe(on("**"), "now").await;
    rig.publish("long", 0..7, LARGE);
    rig.publish("long", 7..8, LARGE);
    for n in 0..3 {
        rig.publish("short", 100 + n..101 + n, 0);
        rig.publish("long", 8 + n..9 + n, 0);
    }
    rig.keep();
    let got = drain(&mut session);
    assert_eq!(brief(&got), "0 1 2 3 4 5 6 7 8 slow:2 9 102 10");
    assert_eq!(brief(&rig.read(on("**"), &got[9].position).1), "9 102 10");
    assert_eq!(brief(&rig.read(on("**"), &got[8].position).1), "retention 9 102 10");
}

#[tokio::test]
async fn a_long_loss_is_one_gap() {
    let rig = Rig::new();
    rig.channel("t", json!({"template": "volatile"}));
    let mut session = rig.subscribe(on("t"), "now").await;
    rig.publish("t", 0..40, LARGE);
    assert_eq!(brief(&drain(&mut session)), "0 1 2 3 4 5 6 slow:31 38 39");
}

#[tokio::test]
async fn a_backlog_keeps_what_a_filter_on_state_decided_at_the_time() {
    let rig = Rig::new();
    rig.set("wanted", 0);
    let selection = selecting("t", "n % 2 = STATE('wanted').n");
    let mut session = rig.subscribe(selection.clone(), "now").await;
    rig.publish("t", 0..20, LARGE);
    rig.publish("t", 20..24, 0);
    rig.set("wanted", 1);
    rig.publish("t", 24..28, 0);
    assert_eq!(brief(&drain(&mut session)), "0 2 4 6 8 10 12 14 16 18 20 22 25 27");
    assert!(brief(&rig.read(selection, "earliest").1).starts_with("1 3 5 "));
}

#[tokio::test]
async fn expired_events_make_one_gap_live_from_a_backlog_and_in_a_replay() {
    let rig = Rig::new();
    let mut session = rig.subscribe(on("t"), "now").await;
    rig.publish("t", 0..1, 0);
    for n in 0..12 {
        let options = PublishOptions { ttl: Some("1s"), ..PublishOptions::default() };
        rig.publish_with(batch("t", 10 * n..10 * n + 2, LARGE / 2), options);
    }
    rig.publish("t", 1..2, 0);
    rig.clock.pass(2 * SECOND_US);
    let got = drain(&mut session);
    assert_eq!(brief(&got), "0 expired:24 1");
    assert_eq!(brief(&rig.read(on("t"), "earliest").1), "0 expired:24 1");
    assert_eq!(brief(&rig.read(on("t"), &got[1].position).1), "1");

    let (mut registry, mut text) = (Default::default(), String::new());
    rig.broker.register_metrics(&mut registry);
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    assert!(text.contains("events_expired_total 48\n"), "{text}");
}

#[tokio::test]
async fn another_subscriptions_events_do_not_split_a_gap() {
    let rig = Rig::new();
    rig.channel("brief", json!({"ttl": "1s"}));
    let mut session = rig.subscribe(on("brief"), "now").await;
    session.subscribe(1, on("t"), Start::Now).await.unwrap();
    for n in 0..3 {
        rig.publish("brief", 0..1, 0);
        rig.publish("t", n..n + 1, 0);
    }
    rig.clock.pass(2 * SECOND_US);
    assert_eq!(brief(&drain(&mut session)), "0 1 2 expired:3");
}

#[tokio::test]
async fn a_batch_with_millions_of_matches_is_delivered_from_the_log() {
    let rig = Rig::new();
    let mut session = rig.broker.session();
    for id in 0..1000 {
        session.subscribe(id, Selection::default(), Start::Now).await.unwrap();
    }
    rig.publish_with(batch("t", 0..4300, 0), PublishOptions::default());
    rig.broker.close();
    let mut counts = Vec::new();
    while session.ready().await {
        session.take(|delivery| {
            counts.push(delivery.subscriptions.len());
            ControlFlow::Continue(())
        });
    }
    assert_eq!(counts, [1000; 4300]);
}
