//! Digests, throttles, repeats, the latest and quiet hours, against a plain twin and across crashes.

use crate::support::*;
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;
use tidings_broker::limits::DIGEST_EVENTS_MAX;
use tidings_broker::{Clock, Fate, PublishOptions};
use tidings_event::time::parse_instant;

fn send(rig: &Rig, bodies: &[Value]) {
    rig.answer(rig.broker.publish(batch("t", bodies), PublishOptions::default()));
}

fn go_to(rig: &Rig, time: &str, more_us: i64) {
    let time_us = parse_instant(time).unwrap().as_microsecond() + more_us;
    rig.pass(time_us - rig.clock.now_us());
}

fn inside(digest: &Value) -> Vec<u64> {
    numbers(digest["data"]["events"].as_array().unwrap())
}

fn fate(rig: &Rig, n: usize) -> Fate {
    let id = rig.replay("t", "earliest")[n]["id"].clone();
    rig.broker.why("s", id.as_str().unwrap()).unwrap().fate
}

/// Each event by its number, with how many were held back before it.
type Delivered = Vec<(u64, u64)>;

/// When a digest is due, and its events, each also with its `item`.
type Open = (i64, Vec<(u64, u64, u64)>);

/// Spans are in seconds.
#[derive(Debug)]
struct Twin {
    dedupe: Option<i64>,
    throttle: Option<i64>,
    digest: Option<(i64, usize, bool)>,
    repeats: BTreeMap<u64, i64>,
    windows: BTreeMap<u64, (i64, u64)>,
    open: BTreeMap<u64, Open>,
    out: Vec<Delivered>,
}

impl Twin {
    fn random(rng: &mut Rng) -> Self {
        let mut span = || rng.bool().then(|| rng.i64(1..20));
        let (dedupe, throttle, (repeats, windows, open, out)) =
            (span(), span(), Default::default());
        let digest = (rng.u8(..4) > 0).then(|| (rng.i64(1..40), rng.usize(1..9), rng.bool()));
        Self { dedupe, throttle, digest, repeats, windows, open, out }
    }

    fn fields(&self) -> Value {
        json!({
            "topic": "t",
            "dedupe": self.dedupe.map(|span| json!({"by": "same", "within": format!("{span}s")})),
            "throttle": self.throttle.map(|span| json!({"by": "source", "every": format!("{span}s")})),
            "digest": self.digest.map(|(span, max, _)| json!({"by": ["key"], "every": format!("{span}s"), "max": max})),
            "latest": self.digest.filter(|it| it.2).map(|_| json!({"by": ["key", "item"]})),
        })
    }

    fn close(&mut self, is_over: impl Fn(i64, usize) -> bool) {
        let over = self.open.extract_if(.., |_, (due, events)| is_over(*due, events.len()));
        self.out
            .extend(over.map(|(_, (_, events))| events.iter().map(|it| (it.0, it.1)).collect()));
    }

    fn take(&mut self, now: i64, body: &Value) {
        let field = |name: &str| body[name].as_u64().unwrap();
        if let Some(span) = self.dedupe {
            if self.repeats.get(&field("same")).is_some_and(|until| now < *until) {
                return;
            }
            self.repeats.insert(field("same"), now + span);
        }
        let mut suppressed = 0;
        if let Some(span) = self.throttle {
            let window = self.windows.entry(field("source")).or_insert((i64::MIN, 0));
            if now < window.0 {
                return window.1 += 1;
            }
            suppressed = std::mem::replace(window, (now + span, 0)).1;
        }
        let Some((span, max, is_latest)) = self.digest else {
            return self.out.push(vec![(field("n"), suppressed)]);
        };
        self.close(|due, _| due <= now);
        let (_, events) = self.open.entry(field("key")).or_insert((now + span, Vec::new()));
        events.retain(|it| !is_latest || it.2 != field("item"));
        events.push((field("n"), suppressed, field("item")));
        self.close(|_, count| count >= max);
    }
}

