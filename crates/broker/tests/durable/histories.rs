//! Random histories through the whole broker, with crashes. However a pattern's events come to it, as
//! they are published, after a restart or in a replay, it fires as it does when run straight through.

use crate::support::*;
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use tidings_broker::{Clock, Error, PatternOptions, PublishOptions, Selection, Session, Start};
use tidings_event::body::Document;
use tidings_event::time::parse_instant;
use tidings_event::{Event, Origin, Stamp, View};
use tidings_filter::Query;
use tidings_pattern::{Composer, Rule, Run};
use tidings_store::{EmbeddedStore, Options, PretendDisk};

const PATTERNS: [&str; 8] = [
    "(v = 0) THEN (v = 1) WITHIN 5s BY k",
    "(v = 0) WITHOUT (v = 1) WITHIN 3s BY k",
    "(v < 2) FOR 2s BY k",
    "SILENCE (v > 0) FOR 4s BY k",
    "(v > 0) TIMES 3 WITHIN 6s BY k",
    "(SUM(v) > 3) OVER 4s BY k",
    "CHANGED v BY k OR EVERY 7s BY k",
    "(v = 0) AS a WITHOUT (v = 2) THEN (n > a.n + 2) WITHIN 9s",
];

fn options(pattern: &str) -> PatternOptions {
    let lasts = pattern.contains("FOR") || pattern.contains("OVER");
    PatternOptions {
        resolved: lasts.then_some(true),
        repeat: lasts.then(|| "3s".into()),
        expect: pattern.contains("EVERY").then(|| vec![json!(1)]),
        ..PatternOptions::default()
    }
}

/// A firing's type, time, key and causes.
type Gist = (String, i64, String, Vec<u64>);

fn gist(event: &Value) -> Gist {
    let time = parse_instant(event["time"].as_str().expect("a time")).expect("a time");
    let causes =
        event["data"]["events"].as_array().unwrap_or_else(|| panic!("{event} has no causes"));
    (
        event["type"].to_string(),
        time.as_microsecond(),
        event["data"]["key"].to_string(),
        numbers(causes),
    )
}

/// The firings with no broker, of events that each have their time.
fn straight(pattern: &str, start_us: i64, log: &[Value], end_us: i64) -> Vec<Gist> {
    let Ok(Query::Pattern(parsed)) = tidings_filter::parse_query(pattern) else {
        panic!("{pattern}")
    };
    let rule = Arc::new(Rule::new(parsed, options(pattern)).expect("a rule"));
    let (mut run, origin) = (Run::new(Arc::clone(&rule), 0, None), Origin::default());
    run.start(Arc::clone(&rule), start_us);
    for (logged, sequence) in log.iter().zip(1..) {
        let (body, time_us) =
            (logged["data"].to_string(), logged["data"]["at"].as_i64().expect("a time"));
        let (event, mut document, mut sighting) =
            (Event::new("in", body.as_bytes()), Document::default(), Vec::new());
        let view = View::new(event, None, document.read(&event, None));
        run.advance(time_us, &mut { usize::MAX });
        if rule.read(&view, rule.watches_passed(&view), &mut sighting) {
            run.see(
                time_us,
                event,
                Stamp { origin: &origin, number: 0, sequence, time_us, publisher: None },
                &sighting,
            );
        }
    }
    run.advance(end_us, &mut { usize::MAX });
    let mut composer = Composer::new(&rule, None, "in", "");
    let gist = |firing| {
        let (event, mut out) = (composer.compose(&firing), Vec::new());
        let stamp = Stamp { origin: &origin, number: 0, sequence: 0, time_us: 0, publisher: None };
        tidings_event::cloudevents::Writer::default().write(&event, &stamp, &mut out);
        gist(&serde_json::from_slice(&out).expect("JSON"))
    };
    run.take_firings().into_iter().map(gist).collect()
}

