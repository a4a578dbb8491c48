//! What takes hours or days: retention, expiry, leases, and queues that fall idle.

use crate::support::*;
use serde_json::json;
use tidings_broker::{Error, Fate, PublishOptions, StateOptions};
use tidings_event::{Event, EventBuf};
use tidings_store::Table;

const HOUR_US: i64 = 3600 * SECOND_US;

fn rows(rig: &Rig, table: u8) -> usize {
    rig.store.contents().scan(Table(table), &[], None, usize::MAX).expect("rows").len()
}

const QUEUES: u8 = 5;
const KEYS: u8 = 9;

#[test]
fn what_retention_takes_from_an_absent_subscriber_is_counted_once_and_leaves_no_rows() {
    let mut rig = Rig::new();
    rig.broker.put_channel("brief", fields(json!({"retention": "1h"}))).unwrap();
    rig.subscribe("s", json!({}));
    rig.publish("brief", 0..50_000, Default::default());
    let first = rig.pull("s", 10);
    assert_eq!(rig.ack("s", &first[..4]), 4);
    rig.publish("lasting", 0..2000, Default::default());
    rig.pass(2 * HOUR_US);
    rig.pass(HOUR_US);
    assert!(rows(&rig, QUEUES) <= 4, "{} rows are left", rows(&rig, QUEUES));
    rig = rig.restart();
    let status = rig.broker.subscription("s").unwrap();
    assert_eq!((status.pending, status.missed), (2000, 49_996));

    let events = rig.drain("s");
    assert_eq!(
        events[0]["data"],
        json!({"reason": "missed", "count": 49_996, "subscription": "s"})
    );
    assert!(numbers(&events[1..]).into_iter().eq(0..2000));

    rig.broker.delete_subscription("s").unwrap();
    rig.pass(HOUR_US);
    assert_eq!(rows(&rig, QUEUES), 0);
}

#[test]
fn a_gap_comes_again_until_it_is_acknowledged() {
    let mut rig = Rig::new();
    rig.subscribe("s", json!({}));
    rig.publish("t", 0..3, PublishOptions { ttl: Some("1m"), ..Default::default() });
    rig.clock.advance(HOUR_US);
    let gap = rig.pull("s", 10).remove(0);
    assert_eq!((&gap["data"]["reason"], &gap["data"]["count"]), (&json!("expired"), &json!(3)));
    rig = rig.restart();
    let again = rig.drain("s");
    assert_eq!((again.len(), &again[0]["id"]), (1, &gap["id"]));
}

#[test]
fn volatile_events_reach_a_durable_subscription_or_are_counted() {
    let mut rig = Rig::new();
    rig.broker.put_channel("v", fields(json!({"template": "volatile"}))).unwrap();
    rig.subscribe("s", json!({}));
    rig.publish("v", 0..5, Default::default());
    rig.broker.flush();
    let first = rig.pull("s", 2);
    assert_eq!((numbers(&first), rig.ack("s", &first)), (vec![0, 1], 2));
    rig = rig.restart();
    rig.publish("v", 5..6, Default::default());
    rig.broker.flush();
    let rest = rig.drain("s");
    assert_eq!((&rest[0]["data"]["count"], numbers(&rest[1..])), (&json!(3), vec![5]));
}

#[test]
fn a_queue_that_fell_idle_goes_on_where_it_was() {
    let rig = Rig::new();
    rig.subscribe("s", json!({}));
    rig.publish("t", 0..4, Default::default());
    let first = rig.pull("s", 3);
    rig.ack("s", &first[1..2]);
    (0..3).for_each(|_| rig.pass(HOUR_US));
    let id = first[1]["id"].as_str().unwrap();
    assert_eq!(rig.broker.why("s", id).unwrap().fate, Fate::Acknowledged);
    // A late receipt still counts.
    assert_eq!(rig.ack("s", &first), 2);
    assert_eq!(numbers(&rig.drain("s")), [3]);
}

#[test]
fn a_subscription_lapses_only_after_a_whole_lease_in_which_it_could_have_been_used() {
    let mut rig = Rig::new();
    rig.subscribe("s", json!({"lease": "1h"}));
    for _ in 0..4 {
        rig.pass(HOUR_US * 3 / 4);
        rig.pull("s", 1);
    }
    let consumer = rig.broker.consume("s", 1, false).unwrap();
    (0..3).for_each(|_| rig.pass(HOUR_US));
    drop(consumer);
    rig.clock.advance(10 * HOUR_US);
    rig = rig.restart();
    rig.pass(HOUR_US - SECOND_US);
    assert!(rig.broker.subscription("s").is_ok());
    rig.pass(2 * SECOND_US);
    assert!(matches!(rig.try_pull("s", 1), Err(Error::NotFound(_))));
}

