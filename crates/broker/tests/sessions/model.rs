//! Holds sessions to their promise: each matching event once and in order, or else a gap that
//! counts it, through replays, changes of filter, stalls and a log that drops its oldest.

use fastrand::Rng;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::task::{Context, Poll, Waker};
use tidings_broker::{Broker, Error, Selection, Session, Start};
use tidings_event::{AttributesBuf, Batch, Event};
use tidings_store::{MemoryStore, Retention};

fn broker(event_bytes: usize) -> Broker {
    let store = MemoryStore::new(Retention { event_bytes, ..Retention::default() });
    Broker::start("test", &store).expect("a thread")
}

fn selecting(filter: &str) -> Selection {
    Selection::default().with(None, Some(filter), None).expect("a filter")
}

fn sequence_of(position: &str) -> u64 {
    position.rsplit('.').next().and_then(|digits| digits.parse().ok()).expect("a position")
}

/// Events whose `n` runs over `numbers`.
fn batch(numbers: std::ops::Range<u64>, padding: usize) -> Batch {
    let (mut batch, padding) = (Batch::default(), "x".repeat(padding));
    for n in numbers {
        batch.push_trusted(Event::new("t", format!(r#"{{"n":{n},"p":"{padding}"}}"#).as_bytes()));
    }
    batch
}

#[derive(Debug, Clone, PartialEq)]
enum Got {
    Event(u64),
    /// The sequence of its position, and its data.
    Gap(u64, serde_json::Value),
}

type Received = HashMap<u32, Vec<Got>>;

/// Hands out up to `most` events.
fn take(session: &mut Session, mut most: usize, received: &mut Received) {
    session.take(|delivery| {
        let sequence = delivery.stamp().sequence;
        let got = match delivery.is_gap() {
            true => {
                Got::Gap(sequence, serde_json::from_slice(delivery.event().body).expect("JSON"))
            }
            false => Got::Event(sequence),
        };
        for id in delivery.subscriptions {
            received.entry(*id).or_default().push(got.clone());
        }
        most -= 1;
        if most == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
}

/// Reads until the session ends, which needs the broker to be closed.
async fn drain(session: &mut Session, received: &mut Received) {
    while session.ready().await {
        take(session, usize::MAX, received);
    }
}

/// From which sequence each of a subscription's filters, `n % divisor = 0`, applied.
type History = Vec<(u64, u64)>;

/// Gives the number of events that gaps stood for.
fn check(history: &History, got: &[Got], end: u64, seed: u64) -> u64 {
    let wanted = |n: &u64| {
        history.iter().rfind(|(from, _)| from <= n).is_some_and(|(_, by)| n.is_multiple_of(*by))
    };
    let mut expected = (1..end).filter(wanted).peekable();
    let mut missed = 0;
    for got in got {
        match got {
            Got::Event(sequence) => assert_eq!(Some(*sequence), expected.next(), "seed {seed}"),
            Got::Gap(until, data) => {
                let skipped =
                    std::iter::from_fn(|| expected.next_if(|n| n <= until)).count() as u64;
                match data["reason"].as_str() {
                    Some("slow") => assert_eq!(data["count"], skipped, "seed {seed}"),
                    _ => assert!(data["at_most"].as_u64() >= Some(skipped), "seed {seed}: {data}"),
                }
                missed += skipped;
            }
        }
    }
    assert_eq!(expected.next(), None, "seed {seed}: events were lost in silence");
    missed
}

#[tokio::test]
async fn every_match_comes_once_and_in_order_or_is_counted_in_a_gap() {
    let mut missed_by_log = [0, 0];
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let is_short = seed % 2 == 0;
        let broker = broker(if is_short { 4 << 20 } else { 1 << 30 });
        let mut session = broker.session();
        let (mut histories, mut received) = (HashMap::<u32, History>::new(), Received::new());
        let mut next = 1;
        for round in 0..400 {
            let (id, by) = (random.u32(..4), random.u64(1..5));
            let selection = selecting(&format!("n % {by} = 0"));
            let is_stalled = round / 100 % 2 == 1;
            match (random.u8(..20), histories.get_mut(&id)) {
                (0..2, None) => {
                    let start = if random.bool() { Start::Earliest } else { Start::Now };
                    let position = session.subscribe(id, selection, start).await.unwrap();
                    histories.insert(id, vec![(sequence_of(&position) + 1, by)]);
                }
                (0..2, Some(history)) => {
                    history
                        .push((sequence_of(&session.change(id, selection).await.unwrap()) + 1, by));
                }
                (2, Some(_)) if random.u8(..4) == 0 => {
                    session.unsubscribe(id).unwrap();
                    histories.remove(&id);
                    received.remove(&id);
                }
                (3..12, _) if !is_stalled => {
                    let ready = std::pin::pin!(session.ready())
                        .poll(&mut Context::from_waker(Waker::noop()));
                    if ready == Poll::Ready(true) {
                        take(&mut session, random.usize(1..20), &mut received);
                    }
                }
                _ => {
                    let numbers = next..next + random.u64(1..6);
                    next = numbers.end;
                    broker
                        .publish(batch(numbers, if is_stalled { 60_000 } else { 10 }), None)
                        .unwrap();
                }
            }
        }
        broker.close();
        drain(&mut session, &mut received).await;
        for (id, history) in &histories {
            let got = received.remove(id).unwrap_or_default();
            missed_by_log[usize::from(is_short)] += check(history, &got, next, seed);
        }
        assert!(received.is_empty(), "seed {seed}: events came after an unsubscribe");
    }
    assert!(
        matches!(missed_by_log, [0, (1..)]),
        "only the short log may miss any: {missed_by_log:?}"
    );
}

#[tokio::test]
async fn joining_and_changing_among_publishers_loses_and_repeats_nothing() {
    let broker = broker(1 << 30);
    let publishers = [(); 2].map(|()| {
        let broker = broker.clone();
        std::thread::spawn(move || {
            (0..3000).try_for_each(|n| broker.publish(batch(n..n + 3, 0), None).map(drop))
        })
    });
    let mut sessions = Vec::new();
    for _ in 0..10 {
        let mut session = broker.session();
        session.subscribe(0, selecting("n >= 0"), Start::Earliest).await.unwrap();
        for bound in 1..20 {
            session.change(0, selecting(&format!("n >= -{bound}"))).await.unwrap();
        }
        sessions.push(session);
    }
    publishers.into_iter().for_each(|publisher| publisher.join().unwrap().unwrap());
    broker.close();
    for mut session in sessions {
        let mut received = Received::new();
        drain(&mut session, &mut received).await;
        assert_eq!(check(&vec![(1, 1)], &received[&0], 18_001, 0), 0);
    }
}

#[tokio::test]
async fn a_batch_with_millions_of_matches_is_delivered_from_the_log() {
    let broker = broker(1 << 30);
    let mut session = broker.session();
    for id in 0..1000 {
        session.subscribe(id, Selection::default(), Start::Now).await.unwrap();
    }
    broker.publish(batch(0..4300, 0), None).unwrap();
    broker.close();
    let mut counts = Vec::new();
    while session.ready().await {
        session.take(|delivery| {
            counts.push(delivery.subscriptions.len());
            ControlFlow::Continue(())
        });
    }
    assert_eq!(counts, [1000; 4300]);
}

#[tokio::test]
async fn a_position_from_another_life_gives_a_gap_and_then_everything() {
    let old = broker(1 << 20).publish(batch(0..5, 0), None).unwrap().last.unwrap().1;
    let broker = broker(1 << 20);
    broker.publish(batch(0..2, 0), None).unwrap();
    let (mut session, mut received) = (broker.session(), Received::new());
    session.read_past(0, Selection::default(), old.parse().unwrap()).unwrap();
    drain(&mut session, &mut received).await;
    let gap = Got::Gap(0, serde_json::json!({"reason": "restart", "count": null}));
    assert_eq!(received[&0], [gap, Got::Event(1), Got::Event(2)]);
}

#[test]
fn repeats_are_answered_again_and_stored_once() {
    let broker = broker(1 << 20);
    let with_ids = |topic: &str, ids: &[&str]| {
        let mut batch = Batch::default();
        for id in ids {
            let mut attributes = AttributesBuf::default();
            attributes.set_text("source", "/s");
            attributes.set_text("id", id);
            batch
                .push(Event { attributes: attributes.as_attributes(), ..Event::new(topic, b"") })
                .unwrap();
        }
        let published = broker.publish(batch, None).unwrap();
        let (id, position) = published.last.unwrap();
        (published.count, published.duplicates, id, sequence_of(&position))
    };
    assert_eq!(with_ids("t", &["a", "b"]), (2, 0, "b".into(), 2));
    assert_eq!(with_ids("t", &["a"]), (1, 1, "a".into(), 1));
    assert_eq!(with_ids("t", &["b", "c", "c", "d"]), (4, 2, "d".into(), 4));
    assert_eq!(with_ids("other", &["a"]), (1, 0, "a".into(), 5));
    assert_eq!(with_ids("t", &["e", "f", "e"]), (3, 1, "e".into(), 6));

    let first = broker.publish(batch(0..3, 0), Some("key")).unwrap();
    let again = broker.publish(batch(0..1, 0), Some("key")).unwrap();
    assert!(again.is_duplicate() && !first.is_duplicate());
    assert_eq!((again.count, again.last), (3, first.last));

    broker.close();
    assert_eq!(broker.publish(batch(0..1, 0), None), Err(Error::Unavailable));
}
