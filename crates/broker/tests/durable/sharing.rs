//! Several consumers of one subscription, held to a plain account of who may have what.

use crate::support::*;
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::task::Poll;
use tidings_broker::{Clock, Consumer, Nack, PublishOptions};

const TIMEOUT_US: i64 = 30 * SECOND_US;
const DELIVERIES_MAX: u64 = 4;
const WINDOW: usize = 6;

#[derive(Debug)]
struct Plain {
    key: Option<u64>,
    is_high: bool,
    deliveries: u64,
    spared: u64,
    /// Who has it, or `None` while it waits out a delay, and until when.
    flight: Option<(Option<usize>, i64)>,
    receipt: Option<String>,
}

/// The pending events, and those that were given up.
#[derive(Debug, Default)]
struct Account {
    pending: BTreeMap<u64, Plain>,
    given_up: Vec<u64>,
}

impl Account {
    fn bring_back(&mut self, n: u64, flight: Option<(Option<usize>, i64)>) {
        let event = self.pending.get_mut(&n).expect("a pending event");
        event.flight = flight;
        if event.deliveries - event.spared >= DELIVERIES_MAX {
            self.pending.remove(&n);
            self.given_up.push(n);
        }
    }

    fn end_flights(&mut self, ends: impl Fn(Option<usize>, i64) -> bool) {
        let ended = self
            .pending
            .iter()
            .filter(|(_, event)| event.flight.is_some_and(|(who, until)| ends(who, until)));
        ended
            .map(|(n, _)| *n)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|n| self.bring_back(n, None));
    }

    fn held_by(&self, consumer: usize) -> usize {
        self.pending
            .values()
            .filter(|event| event.flight.is_some_and(|(who, _)| who == Some(consumer)))
            .count()
    }

    /// The oldest event of a priority that the consumer may have.
    fn first_free(&self, consumer: usize, is_high: bool) -> Option<u64> {
        let is_barred = |key| {
            let is_anothers =
                |other: &Plain| other.flight.is_some_and(|(who, _)| who != Some(consumer));
            self.pending.values().any(|other| other.key == Some(key) && is_anothers(other))
        };
        let is_free = |event: &Plain| event.flight.is_none() && !event.key.is_some_and(is_barred);
        self.pending
            .iter()
            .find(|(_, event)| event.is_high == is_high && is_free(event))
            .map(|(n, _)| *n)
    }

    fn took(&mut self, consumer: usize, most: usize, events: &[Value], now_us: i64) {
        for event in events {
            let is_high = event["priority"] == "high";
            assert_eq!(Some(n(event)), self.first_free(consumer, is_high), "{event}");
            let plain = self.pending.get_mut(&n(event)).expect("a pending event");
            (plain.deliveries, plain.receipt) = (plain.deliveries + 1, Some(receipt(event)));
            plain.flight = Some((Some(consumer), now_us + TIMEOUT_US));
            assert_eq!(event["deliveries"], plain.deliveries);
        }
        assert!(events.len() <= most && self.held_by(consumer) <= WINDOW);
        if events.len() < most && self.held_by(consumer) < WINDOW {
            assert_eq!(
                [true, false].map(|is_high| self.first_free(consumer, is_high)),
                [None; 2],
                "one was held back"
            );
        }
    }
}

fn run(seed: u64) -> usize {
    let (rig, mut random, mut account) = (Rig::new(), Rng::with_seed(seed), Account::default());
    rig.subscribe("s", json!({"topic": "t", "key": "key", "max_deliveries": DELIVERIES_MAX, "dead_letter": "dead"}));
    let open = || rig.broker.consume("s", WINDOW, false).expect("a consumer");
    let mut consumers: Vec<Consumer> = (0..3).map(|_| open()).collect();
    let mut acknowledged = 0;
    for n in 0..600 {
        let (who, now_us) = (random.usize(..3), rig.clock.steady_us());
        let delivered =
            account.pending.iter().filter_map(|(n, event)| Some((*n, event.receipt.clone()?)));
        match (random.u8(..20), random.choice(delivered.collect::<Vec<_>>())) {
            (0..6, _) => {
                let (key, is_high) = (
                    random.choice([None, Some(1), Some(2), Some(3), Some(4)]).flatten(),
                    random.u8(..4) == 0,
                );
                // Keys compare as text.
                let spelled =
                    if random.bool() { json!(key) } else { json!(key.map(|key| key.to_string())) };
                let options =
                    PublishOptions { priority: is_high.then_some("high"), ..Default::default() };
                rig.answer(
                    rig.broker.publish(batch("t", [&json!({"n": n, "key": spelled})]), options),
                );
                // These leave holes, so that a queue's events lie in many rows.
                rig.publish("other", 0..random.u64(..2) * 300, Default::default());
                account.pending.insert(
                    n,
                    Plain { key, is_high, deliveries: 0, spared: 0, flight: None, receipt: None },
                );
            }
            (6..11, Some((n, receipt))) => {
                acknowledged +=
                    rig.answer(rig.broker.acknowledge("s", &[receipt], None)).acknowledged;
                account.pending.remove(&n);
            }
            (11, Some((n, receipt))) => {
                let delay_s = random.i64(0..2) * 10;
                let how = Nack { delay: Some(format!("{delay_s}s")), give_up: false };
                assert_eq!(rig.answer(rig.broker.give_back("s", &[receipt], &how)), 1);
                account
                    .bring_back(n, (delay_s > 0).then_some((None, now_us + delay_s * SECOND_US)));
            }
            (12, _) => {
                rig.pass(random.i64(0..20) * SECOND_US);
                account.end_flights(|_, until_us| until_us <= rig.clock.steady_us());
            }
            (13, _) => {
                consumers[who] = open();
                let until = |event: &Plain| event.flight.filter(|flight| flight.0 == Some(who));
                let mut own: Vec<_> = account
                    .pending
                    .iter_mut()
                    .filter(|(_, event)| until(event).is_some())
                    .collect();
                own.sort_by_key(|(n, event)| (until(event), event.is_high, **n));
                own.into_iter().skip(1).for_each(|(_, event)| event.spared += 1);
                account.end_flights(|holder, _| holder == Some(who));
            }
            _ => {
                let most = random.usize(1..5);
                let events = match poll_once(consumers[who].next(most, usize::MAX)) {
                    Poll::Ready(events) => jsons(&events.expect("events")),
                    Poll::Pending => Vec::new(),
                };
                account.took(who, most, &events, now_us);
            }
        }
    }
    let status = rig.broker.subscription("s").expect("a subscription");
    let in_flight: usize = (0..3).map(|who| account.held_by(who)).sum();
    assert_eq!((status.pending, status.in_flight), (account.pending.len() as u64, in_flight));
    assert_eq!(
        (status.acknowledged, status.given_up),
        (acknowledged as u64, account.given_up.len() as u64)
    );
    let mut dead = numbers(&rig.replay("dead", "earliest"));
    dead.sort_unstable();
    account.given_up.sort_unstable();
    assert_eq!(dead, account.given_up);
    dead.len()
}