/// An event that comes again has the same id, and must be the same.
fn note(events: &[Value], got: &mut BTreeMap<String, Delivered>) {
    for event in events {
        let all = event["data"]["events"].as_array().map_or(std::slice::from_ref(event), |all| all);
        assert!(
            event["type"] != "tidings.digest"
                || all.iter().all(|it| it["data"]["key"] == event["data"]["key"]["key"])
        );
        let all: Delivered =
            all.iter().map(|it| (n(it), it["suppressed"].as_u64().unwrap_or(0))).collect();
        assert_eq!(got.entry(event["id"].to_string()).or_insert(all.clone()), &all);
    }
}

#[test]
fn no_crash_loses_doubles_or_mixes_anything() {
    for seed in seeds(80) {
        let (mut rng, mut rig, mut got) = (Rng::with_seed(seed), Rig::new(), BTreeMap::new());
        let (mut twin, mut now, mut next) = (Twin::random(&mut rng), 0, 0..);
        rig.subscribe("s", twin.fields());
        for _ in 0..80 {
            match rng.u8(..12) {
                0..5 => {
                    let count = rng.usize(1..4);
                    let body = |n| json!({"n": n, "same": rng.u64(..30), "source": rng.u64(..8), "key": rng.u64(..3), "item": rng.u64(..4)});
                    let bodies: Vec<Value> = next.by_ref().take(count).map(body).collect();
                    bodies.iter().for_each(|body| twin.take(now, body));
                    send(&rig, &bodies);
                }
                5..7 => {
                    let seconds = rng.i64(1..10);
                    rig.clock.advance(seconds * SECOND_US);
                    now += seconds;
                }
                7 => rig.pass(0),
                8 => {
                    let events = rig.pull("s", rng.usize(1..5));
                    note(&events, &mut got);
                    let _ = rig.broker.acknowledge("s", &receipts(&events), None);
                }
                // This stages some sorting, which the next crash may lose.
                9 | 10 => drop(poll_once(rig.broker.pull("s", 1, Duration::ZERO))),
                _ => rig = rig.restart(),
            }
        }
        rig.pass(100 * SECOND_US);
        note(&rig.drain("s"), &mut got);
        twin.close(|_, _| true);
        let mut got: Vec<Delivered> = got.into_values().collect();
        got.sort();
        twin.out.sort();
        assert_eq!(got, twin.out, "seed {seed}: {}", twin.fields());
        let status = rig.broker.subscription("s").unwrap();
        assert_eq!((status.pending, status.held.unwrap_or(0)), (0, 0), "seed {seed}");
    }
}

#[test]
fn a_calendar_digest_goes_once_a_day_across_both_changes_of_the_clocks() {
    // In Berlin, 02:30 is skipped on 28 March 2027, and comes twice on 31 October.
    for (start, dues) in [
        ("2027-03-26T12:00Z", ["2027-03-27T01:30Z", "2027-03-28T01:00Z", "2027-03-29T00:30Z"]),
        ("2027-10-29T12:00Z", ["2027-10-30T00:30Z", "2027-10-31T00:30Z", "2027-11-01T01:30Z"]),
    ] {
        let mut rig = Rig::new();
        go_to(&rig, start, 0);
        rig.subscribe("s", json!({"digest": {"every": "30 2 * * *", "zone": "Europe/Berlin"}}));
        for (due, n) in dues.into_iter().zip(0..) {
            send(&rig, &[json!({"n": n})]);
            go_to(&rig, due, -1);
            assert_eq!((rig.drain("s"), fate(&rig, n as usize)), (vec![], Fate::Held), "{due}");
            rig = rig.restart();
            rig.pass(1);
            assert_eq!(Vec::from_iter(rig.drain("s").iter().map(inside)), [[n]], "{due}");
            assert_eq!(fate(&rig, n as usize), Fate::Digested);
        }
    }
}

