//! Where a replay starts, and the gaps that it meets.

use crate::support::*;
use serde_json::json;
use tidings_broker::Start;

fn short(rig: &Rig, prefix: &str) {
    rig.channel(prefix, json!({"max_size": 1}));
}

#[test]
fn a_gap_for_retention_is_told_once_to_a_reader_that_takes_one_event_at_a_time() {
    let rig = Rig::new();
    short(&rig, "a");
    let mut position = rig.publish("b", 0..1, 0);
    for n in 1..4 {
        rig.publish("a", 10 + n..11 + n, 0);
        rig.publish("b", n..n + 1, 0);
    }
    rig.keep();
    let mut got = Vec::new();
    while let Some(first) = rig.read(on("**"), &position).1.first() {
        position.clone_from(&first.position);
        got.push(first.clone());
    }
    assert_eq!(brief(&got), "1 retention 2 13 3");
}

#[test]
fn the_position_that_earliest_starts_after_has_a_gap_only_once_more_has_gone() {
    let rig = Rig::new();
    short(&rig, "a");
    rig.publish("a", 0..3, 0);
    rig.keep();
    let (position, got) = rig.read(on("**"), "earliest");
    assert_eq!(brief(&got), "2");
    assert_eq!(rig.read(on("**"), &position), (position.clone(), got));
    rig.publish("a", 3..4, 0);
    rig.keep();
    assert_eq!(brief(&rig.read(on("**"), &position).1), "retention 3");
}

#[test]
fn channels_that_the_topic_cannot_select_make_no_gap() {
    let mut rig = Rig::new();
    short(&rig, "a/x/deep");
    short(&rig, "c");
    rig.channel("v/v", json!({"template": "volatile"}));
    let position = rig.publish("a/y", 0..1, 0);
    rig.publish("a/x/deep", 0..3, 0);
    rig.publish("c", 0..3, 0);
    rig.publish("a/y", 1..2, 0);
    rig.keep();
    rig.restart();
    for topic in ["a/y", "a/*", "a/*/other"] {
        assert!(rig.read(on(topic), &position).1.iter().all(|got| !got.is_gap), "{topic}");
    }
    assert_eq!(brief(&rig.read(on("a/**"), &position).1), "retention 2 1");
    assert_eq!(brief(&rig.read(on("*/v"), &position).1), "retention restart");
}

#[test]
fn a_gap_comes_before_the_events_of_a_channel_that_took_over() {
    let rig = Rig::new();
    short(&rig, "**");
    let position = rig.publish("a", 0..1, 0);
    rig.publish("a", 1..2, 0);
    rig.channel("a", json!({}));
    rig.publish("a", 2..3, 0);
    rig.publish("b", 0..3, 0);
    rig.keep();
    let got = rig.read(on("a"), &position).1;
    assert_eq!(brief(&got), "retention 2");
    assert_eq!(brief(&rig.read(on("a"), &got[0].position).1), "2");
}

#[tokio::test]
async fn retention_that_overtakes_a_replay_is_told() {
    let rig = Rig::new();
    short(&rig, "t");
    rig.publish("t", 0..6, LARGE);
    let mut session = rig.subscribe(on("t"), "earliest").await;
    assert_eq!(brief(&take(&mut session, 1)), "0");
    rig.keep();
    rig.publish("t", 6..7, 0);
    assert_eq!(brief(&drain(&mut session)), "retention 5 6");
}

#[test]
fn a_time_has_a_gap_only_if_later_events_have_gone() {
    let mut rig = Rig::new();
    short(&rig, "t");
    rig.channel("v", json!({"template": "volatile"}));
    for n in 0..3 {
        rig.clock.pass(10 * SECOND_US);
        rig.publish("t", n..n + 1, 0);
    }
    rig.keep();
    assert_eq!(brief(&rig.read(on("t"), "5s").1), "2");
    let (position, got) = rig.read(on("t"), "15s");
    assert_eq!(brief(&got), "retention 2");
    assert_eq!(brief(&rig.read(on("t"), &position).1), "retention 2");

    rig.clock.pass(10 * SECOND_US);
    rig.publish("v", 0..1, 0);
    rig.restart();
    rig.clock.pass(SECOND_US);
    assert_eq!(brief(&rig.read(on("v"), "5s").1), "restart");
    assert_eq!(brief(&rig.read(on("v"), "500ms").1), "");
}

#[test]
fn a_position_from_another_life_gives_a_gap_and_then_everything() {
    let (old, rig) = (Rig::new().publish("t", 0..5, 0), Rig::new());
    short(&rig, "t");
    rig.publish("t", 0..2, 0);
    rig.keep();
    let (position, got) = rig.read(on("**"), &old);
    assert_eq!(brief(&got), "restart 1");
    assert_eq!(brief(&rig.read(on("**"), &position).1), "restart 1");
    assert_eq!(brief(&rig.read(on("**"), &got[0].position).1), "1");
}

#[test]
fn positions_that_no_event_had_are_refused() {
    let rig = Rig::new();
    let store = rig.publish("t", 0..1, 0)[1..17].to_owned();
    for form in ["pI", "pI.", "pI.1.1", "qI.1", "qI.--.1", "qI.----.1", "qI.x---.1", "eI.1", "éI.1"]
    {
        assert!(form.replace('I', &store).parse::<Start>().is_err(), "{form}");
    }
    for form in ["pI.2", "qI.2---.1", "pI.18446744073709551615"] {
        let start = form.replace('I', &store).parse().unwrap();
        assert!(rig.broker.session().read_past(0, on("t"), start).is_err(), "{form}");
    }
}