fn selection(pattern: &str) -> Selection {
    Selection::default()
        .with_options(Some("in"), Some(pattern), None, options(pattern))
        .expect("a pattern")
}

fn subscribe(rig: &Rig, name: &str, pattern: &str, more: Value) {
    let PatternOptions { resolved, repeat, expect, .. } = options(pattern);
    let mut fields = json!({"topic": "in", "where": pattern, "resolved": resolved, "repeat": repeat, "expect": expect});
    fields.as_object_mut().expect("an object").extend(more.as_object().expect("an object").clone());
    rig.subscribe(name, fields);
}

fn start(disk: &PretendDisk, clock: &Arc<PretendClock>) -> Result<Rig, Error> {
    Rig::on(
        Arc::new(EmbeddedStore::open_on(Arc::new(disk.clone()), Options::tiny())?),
        Arc::clone(clock),
    )
}

/// Publishes a few events, and gives their numbers if that was answered.
fn publish(rig: &Rig, random: &mut Rng, next: &mut u64) -> Option<Vec<u64>> {
    let at = rig.clock.now_us();
    let numbers: Vec<u64> = (*next..).take(random.usize(1..4)).collect();
    *next += numbers.len() as u64;
    let body = |n| json!({"n": n, "k": random.u8(..3), "v": random.u8(..3), "at": at});
    let bodies: Vec<Value> = numbers.iter().map(body).collect();
    let pending = rig.broker.publish(batch("in", &bodies), PublishOptions::default()).ok()?;
    rig.finish(pending.done()).ok().map(|_| numbers)
}

/// A live subscriber that comes back after the last firing that it got.
struct Watcher {
    session: Option<Session>,
    position: String,
    got: Vec<Value>,
}

impl Watcher {
    fn read(&mut self, rig: &Rig, pattern: &str) {
        let session = self.session.get_or_insert_with(|| {
            let (mut session, start) =
                (rig.broker.session(), self.position.parse().expect("a start"));
            self.position =
                rig.finish(session.subscribe(0, selection(pattern), start)).expect("a stream");
            session
        });
        for event in ready_events(session) {
            self.position = event["position"].as_str().expect("a position").into();
            self.got.push(event);
        }
    }
}

fn ids(events: &[Value]) -> Vec<&Value> {
    events.iter().map(|event| &event["id"]).collect()
}

/// The broker is never down for any time, so the firings are known exactly. Gives their number.
fn run_exactly(seed: u64) -> usize {
    let (disk, clock, mut random) =
        (PretendDisk::new(seed), Arc::<PretendClock>::default(), Rng::with_seed(seed));
    let (pattern, mut rig) =
        (PATTERNS[seed as usize % PATTERNS.len()], start(&disk, &clock).expect("a store"));
    let (start_us, mut next) = (clock.now_us(), 0);
    subscribe(&rig, "kept", pattern, json!({}));
    subscribe(&rig, "passed", pattern, json!({"to": "topic:out"}));
    let mut watcher = Watcher { session: None, position: "now".into(), got: Vec::new() };
    watcher.read(&rig, pattern);
    for _ in 0..60 {
        clock.advance([1, 250, 1000, 2000][random.usize(..4)] * 1000);
        publish(&rig, &mut random, &mut next).expect("an answer");
        match random.u8(..12) {
            0..4 => rig.pass(0),
            4..6 => watcher.read(&rig, pattern),
            6 => watcher.session = None,
            7 => {
                // Some of what the patterns then save is written, and some is not.
                disk.cut_power_after(random.u64(..6));
                if random.bool() {
                    let _ = rig.broker.keep();
                }
                watcher.session = None;
                drop(rig);
                disk.cut_power();
                disk.reboot();
                rig = start(&disk, &clock).expect("a store that opens");
            }
            _ => {}
        }
    }
    watcher.read(&rig, pattern);
    // No deadline is at the very end, where it might go either way.
    rig.pass(10 * SECOND_US + 500);
    watcher.read(&rig, pattern);
    let expected = straight(pattern, start_us, &rig.replay("in", "earliest"), clock.now_us());

    let kept = rig.drain("kept");
    rig.broker.rewind_subscription("kept", "1d").expect("a rewind");
    let rewound = rig.drain("kept");
    assert_eq!(ids(&rewound), ids(&kept), "ids after a rewind");
    let replayed = rig.read_past(
        selection(pattern),
        Start::Ago(tidings_event::time::SignedDuration::from_hours(1)),
    );
    assert_eq!(ids(&replayed), ids(&watcher.got), "ids in a replay");
    let passed = rig.replay("out", "earliest");
    for (way, got) in [
        ("durable", &kept),
        ("republished", &passed),
        ("live", &watcher.got),
        ("replayed", &replayed),
    ] {
        assert_eq!(got.iter().map(gist).collect::<Vec<_>>(), expected, "{way}: {pattern}");
        assert_eq!(
            BTreeSet::from_iter(ids(got).iter().map(ToString::to_string)).len(),
            got.len(),
            "{way}"
        );
    }
    expected.len()
}

