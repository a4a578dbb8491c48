//! Patterns over time: downtime, changes, overload and loss.

use crate::support::*;
use serde_json::{Value, json};
use tidings_broker::{Clock, PublishOptions, Selection, Session, Start};
use tidings_event::time::format_micros;
use tidings_store::Table;

const UNANSWERED: &str = "(n >= 0) WITHOUT (answers >= 0 BY answers) WITHIN 10s BY n";

fn causes(firings: &[Value]) -> Vec<u64> {
    firings
        .iter()
        .flat_map(|it| numbers(it["data"]["events"].as_array().expect("causes")))
        .collect()
}

fn send(rig: &Rig, topic: &str, body: Value) {
    rig.answer(rig.broker.publish(batch(topic, [&body]), PublishOptions::default()));
}

fn watch(rig: &Rig, pattern: &str) -> Session {
    let (mut session, selection) =
        (rig.broker.session(), Selection::default().with(None, Some(pattern), None));
    rig.finish(session.subscribe(0, selection.expect("a pattern"), Start::Now)).expect("a stream");
    session
}

fn journal_rows(rig: &Rig) -> usize {
    rig.store.contents().scan(Table(10), &[], None, 10_000).expect("rows").len()
}

#[test]
fn an_absence_that_ends_in_downtime_gets_one_fresh_window() {
    let rig = Rig::new();
    rig.subscribe("absent", json!({"where": UNANSWERED}));
    rig.subscribe("lasting", json!({"where": "(n >= 0) FOR 10s"}));
    rig.subscribe("clock", json!({"where": "EVERY 5s"}));
    rig.publish("a", 0..2, PublishOptions::default());
    let published_us = rig.clock.now_us();
    rig.clock.advance(61 * SECOND_US);
    let rig = rig.restart();
    let started_us = rig.clock.now_us();

    rig.pass(SECOND_US);
    assert_eq!(rig.drain("absent"), [] as [Value; 0]);
    assert_eq!(rig.drain("lasting")[0]["time"], format_micros(published_us + 10 * SECOND_US));
    assert_eq!(rig.drain("clock").len(), 1);
    send(&rig, "a", json!({"answers": 0}));
    rig.pass(10 * SECOND_US);
    let fired = rig.drain("absent");
    assert_eq!(
        (causes(&fired), &fired[0]["time"]),
        (vec![1], &json!(format_micros(started_us + 10 * SECOND_US)))
    );
}

#[test]
fn a_second_crash_during_recovery_raises_no_false_alarm() {
    let rig = Rig::new();
    rig.subscribe("absent", json!({"where": UNANSWERED}));
    rig.publish("a", 0..1, PublishOptions::default());
    rig.clock.advance(60 * SECOND_US);
    let rig = rig.restart();
    send(&rig, "a", json!({}));
    let rig = rig.restart();
    rig.pass(9 * SECOND_US);
    assert_eq!(rig.drain("absent"), [] as [Value; 0]);
    rig.pass(2 * SECOND_US);
    assert_eq!(causes(&rig.drain("absent")), [0]);
}

#[test]
fn new_options_keep_partial_matches_and_a_new_pattern_does_not() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"where": UNANSWERED}));
    rig.publish("a", 0..1, PublishOptions::default());
    rig.subscribe("s", json!({"where": UNANSWERED, "topic": "**", "max_keys": 5}));
    rig.pass(11 * SECOND_US);
    assert_eq!(causes(&rig.drain("s")), [0]);

    rig.publish("a", 1..2, PublishOptions::default());
    rig.subscribe("s", json!({"where": UNANSWERED.replace("10s", "9s")}));
    rig.publish("a", 2..3, PublishOptions::default());
    rig.pass(11 * SECOND_US);
    assert_eq!(causes(&rig.drain("s")), [2]);

    assert!(journal_rows(&rig) > 0);
    rig.subscribe("s", json!({"where": "n = 3"}));
    rig.publish("a", 3..4, PublishOptions::default());
    rig.pass(11 * SECOND_US);
    assert_eq!((numbers(&rig.drain("s")), journal_rows(&rig)), (vec![3], 0));
}

#[test]
fn a_respelling_keeps_alerts_and_another_pattern_resolves_them() {
    let rig = Rig::new();
    let put =
        |rig: &Rig, pattern: &str| rig.subscribe("s", json!({"where": pattern, "resolved": true}));
    put(&rig, "(n>=0) FOR 0s BY n");
    rig.publish("a", 0..1, PublishOptions::default());
    put(&rig, "( n >= 0.0 )\nfor 0ms by n");
    let rig = rig.restart();
    assert_eq!(rig.broker.alerts("s", None, 10).expect("alerts").items.len(), 1);
    put(&rig, "(n >= 1) FOR 0s BY n");
    rig.pass(0);
    let [fired, resolved] = &rig.drain("s")[..] else { panic!("not two events") };
    assert_eq!(
        (&resolved["type"], &resolved["firing"]),
        (&json!("tidings.resolved"), &fired["id"])
    );
}