#[test]
fn state_outlives_retention_but_not_its_lease() {
    let mut rig = Rig::new();
    let put = |rig: &Rig, topic, lease| {
        rig.answer(rig.broker.put_state(
            EventBuf::from(Event::new(topic, br#"{"n":1}"#)),
            &StateOptions { lease, ..Default::default() },
        ));
    };
    put(&rig, "kept", None);
    put(&rig, "leased", Some("30d"));
    rig.pass(20 * 24 * HOUR_US);
    rig.answer(rig.broker.renew_state("leased", &StateOptions::default()));
    rig.pass(20 * 24 * HOUR_US);
    assert!(rig.replay("**", "earliest").is_empty() && rig.broker.state("leased").is_ok());
    rig.clock.advance(20 * 24 * HOUR_US);
    rig = rig.restart();
    assert!(rig.broker.state("kept").is_ok() && rig.broker.state("leased").is_err());
    rig.pass(0);
    let [lapse] = &rig.replay("**", "earliest")[..] else { panic!("not one event") };
    assert_eq!((&lapse["type"], &lapse["reason"]), (&json!("tidings.deleted"), &json!("lapsed")));
}

#[test]
fn a_key_lasts_a_day_through_restarts_and_then_leaves_no_row() {
    let mut rig = Rig::new();
    let keyed = PublishOptions { idempotency_key: Some("k"), ..Default::default() };
    for n in 0..2 {
        rig.publish("t", n..n + 1, keyed);
        rig.pass(23 * HOUR_US);
        rig = rig.restart();
    }
    rig.pass(0);
    assert_eq!(rows(&rig, KEYS), 0);
    rig.publish("t", 2..3, keyed);
    assert_eq!(numbers(&rig.replay("t", "earliest")), [0, 2]);
}

#[test]
fn a_clock_that_jumps_back_reorders_nothing_and_holds_up_no_redelivery() {
    let mut rig = Rig::new();
    rig.subscribe("s", json!({}));
    rig.publish("t", 0..2, Default::default());
    let start = rig.pull("s", 1)[0]["time"].as_str().unwrap().to_owned();
    rig.clock.jump(-24 * HOUR_US);
    rig.publish("t", 2..4, Default::default());
    rig.pass(31 * SECOND_US);
    assert_eq!(numbers(&rig.pull("s", 10)), [0, 1, 2, 3]);
    rig.clock.jump(-24 * HOUR_US);
    rig = rig.restart();
    rig.publish("t", 4..5, Default::default());
    assert_eq!(numbers(&rig.replay("t", &start)), [0, 1, 2, 3, 4]);
    assert_eq!(numbers(&rig.drain("s")), [0, 1, 2, 3, 4]);
}

#[test]
fn a_rewind_brings_back_what_was_settled_and_a_new_filter_keeps_what_is_pending() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"where": "n % 2 = 0"}));
    rig.publish("t", 0..3000, Default::default());
    assert_eq!(rig.drain("s").len(), 1500);
    rig.publish("t", 3000..3004, Default::default());
    rig.subscribe("s", json!({"where": "n % 1000 = 1"}));
    rig.broker.rewind_subscription("s", "earliest").unwrap();
    rig.publish("t", 4000..4003, Default::default());
    assert_eq!(numbers(&rig.restart().drain("s")), [1, 1001, 2001, 3000, 3001, 3002, 4001]);
}

#[test]
fn endless_redelivery_takes_no_endless_room() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"ack_timeout": "1s"}));
    rig.publish("t", 0..1, Default::default());
    for count in 1..=1000 {
        assert_eq!(rig.pull("s", 1)[0]["deliveries"], count);
        rig.clock.advance(SECOND_US);
    }
    rig.broker.flush();
    let row = rig.store.contents().scan(Table(QUEUES), &[], None, 1).unwrap().remove(0);
    assert!(row.1.len() < 400, "the row has {} bytes", row.1.len());
    assert_eq!(rig.restart().pull("s", 1)[0]["deliveries"], 513);
}
