//! A broker with no threads at work, on a clock that the test sets.

use serde_json::Value;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use tidings_broker::{
    Broker, Clock, Delivery, Error, Events, Options, Pending, PublishOptions, Selection, Session,
    Start,
};
use tidings_event::cloudevents::Writer;
use tidings_event::{Batch, Event};
use tidings_store::{MemoryStore, Store};

pub const SECOND_US: i64 = 1_000_000;

/// The seeds to try: `usual` of them, or as many as `TIDINGS_SEEDS` says.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("TIDINGS_SEEDS").map_or(usual, |count| count.parse().expect("a number"))
}

#[derive(Debug, Default)]
pub struct PretendClock {
    steady_us: AtomicI64,
    jumped_us: AtomicI64,
}

impl PretendClock {
    pub fn advance(&self, micros: i64) {
        self.steady_us.fetch_add(micros, Relaxed);
    }

    /// Sets the time of day, as an operator would.
    pub fn jump(&self, micros: i64) {
        self.jumped_us.fetch_add(micros, Relaxed);
    }
}

impl Clock for PretendClock {
    fn now_us(&self) -> i64 {
        1_800_000_000 * SECOND_US + self.steady_us() + self.jumped_us.load(Relaxed)
    }

    fn steady_us(&self) -> i64 {
        self.steady_us.load(Relaxed)
    }
}

pub struct Rig {
    pub broker: Broker,
    pub clock: Arc<PretendClock>,
    pub store: Arc<dyn Store>,
}

pub fn fields<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).expect("fields")
}

pub fn batch<'a>(topic: &str, bodies: impl IntoIterator<Item = &'a Value>) -> Batch {
    let mut batch = Batch::default();
    bodies
        .into_iter()
        .for_each(|body| batch.push_trusted(Event::new(topic, body.to_string().as_bytes())));
    batch
}

/// An event as a subscriber would see it.
fn json(delivery: Delivery<'_>) -> Value {
    let mut out = Vec::new();
    delivery.write_json(&mut Writer::default(), &mut out);
    serde_json::from_slice(&out).expect("JSON")
}

pub fn jsons(events: &Events) -> Vec<Value> {
    events.iter(&[0]).map(json).collect()
}

pub fn receipt(event: &Value) -> String {
    event["receipt"].as_str().expect("a receipt").into()
}

pub fn receipts(events: &[Value]) -> Vec<String> {
    events.iter().map(receipt).collect()
}

pub fn n(event: &Value) -> u64 {
    event["data"]["n"].as_u64().unwrap_or_else(|| panic!("{event} has no `n`"))
}

pub fn numbers(events: &[Value]) -> Vec<u64> {
    events.iter().map(n).collect()
}

pub fn poll_once<T>(future: impl Future<Output = T>) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// The events that a session has ready.
pub fn ready_events(session: &mut Session) -> Vec<Value> {
    let mut events = Vec::new();
    while poll_once(session.ready()) == Poll::Ready(true) {
        session.take(|delivery| {
            events.push(json(delivery));
            ControlFlow::Continue(())
        });
    }
    events
}

impl Rig {
    pub fn new() -> Self {
        Self::on(Arc::new(MemoryStore::default()), Arc::default()).expect("a broker")
    }

    pub fn on(store: Arc<dyn Store>, clock: Arc<PretendClock>) -> Result<Self, Error> {
        let options = Options { clock: clock.clone(), is_stepped: true, ..Options::default() };
        Ok(Self { broker: Broker::start(Arc::clone(&store), options)?, clock, store })
    }

    /// Loses whatever was only staged.
    pub fn restart(self) -> Self {
        let Self { broker, clock, store } = self;
        drop(broker);
        Self::on(store, clock).expect("a broker")
    }

    /// Runs something that may wait for syncs, or for a change of the index.
    pub fn finish<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(value) => return value,
                Poll::Pending => self.broker.flush(),
            }
            std::thread::yield_now();
        }
    }

    pub fn answer<T>(&self, pending: Result<Pending<T>, Error>) -> T {
        self.finish(pending.expect("no refusal").done()).expect("a sync")
    }

    /// Lets time pass, with the background work that falls due.
    pub fn pass(&self, micros: i64) {
        self.clock.advance(micros);
        (0..4).for_each(|_| self.broker.keep().expect("upkeep"));
    }

    pub fn subscribe(&self, name: &str, json: Value) {
        self.broker.put_subscriptions(vec![(name.into(), fields(json))]).expect("a subscription");
    }

    /// Publishes an event for each number.
    pub fn publish(&self, topic: &str, numbers: std::ops::Range<u64>, options: PublishOptions<'_>) {
        let bodies: Vec<Value> = numbers.map(|n| serde_json::json!({"n": n})).collect();
        self.answer(self.broker.publish(batch(topic, &bodies), options));
    }

    pub fn try_pull(&self, name: &str, most: usize) -> Result<Vec<Value>, Error> {
        self.finish(self.broker.pull(name, most, Duration::ZERO)).map(|events| jsons(&events))
    }

    pub fn pull(&self, name: &str, most: usize) -> Vec<Value> {
        self.try_pull(name, most).expect("a pull")
    }

    pub fn ack(&self, name: &str, events: &[Value]) -> usize {
        self.answer(self.broker.acknowledge(name, &receipts(events), None)).acknowledged
    }

    /// Pulls and acknowledges all that there is.
    pub fn drain(&self, name: &str) -> Vec<Value> {
        let some = || Some(self.pull(name, 10_000)).filter(|events| self.ack(name, events) > 0);
        std::iter::from_fn(some).flatten().collect()
    }

    pub fn replay(&self, topic: &str, from: &str) -> Vec<Value> {
        let selection = Selection::default().with(Some(topic), None, None).expect("a topic");
        self.read_past(selection, from.parse().expect("a start"))
    }

    pub fn read_past(&self, selection: Selection, start: Start) -> Vec<Value> {
        let (mut session, mut events) = (self.broker.session(), Vec::new());
        session.read_past(0, selection, start).expect("a replay");
        // A pattern is started by another thread, and then has to be stepped.
        while let Poll::Pending | Poll::Ready(true) = poll_once(session.ready()) {
            let _ = self.broker.keep();
            events.extend(ready_events(&mut session));
        }
        events
    }
}