#[test]
fn quiet_hours_follow_the_wall_clock_across_both_changes() {
    for (from, to, starts, ends) in [
        ("22:00", "07:00", "2027-03-27T21:00Z", "2027-03-28T05:00Z"),
        ("22:00", "07:00", "2027-10-30T20:00Z", "2027-10-31T06:00Z"),
        ("22:00", "02:30", "2027-03-27T21:00Z", "2027-03-28T01:00Z"),
        ("02:30", "04:00", "2027-03-28T01:00Z", "2027-03-28T02:00Z"),
        ("02:30", "04:00", "2027-10-31T00:30Z", "2027-10-31T03:00Z"),
        ("01:00", "02:30", "2027-10-30T23:00Z", "2027-10-31T00:30Z"),
    ] {
        let rig = Rig::new();
        rig.subscribe("s", json!({"quiet": {"from": from, "to": to, "zone": "Europe/Berlin"}}));
        go_to(&rig, starts, -1);
        rig.publish("t", 0..1, PublishOptions::default());
        assert_eq!(numbers(&rig.drain("s")), [0], "{starts}");
        rig.pass(1);
        rig.publish("t", 1..2, PublishOptions { priority: Some("high"), ..Default::default() });
        rig.publish("t", 2..3, PublishOptions { priority: Some("urgent"), ..Default::default() });
        assert_eq!(numbers(&rig.drain("s")), [2], "{starts}");
        let rig = rig.restart();
        go_to(&rig, ends, -1);
        assert!(rig.drain("s").is_empty(), "{ends}");
        rig.pass(1);
        assert_eq!(numbers(&rig.drain("s")), [1], "{ends}");
        // The hour that comes twice is not quiet again.
        rig.pass(2400 * SECOND_US);
        rig.publish("t", 3..4, PublishOptions::default());
        assert_eq!(numbers(&rig.drain("s")), [3], "{ends}");
    }
}

#[test]
fn quiet_hours_hold_delivery_and_not_evaluation() {
    let rig = Rig::new();
    go_to(&rig, "2027-02-01T23:00Z", 0);
    let quiet = json!({"from": "22:00", "to": "07:00"});
    rig.subscribe("s", json!({"topic": "t", "where": "(n = 0) WITHOUT (n = 1) WITHIN 1m", "quiet": quiet, "to": "topic:out"}));
    rig.publish("t", 0..1, PublishOptions::default());
    rig.pass(120 * SECOND_US);
    rig.publish("t", 1..2, PublishOptions::default());
    go_to(&rig, "2027-02-02T07:00Z", -1);
    assert!(rig.replay("out", "earliest").is_empty());
    rig.pass(1);
    let times =
        Vec::from_iter(rig.replay("out", "earliest").iter().map(|it| it["time"].to_string()));
    assert!(matches!(&times[..], [only] if only.contains("2027-02-01T23:01:00")), "{times:?}");
}

#[test]
fn only_the_latest_of_a_key_waits_but_one_in_flight_stays() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"latest": {"by": "k"}}));
    send(&rig, &[json!({"n": 0, "k": "a"})]);
    let first = rig.pull("s", 1);
    for n in 1..4 {
        send(&rig, &[json!({"n": 2 * n - 1, "k": "a"}), json!({"n": 2 * n})]);
        rig.pass(0);
    }
    assert_eq!(rig.ack("s", &first), 1);
    let rig = rig.restart();
    send(&rig, &[json!({"n": 7, "k": "a"})]);
    assert_eq!(numbers(&rig.drain("s")), [2, 4, 6, 7]);
    assert_eq!(
        [0, 1, 5].map(|n| fate(&rig, n)),
        [Fate::Acknowledged, Fate::Superseded, Fate::Superseded]
    );
}

#[test]
fn a_digest_outlasts_its_events_and_goes_when_the_subscription_loses_it() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"digest": {"max": 10}}));
    rig.publish("t", 0..3, PublishOptions::default());
    rig.pass(0);
    rig.pass(30 * 86_400 * SECOND_US);
    assert_eq!((rig.drain("s"), rig.replay("t", "earliest")), (vec![], vec![]));
    rig.subscribe("s", json!({}));
    rig.pass(0);
    assert_eq!(Vec::from_iter(rig.drain("s").iter().map(inside)), [[0, 1, 2]]);
}

#[test]
fn a_rewind_gathers_events_again_and_doubles_none_in_an_open_digest() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"digest": {"every": "1h"}}));
    rig.publish("t", 0..3, PublishOptions::default());
    for _ in 0..2 {
        rig.pass(0);
        rig.broker.rewind_subscription("s", "earliest").unwrap();
        rig.pass(3600 * SECOND_US);
        assert_eq!(Vec::from_iter(rig.drain("s").iter().map(inside)), [[0, 1, 2]]);
    }
}