#[test]
fn every_way_of_running_a_pattern_gives_the_same_firings() {
    let named = |seed| {
        std::panic::catch_unwind(|| run_exactly(seed)).unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let (count, firings) = (seeds(80).end as usize, seeds(80).map(named).sum::<usize>());
    assert!(firings > 10 * count, "only {firings} firings");
}

/// With downtime and a failing disk, deadlines move. Still each event that is never answered fires once.
fn run_with_faults(seed: u64) {
    let (disk, clock, mut random) =
        (PretendDisk::new(seed), Arc::<PretendClock>::default(), Rng::with_seed(seed));
    let rig = start(&disk, &clock).expect("a store");
    subscribe(
        &rig,
        "passed",
        "(v >= 0) WITHOUT (v < 0) WITHIN 2s BY n",
        json!({"to": "topic:out"}),
    );
    drop(rig);
    let (mut next, mut answered) = (0, BTreeSet::new());
    for _ in 0..3 {
        disk.cut_power_after(random.u64(..200));
        if let Ok(rig) = start(&disk, &clock) {
            for _ in 0..60 {
                match random.u8(..40) {
                    0 => disk.fail_sync_after(random.u64(..3)),
                    1 => disk.fail_write_after(random.u64(..3)),
                    2 => disk.set_capacity(Some(disk.used_bytes() + random.u64(..500))),
                    3..8 => disk.set_capacity(None),
                    8 => clock.jump(-random.i64(0..SECOND_US)),
                    9..24 => {
                        answered.extend(publish(&rig, &mut random, &mut next).into_iter().flatten())
                    }
                    _ => drop(rig.broker.keep()),
                }
                clock.advance(random.i64(0..SECOND_US / 2));
            }
            disk.cut_power();
        }
        disk.reboot();
        disk.set_capacity(None);
        clock.advance(random.i64(0..4 * SECOND_US));
    }
    let rig = start(&disk, &clock).expect("a store that opens");
    rig.pass(60 * SECOND_US);
    let logged = numbers(&rig.replay("in", "earliest"));
    let mut fired: Vec<u64> =
        rig.replay("out", "earliest").iter().flat_map(|it| gist(it).3).collect();
    fired.sort_unstable();
    assert_eq!(fired, logged);
    assert!(answered.is_subset(&logged.into_iter().collect()));
    let status = rig.broker.subscription("passed").expect("a subscription");
    assert_eq!(status.pattern.map(|it| (it.keys, it.fired)), Some((0, fired.len() as u64)));
}

#[test]
fn each_firing_is_recorded_once_whatever_the_disk_does() {
    for seed in seeds(100) {
        std::panic::catch_unwind(|| run_with_faults(seed))
            .unwrap_or_else(|_| panic!("seed {seed}"));
    }
}
