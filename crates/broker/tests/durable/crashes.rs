//! The whole broker on a pretend disk that loses power, fails syncs and fills up. Whatever was
//! answered, or shown to anybody, is still so afterwards, and nothing happens twice or by halves.

use crate::support::*;
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tidings_broker::{
    Error, Pending, PublishOptions, Selection, Session, Start, StateOptions, Ticket,
};
use tidings_event::{Event, EventBuf};
use tidings_store::{EmbeddedStore, Options, PretendDisk};

/// `plain` acknowledges, `relay` acknowledges and publishes to `out`, `late` is made from the
/// start of the log at some point, and `noise` is on a channel that keeps next to nothing.
const SUBSCRIPTIONS: [&str; 4] = ["plain", "relay", "late", "noise"];

/// What a request promises, if it is answered.
#[derive(Debug, Clone)]
enum Promise {
    Published(Vec<u64>),
    Noise,
    Acknowledged(&'static str, Vec<u64>),
    State(u64),
    Scheduled(u64),
    Cancelled(u64),
}

/// All that clients know.
#[derive(Debug, Default)]
struct Clients {
    next: u64,
    unanswered: Vec<(Ticket, Promise)>,
    /// Each batch that was sent, and whether it had an idempotency key.
    batches: Vec<(Vec<u64>, bool)>,
    /// Events that were answered or delivered.
    stored: BTreeSet<u64>,
    /// By subscription: events in hand, those whose acknowledgement was sent, and answered.
    held: BTreeMap<&'static str, Vec<Value>>,
    acknowledging: BTreeSet<(&'static str, u64)>,
    acknowledged: BTreeSet<(&'static str, u64)>,
    has_late: bool,
    /// Events on `noise` that were answered, and sent.
    noise: (u64, u64),
    state: Option<u64>,
    scheduled: BTreeSet<u64>,
    cancelling: BTreeSet<u64>,
    cancelled: BTreeSet<u64>,
}

fn bodies(numbers: &[u64]) -> Vec<Value> {
    numbers.iter().map(|n| json!({"n": n})).collect()
}

impl Clients {
    fn sent<T>(&mut self, pending: Result<Pending<T>, Error>, promise: Promise) {
        match pending {
            Ok(pending) => self.unanswered.push((pending.ticket, promise)),
            Err(Error::Storage(_) | Error::Conflict(_) | Error::NotFound(_)) => {}
            Err(other) => panic!("{other}"),
        }
    }

    fn read_answers(&mut self) {
        for (ticket, promise) in self.unanswered.extract_if(.., |(ticket, _)| ticket.is_done()) {
            match promise {
                _ if ticket.outcome() != Some(Ok(())) => {}
                Promise::Published(numbers) => self.stored.extend(numbers),
                Promise::Noise => self.noise.0 += 1,
                Promise::Acknowledged(name, numbers) => {
                    self.acknowledged.extend(numbers.iter().map(|n| (name, *n)))
                }
                Promise::State(n) => self.state = self.state.max(Some(n)),
                Promise::Scheduled(n) => drop(self.scheduled.insert(n)),
                Promise::Cancelled(n) => drop(self.cancelled.insert(n)),
            }
        }
    }

    fn send_batch(&mut self, rig: &Rig, numbers: Vec<u64>, has_key: bool) {
        let key = numbers[0].to_string();
        let priority = numbers[0].is_multiple_of(3).then_some("high");
        let options = PublishOptions {
            idempotency_key: has_key.then_some(&key),
            priority,
            ..Default::default()
        };
        self.sent(
            rig.broker.publish(batch("in", &bodies(&numbers)), options),
            Promise::Published(numbers),
        );
    }

    fn pull(&mut self, rig: &Rig, name: &'static str, most: usize) -> usize {
        let events = rig.try_pull(name, most).unwrap_or_default();
        self.read_answers();
        for event in events.iter().filter(|_| name != "noise") {
            assert!(
                !self.acknowledged.contains(&(name, n(event))),
                "{name} got {event} after its acknowledgement"
            );
            self.stored.insert(n(event));
        }
        self.held.entry(name).or_default().extend(events.iter().cloned());
        events.len()
    }

    fn acknowledge(&mut self, rig: &Rig, name: &'static str, events: &[Value]) {
        let mut numbers = if name == "noise" { Vec::new() } else { numbers(events) };
        numbers.sort_unstable();
        numbers.dedup();
        let outputs = (name == "relay").then(|| batch("out", &bodies(&numbers)));
        self.acknowledging.extend(numbers.iter().map(|n| (name, *n)));
        self.sent(
            rig.broker.acknowledge(name, &receipts(events), outputs),
            Promise::Acknowledged(name, numbers),
        );
    }

    fn step(&mut self, rig: &Rig, random: &mut Rng) {
        let (name, n) = (SUBSCRIPTIONS[random.usize(..4)], self.next);
        self.next += 4;
        match random.u8(..32) {
            0..7 => {
                self.batches.push(((n..n + random.u64(1..=4)).collect(), random.bool()));
                let (numbers, has_key) = self.batches[self.batches.len() - 1].clone();
                self.send_batch(rig, numbers, has_key);
            }
            7 => {
                let again = random.choice(&self.batches).filter(|(_, has_key)| *has_key).cloned();
                again.into_iter().for_each(|(numbers, _)| self.send_batch(rig, numbers, true));
            }
            8..11 => {
                self.noise.1 += 1;
                let body = json!({"n": n, "padding": "x".repeat(random.usize(..900))});
                self.sent(
                    rig.broker.publish(batch("noise", [&body]), Default::default()),
                    Promise::Noise,
                );
            }
            11..16 => drop(self.pull(rig, name, random.usize(1..8))),
            16..21 => {
                // Receipts are kept through restarts, and some are sent twice.
                let held = self.held.entry(name).or_default();
                let start = random.usize(..=held.len());
                let events = if random.u8(..4) == 0 {
                    held[start..].to_vec()
                } else {
                    held.split_off(start)
                };
                if !events.is_empty() {
                    self.acknowledge(rig, name, &events);
                }
            }
            21 => {
                let event =
                    EventBuf::from(Event::new("state", json!({"n": n}).to_string().as_bytes()));
                self.sent(rig.broker.put_state(event, &StateOptions::default()), Promise::State(n));
            }
            22 => {
                let mut event =
                    EventBuf::from(Event::new("later", json!({"n": n}).to_string().as_bytes()));
                event.attributes.set_text("id", &n.to_string());
                let (mut one, options) = (
                    batch("later", []),
                    PublishOptions { delay: Some("20s"), ..Default::default() },
                );
                one.push_trusted(event.as_event());
                self.sent(rig.broker.publish(one, options), Promise::Scheduled(n));
            }
            23 if random.bool() => {
                if let Some(&n) = self.scheduled.last() {
                    self.cancelling.insert(n);
                    self.sent(rig.broker.cancel_scheduled(&n.to_string()), Promise::Cancelled(n));
                }
            }
            23 => {
                let late = ("late".into(), fields(json!({"topic": "in", "from": "earliest"})));
                self.has_late |= rig.broker.put_subscriptions(vec![late]).is_ok();
            }
            24..29 => rig.broker.flush(),
            _ => {
                rig.clock.advance(random.i64(0..15 * SECOND_US));
                // It fails whenever the disk does.
                let _ = rig.broker.keep();
            }
        }
        self.read_answers();
    }

    /// With a sound disk: finishes all the work, and checks the outcome.
    fn finish(mut self, rig: &Rig) {
        for (numbers, _) in self.batches.clone().into_iter().filter(|(_, has_key)| *has_key) {
            self.send_batch(rig, numbers, true);
        }
        rig.pass(100 * SECOND_US);
        for name in SUBSCRIPTIONS {
            self.held.remove(name);
            while self.pull(rig, name, 50) > 0 {
                let events = self.held.remove(name).unwrap_or_default();
                self.acknowledge(rig, name, &events);
            }
        }
        rig.broker.flush();
        self.read_answers();

        let log = numbers(&rig.replay("in", "earliest"));
        let logged: BTreeSet<u64> = log.iter().copied().collect();
        assert_eq!(log.len(), logged.len(), "an event is stored twice");
        assert!(logged.is_superset(&self.stored), "lost: {:?}", &self.stored - &logged);
        let unkeyed =
            self.batches.iter().filter(|(_, has_key)| !has_key).map(|(numbers, _)| numbers[0]);
        assert!(
            unkeyed.filter_map(|first| log.iter().position(|n| *n == first)).is_sorted(),
            "out of order"
        );
        for (numbers, has_key) in &self.batches {
            let is_whole = log.windows(numbers.len()).any(|run| run == numbers);
            assert!(
                is_whole || !has_key && numbers.iter().all(|n| !logged.contains(n)),
                "{numbers:?} is not whole"
            );
        }
        for name in &SUBSCRIPTIONS[..if self.has_late { 3 } else { 2 }] {
            assert!(
                logged.iter().all(|n| self.acknowledging.contains(&(name, *n))),
                "{name} missed an event"
            );
            let status = rig.broker.subscription(name).expect("a subscription");
            assert_eq!((status.pending, status.acknowledged), (0, log.len() as u64), "{name}");
        }
        let mut outputs = numbers(&rig.replay("out", "earliest"));
        outputs.sort_unstable();
        assert!(
            outputs.iter().eq(&logged),
            "outputs are not exactly once: {outputs:?} for {logged:?}"
        );

        // Gaps are acknowledged too, so they are taken off.
        let (noise, gaps) = (
            rig.broker.subscription("noise").expect("a subscription"),
            rig.replay("$tidings/gap", "earliest"),
        );
        let told: u64 = gaps.iter().filter_map(|gap| gap["data"]["count"].as_u64()).sum();
        assert_eq!((noise.pending, told), (0, noise.missed));
        let accounted = noise.acknowledged - gaps.len() as u64 + noise.missed;
        assert!(
            (self.noise.0..=self.noise.1).contains(&accounted),
            "{accounted} of {:?}",
            self.noise
        );

        let value = rig.broker.state("state").ok().map(|state| n(&jsons(&state.event)[0]));
        assert!(value >= self.state, "the state is {value:?}, after {:?}", self.state);
        assert_eq!(value, numbers(&rig.replay("state", "earliest")).last().copied());
        let later = numbers(&rig.replay("later", "earliest"));
        let fired: BTreeSet<u64> = later.iter().copied().collect();
        assert!(later.len() == fired.len() && fired.is_disjoint(&self.cancelled), "{later:?}");
        assert!(
            fired.is_superset(&(&self.scheduled - &self.cancelling)),
            "an event for later is lost"
        );
    }
}

fn start(disk: &PretendDisk, clock: &Arc<PretendClock>) -> Result<Rig, Error> {
    Rig::on(
        Arc::new(EmbeddedStore::open_on(Arc::new(disk.clone()), Options::tiny())?),
        Arc::clone(clock),
    )
}

/// Gives the number of changes that the disk saw in the first life, which `first_cut` may end.
fn run(seed: u64, lives: usize, first_cut: Option<u64>) -> u64 {
    let (disk, clock, mut random) = (PretendDisk::new(seed), Arc::default(), Rng::with_seed(seed));
    let rig = start(&disk, &clock).expect("a new store");
    rig.broker.put_channel("noise", fields(json!({"max_size": 1000}))).expect("a channel");
    for (name, topic) in [("plain", "in"), ("relay", "in"), ("noise", "noise")] {
        rig.subscribe(name, json!({"topic": topic}));
    }
    drop(rig);
    let (mut clients, before) = (Clients::default(), disk.counts().changes);
    let mut changes = None;
    for life in 0..lives {
        match first_cut.filter(|_| life == 0) {
            Some(cut) => disk.cut_power_after(cut),
            None => disk.cut_power_after(random.u64(..150)),
        }
        if let Ok(rig) = start(&disk, &clock) {
            let mut watcher: Session = rig.broker.session();
            let selection = Selection::default().with(Some("in"), None, None).expect("a topic");
            rig.finish(watcher.subscribe(0, selection, Start::Now)).expect("a subscription");
            for _ in 0..100 {
                match random.u8(..100) {
                    0 => disk.fail_sync_after(random.u64(..3)),
                    1 => disk.fail_write_after(random.u64(..3)),
                    2 => disk.set_capacity(Some(disk.used_bytes() + random.u64(..500))),
                    3..12 => disk.set_capacity(None),
                    12 => rig.clock.jump(-random.i64(0..10 * SECOND_US)),
                    _ => {}
                }
                clients.step(&rig, &mut random);
                clients.stored.extend(numbers(&ready_events(&mut watcher)));
                if !disk.has_power() && random.u8(..4) == 0 {
                    break;
                }
            }
            changes.get_or_insert(disk.counts().changes - before);
            disk.cut_power();
        }
        clients.unanswered.clear();
        // A process that is killed leaves its writes behind, unsynced, for a later power cut.
        if random.u8(..4) == 0 {
            disk.kill()
        } else {
            disk.reboot()
        }
        disk.set_capacity(None);
    }
    clients.finish(&start(&disk, &clock).expect("a store that opens"));
    changes.unwrap_or(0)
}

fn named(what: String, run: impl FnOnce() -> u64 + std::panic::UnwindSafe) -> u64 {
    std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("failed with {what}"))
}

#[test]
fn nothing_answered_is_lost_over_several_crashes() {
    let changes: u64 =
        seeds(300).map(|seed| named(format!("seed {seed}"), || run(seed, 3, None))).sum();
    assert!(changes > 0, "nothing was written");
}

#[test]
fn nothing_answered_is_lost_whichever_write_is_the_last() {
    let changes = run(0, 1, Some(u64::MAX / 2));
    assert!(changes > 100, "the run has only {changes} writes");
    for cut in 0..changes {
        named(format!("a cut after {cut} writes"), || run(0, 1, Some(cut)));
    }
}
