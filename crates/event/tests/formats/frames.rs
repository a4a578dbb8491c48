//! Records and the compact framing: whole, cut at every byte, and with bytes changed.

use crate::support::{event, origin, stamp};
use fastrand::Rng;
use tidings_event::frame::{DeliveryReader, DeliveryWriter, Publish};
use tidings_event::{Batch, Event, Stamp};

fn batch() -> Batch {
    let mut batch = Batch::default();
    batch.push(Event::new("a/é", b"")).unwrap();
    batch.push(event(Some("text/plain"), "x".repeat(200)).as_event()).unwrap();
    batch.push(Event { implied_json: true, ..Event::new("t", b"5") }).unwrap();
    batch
}

fn delivery(batch: &Batch) -> Vec<u8> {
    let (origin, mut writer) = (origin(), DeliveryWriter::with_capacity(0));
    writer.push(&stamp(&origin), batch, 0, &[0]);
    writer.push(&stamp(&origin), batch, 2, &[1, u32::MAX]);
    writer.push(&Stamp { number: 1 << 40, sequence: 9, ..stamp(&origin) }, batch, 1, &[300]);
    writer.finish().unwrap()
}

#[test]
fn a_publish_has_the_documented_layout() {
    let message = b"\x01\xAC\x02\x01k\x01\x01t\x05\x01\x01n\x017\x02{}";
    let publish = Publish::read(message).unwrap();
    assert_eq!((publish.reference, publish.idempotency_key), (300, Some("k")));
    assert_eq!(publish.write(), message);
    let batch = Batch::from_records(publish.records).unwrap();
    let event = batch.event(0);
    assert_eq!((event.topic, event.body, event.implied_json), ("t", &b"{}"[..], true));
    assert_eq!(event.attributes.get("n"), Some("7"));
}

#[test]
fn a_varint_holds_64_bits_and_no_more() {
    let message = |last| [&[1][..], &[0xFF; 9], &[last, 0]].concat();
    assert_eq!(Publish::read(&message(1)).unwrap().reference, u64::MAX);
    assert!(Publish::read(&message(2)).is_err());
    assert!(Publish::read(&message(0x81)).is_err());
}

#[test]
fn a_cut_publish_is_refused_unless_the_cut_falls_between_records() {
    let batch = batch();
    let publish = Publish { reference: 300, idempotency_key: Some("é"), records: batch.records() };
    let message = publish.write();
    let mut accepted = Vec::new();
    for cut in 0..=message.len() {
        let read = Publish::read(&message[..cut]).and_then(|cut| Batch::from_records(cut.records));
        match read {
            Ok(part) => {
                assert!(part.iter().eq(batch.iter().take(part.len())));
                accepted.push(part.len());
            }
            Err(fault) => assert_eq!(fault.code(), "invalid_message"),
        }
    }
    assert_eq!(accepted, [0, 1, 2, 3]);
    assert_eq!(Batch::from_records(batch.records()), Ok(batch));
}

#[test]
fn records_from_a_client_are_checked_like_any_event() {
    for (records, code) in [
        (&b"\x02\x01t\x00\x00"[..], "invalid_message"),
        (b"\x00\x01\xFF\x00\x00", "invalid_topic"),
        (b"\x00\x01t\x00\x00\x00\x01*\x00\x00", "invalid_topic"),
        (b"\x00\x00\x00\x00", "invalid_topic"),
        (b"\x01\x01t\x00\x01{", "invalid_json"),
        (b"\x00\x01t\x04\x02\x01a\x00\x00", "invalid_message"),
        (b"\x00\x01t\x08\x00\x01a\x00\x00\x01a\x00\x00", "invalid_event"),
    ] {
        assert_eq!(Batch::from_records(records).unwrap_err().code(), code, "{records:?}");
    }
}

#[test]
fn a_delivery_gives_each_event_its_subscriptions_and_stamp() {
    let batch = batch();
    let message = delivery(&batch);
    let found: Vec<_> = DeliveryReader::new(&message)
        .unwrap()
        .map(Result::unwrap)
        .map(|one| {
            let stamp = one.with_stamp(|stamp| format!("{} {}", stamp.id(), stamp.position()));
            (one.event, one.subscriptions().collect::<Vec<_>>(), stamp)
        })
        .collect();
    let expected = [
        (batch.event(0), vec![0], "i-7 p.300".to_owned()),
        (batch.event(2), vec![1, u32::MAX], "i-9 p.302".to_owned()),
        (batch.event(1), vec![300], "i-1099511627777 p.10".to_owned()),
    ];
    assert_eq!(found, expected);
    assert_eq!(DeliveryWriter::with_capacity(0).finish(), None);
}

#[test]
fn a_cut_delivery_ends_in_an_error_unless_the_cut_falls_between_events() {
    let message = delivery(&batch());
    let whole = (0..=message.len()).filter_map(|cut| {
        let events: Result<Vec<_>, _> = DeliveryReader::new(&message[..cut]).ok()?.collect();
        Some(events.ok()?.len())
    });
    assert_eq!(whole.collect::<Vec<_>>(), [0, 1, 2, 3]);
}

#[test]
fn a_delivery_must_start_with_a_stamp() {
    let mut reader = DeliveryReader::new(b"\x02\x01\x00\x00\x00\x01t\x00\x00").unwrap();
    assert!(reader.next().unwrap().is_err());
}

#[test]
fn changed_bytes_are_refused_or_read_consistently() {
    let (batch, message) = (batch(), delivery(&batch()));
    for seed in 0..20_000 {
        let random = &mut Rng::with_seed(seed);
        let [records, message] = [batch.records(), &message].map(|bytes| {
            let mut bytes = bytes.to_vec();
            let at = random.usize(1..60);
            bytes.splice(at..at + random.usize(0..2), vec![random.u8(..); random.usize(0..12)]);
            bytes
        });
        if let Ok(batch) = Batch::from_records(&records) {
            assert!(batch.iter().eq((0..batch.len()).map(|index| batch.event(index))));
        }
        for delivered in DeliveryReader::new(&message).unwrap().flatten() {
            assert!(delivered.subscriptions().count() > 0);
            assert!(delivered.with_stamp(|stamp| stamp.time()).ends_with('Z'));
        }
    }
}