#[test]
fn a_rewind_gives_the_digests_that_it_gave_before() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"digest": {"every": "1h", "max": 2}}));
    for numbers in [0..1, 1..2, 2..5] {
        rig.pass(7200 * SECOND_US);
        rig.publish("t", numbers, PublishOptions::default());
    }
    for _ in 0..2 {
        assert_eq!(Vec::from_iter(rig.drain("s").iter().map(inside)), [&[0][..], &[1], &[2, 3]]);
        assert_eq!(rig.broker.subscription("s").unwrap().held, Some(1));
        rig.broker.rewind_subscription("s", "earliest").unwrap();
    }
}

#[test]
fn a_changed_schedule_takes_effect_at_once() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"digest": {"max": 10}, "throttle": {"every": "1h"}}));
    rig.publish("t", 0..2, PublishOptions::default());
    rig.pass(2 * SECOND_US);
    rig.subscribe("s", json!({"digest": {"every": "1s"}, "throttle": {"every": "1s"}}));
    rig.publish("t", 2..3, PublishOptions::default());
    rig.pass(SECOND_US);
    assert_eq!(Vec::from_iter(rig.drain("s").iter().map(inside)), [[0], [2]]);
}

#[test]
fn a_value_that_was_in_flight_never_comes_again_after_a_later_one() {
    for does_restart in [false, true] {
        let rig = Rig::new();
        rig.subscribe("s", json!({"latest": {}, "ack_timeout": "1s"}));
        rig.publish("t", 0..1, PublishOptions::default());
        assert_eq!(numbers(&rig.pull("s", 1)), [0]);
        rig.publish("t", 1..2, PublishOptions::default());
        assert_eq!(numbers(&rig.drain("s")), [1]);
        let rig = if does_restart { rig.restart() } else { rig };
        rig.pass(2 * SECOND_US);
        assert_eq!((rig.drain("s"), fate(&rig, 0)), (vec![], Fate::Superseded));
    }
}

#[test]
fn a_digest_has_only_what_its_owner_may_still_see() {
    let rig = Rig::new();
    let grants = |grant: Value| fields(json!({"subscribe": [grant]}));
    let secret = rig
        .broker
        .create_token("alice", grants(json!({"topic": "t"})), None)
        .unwrap()
        .secret
        .unwrap();
    let alice = || rig.broker.sign_in_by_token(&secret).unwrap().unwrap();
    alice()
        .put_subscriptions(vec![("s".into(), fields(json!({"topic": "t", "digest": {"max": 3}})))])
        .unwrap();
    let bodies = Vec::from_iter((0..6).map(|n| json!({"n": n, "card": "4242"})));
    send(&rig, &bodies[..5]);
    rig.pass(0);
    rig.broker
        .change_token(
            "alice",
            grants(json!({"topic": "t", "where": "n != 3", "hide": ["card"]})),
            None,
        )
        .unwrap();
    send(&rig, &bodies[5..]);
    rig.pass(0);
    let pulled = || jsons(&rig.finish(alice().pull("s", 10, Duration::ZERO)).unwrap());
    let all = [pulled(), pulled()].concat();
    assert!(!json!(all).to_string().contains("\"card\""), "{all:?}");
    let digests = all.iter().filter(|it| it["type"] == "tidings.digest");
    assert_eq!(Vec::from_iter(digests.map(inside)), [[4, 5]]);
}

#[test]
fn a_full_digest_goes_early() {
    let (rig, most) = (Rig::new(), u64::from(DIGEST_EVENTS_MAX));
    rig.subscribe("s", json!({"digest": {"every": "1h"}}));
    rig.publish("t", 0..most + 1, PublishOptions::default());
    assert_eq!(Vec::from_iter(rig.drain("s").iter().map(inside)), [Vec::from_iter(0..most)]);
    send(&rig, &[3, 3, 5].map(|mib| json!({"n": mib, "padding": "x".repeat(mib << 20)})));
    let got = rig.drain("s");
    assert_eq!((got.len(), n(&got[0]), inside(&got[1])), (2, 5, vec![most, 3]));
}