#[test]
fn a_rewind_loses_no_timer_and_remembers_downtime() {
    let rig = Rig::new();
    rig.publish("a", 0..1, PublishOptions::default());
    rig.pass(SECOND_US);
    rig.subscribe("s", json!({"where": UNANSWERED}));
    rig.publish("a", 1..3, PublishOptions::default());
    rig.clock.advance(60 * SECOND_US);
    let rig = rig.restart();
    send(&rig, "a", json!({"answers": 1}));
    rig.pass(5 * SECOND_US);
    rig.broker.rewind_subscription("s", "1s").expect("a rewind");
    rig.pass(6 * SECOND_US);
    let fired = rig.drain("s");
    assert_eq!(causes(&fired), [2]);

    for (from, expected) in [("5s", &[2][..]), ("earliest", &[0, 2]), ("earliest", &[0, 2])] {
        rig.broker.rewind_subscription("s", from).expect("a rewind");
        let again = rig.drain("s");
        assert_eq!(
            (&causes(&again)[..], &again[again.len() - 1]["id"]),
            (expected, &fired[0]["id"])
        );
    }
}

#[test]
fn the_journal_of_a_removed_subscription_goes_even_after_a_crash() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"where": UNANSWERED}));
    rig.publish("a", 0..10, PublishOptions::default());
    rig.pass(2 * SECOND_US);
    rig.broker.delete_subscription("s").expect("a removal");
    assert!(journal_rows(&rig) > 0);
    let rig = rig.restart();
    rig.pass(0);
    assert_eq!(journal_rows(&rig), 0);
}

#[test]
fn a_flood_of_timers_and_a_slow_subscriber_lose_nothing() {
    const COUNT: u64 = 40_000;
    let rig = Rig::new();
    rig.subscribe("s", json!({"where": UNANSWERED}));
    let mut session = watch(&rig, UNANSWERED);
    rig.publish("a", 0..COUNT, PublishOptions::default());
    rig.clock.advance(11 * SECOND_US);
    rig.publish("a", COUNT..COUNT + 5, PublishOptions::default());
    rig.pass(11 * SECOND_US);
    // The last few wait a moment for more.
    rig.pass(SECOND_US);
    assert!(causes(&rig.drain("s")).into_iter().eq(0..COUNT + 5));

    let mut live = ready_events(&mut session);
    assert!((1..COUNT as usize / 2).contains(&live.len()), "{} were queued", live.len());
    while live.len() < COUNT as usize + 5 {
        rig.pass(0);
        let more = ready_events(&mut session);
        assert!(!more.is_empty(), "it stopped after {}", live.len());
        live.extend(more);
    }
    assert!(causes(&live).into_iter().eq(0..COUNT + 5));
}

#[test]
fn more_firings_of_one_event_than_a_session_has_room_for_all_come() {
    let rig = Rig::new();
    let mut session = watch(&rig, "(n >= 0) THEN (go = true) WITHIN 1h");
    rig.publish("a", 0..5000, PublishOptions::default());
    rig.pass(1);
    send(&rig, "a", json!({"go": true}));
    let mut counts = Vec::new();
    for _ in 0..10 {
        rig.pass(1);
        counts.push(ready_events(&mut session).len());
    }
    assert!(counts[0] < 5000 && counts.iter().sum::<usize>() == 5000, "{counts:?}");
}

#[test]
fn events_that_overflow_the_inbox_are_found_in_the_log() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"where": "(@topic = 'a') TIMES 1 WITHIN 1s"}));
    rig.pass(0);
    let filler = json!("x".repeat(1 << 20));
    let count = (tidings_broker::limits::INBOX_BYTES_MAX >> 20) as u64 + 4;
    for n in 0..count {
        let mut both = batch("a", [&json!({"n": n})]);
        both.push_trusted(batch("b", [&filler]).event(0));
        rig.answer(rig.broker.publish(both, PublishOptions::default()));
    }
    rig.pass(1);
    assert!(causes(&rig.drain("s")).into_iter().eq(0..count));
}

#[test]
fn volatile_events_that_a_crash_may_have_taken_get_a_gap_and_a_clean_stop_none() {
    let rig = Rig::new();
    rig.broker.put_channel("v", fields(json!({"template": "volatile"}))).expect("a channel");
    rig.subscribe("s", json!({"topic": "v/**", "where": UNANSWERED}));
    rig.publish("v/a", 0..1, PublishOptions::default());
    rig.broker.stop().expect("a stop");
    let rig = rig.restart();
    rig.pass(11 * SECOND_US);
    assert_eq!(causes(&rig.drain("s")), [0]);

    rig.publish("v/a", 1..2, PublishOptions::default());
    let rig = rig.restart();
    rig.pass(11 * SECOND_US);
    let told = rig.drain("s");
    assert_eq!(told.iter().map(|it| &it["data"]["reason"]).collect::<Vec<_>>(), ["restart"]);
}

#[test]
fn firings_reach_no_other_subscriber() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"where": "CHANGED n"}));
    rig.subscribe("all", json!({}));
    rig.publish("a", 0..3, PublishOptions::default());
    rig.pass(1);
    let fired = rig.drain("s");
    assert_eq!(causes(&fired), [0, 1, 1, 2]);
    rig.subscribe("later", json!({"from": "earliest"}));
    for seen in [rig.drain("all"), rig.drain("later"), rig.replay("**", "earliest")] {
        assert_eq!(numbers(&seen), [0, 1, 2]);
    }
    let id = fired[0]["id"].as_str().expect("an id");
    assert!(rig.broker.why("s", id).is_ok() && rig.broker.why("all", id).is_err());
}

#[test]
fn a_clock_that_is_set_back_holds_up_no_firing_that_an_event_causes() {
    let rig = Rig::new();
    let mut session = watch(&rig, "CHANGED n");
    rig.pass(SECOND_US);
    rig.clock.jump(-3600 * SECOND_US);
    rig.publish("a", 0..2, PublishOptions::default());
    rig.pass(0);
    assert_eq!(causes(&ready_events(&mut session)), [0, 1]);
}