#[test]
fn each_consumer_gets_the_oldest_event_that_overtakes_none_of_its_key() {
    let run = |seed| {
        std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("failed with seed {seed}"))
    };
    assert!(seeds(20).map(run).sum::<usize>() > 0, "no event was ever given up");
}

#[test]
fn a_higher_priority_overtakes_a_backlog_without_starving_it() {
    let rig = Rig::new();
    rig.subscribe("s", json!({}));
    rig.publish("t", 0..5000, PublishOptions { priority: Some("low"), ..Default::default() });
    assert_eq!(numbers(&rig.pull("s", 2)), [0, 1]);
    rig.publish(
        "t",
        10_000..10_034,
        PublishOptions { priority: Some("urgent"), ..Default::default() },
    );
    let expected = (10_000..10_016).chain([2]).chain(10_016..10_032).chain([3, 10_032, 10_033, 4]);
    assert_eq!(numbers(&rig.pull("s", 37)), expected.collect::<Vec<_>>());
}

#[test]
fn by_deadline_the_first_to_expire_comes_first_from_anywhere_in_the_backlog() {
    let rig = Rig::new();
    rig.subscribe("s", json!({"order": "deadline"}));
    let lasting = |ttl| PublishOptions { ttl: Some(ttl), ..Default::default() };
    rig.publish("t", 0..40_000, Default::default());
    rig.publish("t", 50_000..50_001, lasting("2h"));
    rig.publish("t", 50_001..50_002, lasting("1h"));
    assert_eq!(numbers(&rig.pull("s", 3)), [50_001, 50_000, 0]);
    rig.publish("t", 50_002..50_003, lasting("3h"));
    assert_eq!(numbers(&rig.pull("s", 2)), [50_002, 1]);
}

#[test]
fn an_event_that_crashes_its_consumer_goes_to_the_dead_letters_alone() {
    let mut rig = Rig::new();
    rig.subscribe("s", json!({"topic": "t", "dead_letter": "dead"}));
    rig.publish("t", 0..50, Default::default());
    for _ in 0..5 {
        let mut consumer = rig.broker.consume("s", 100, false).unwrap();
        assert_eq!(rig.finish(consumer.next(100, usize::MAX)).unwrap().len(), 50);
        drop(consumer);
        rig.broker.flush();
        rig = rig.restart();
    }
    assert_eq!(numbers(&rig.replay("dead", "earliest")), [0]);
    assert!(numbers(&rig.drain("s")).into_iter().eq(1..50));
}

#[test]
fn subscriptions_that_take_each_others_dead_letters_come_to_rest() {
    let rig = Rig::new();
    ["a", "b"].into_iter().for_each(|name| rig.subscribe(name, json!({"dead_letter": "dead"})));
    rig.publish("t", 0..1, Default::default());
    for name in ["a", "b"].repeat(10) {
        let how = Nack { delay: None, give_up: true };
        rig.answer(rig.broker.give_back(name, &receipts(&rig.pull(name, 100)), &how));
    }
    assert_eq!(rig.replay("dead", "earliest").len(), 8);
}

#[test]
fn many_equal_subscriptions_each_get_just_their_matches() {
    for seed in seeds(10) {
        let (mut random, rig) = (fastrand::Rng::with_seed(seed), Rig::new());
        let name = |at: u64| format!("s{at}");
        let fields = |at| (name(at), fields(json!({"where": format!("kind != {}", at % 10)})));
        rig.broker.put_subscriptions((0..200).map(fields).collect()).unwrap();
        let bodies = Vec::from_iter((0..60).map(|n| json!({"n": n, "kind": random.u64(..12)})));
        rig.answer(rig.broker.publish(batch("t", &bodies), Default::default()));
        for at in (0..200).step_by(7) {
            let wanted = bodies
                .iter()
                .filter(|it| it["kind"] != at % 10)
                .map(|it| it["n"].as_u64().unwrap());
            assert_eq!(numbers(&rig.drain(&name(at))), Vec::from_iter(wanted), "seed {seed}");
        }
    }
}
