//! What every store promises. Each back end runs these through `open`.

use std::sync::Arc;
use std::time::Duration;
use tidings_event::{Batch, Event};
use tidings_store::{Answer, Append, Fenced, Key, MemoryStore, Partition, Retention, Store};

fn open(retention: Retention) -> Arc<dyn Partition> {
    MemoryStore::new(retention).partitions().remove(0)
}

/// `count` events of 1,000 bytes, with a key on the last if one is given.
fn append(count: u32, time_us: i64, key: Option<u8>) -> Append {
    let mut batch = Batch::default();
    (0..count).for_each(|_| batch.push_trusted(Event::new("t", &[b'x'; 1000])));
    batch.shrink_to_fit();
    let answer = Answer { sequence: u64::from(count) - 1, count, id: None };
    let keys = key.map(|key| (Key([key; 16]), answer)).into_iter().collect();
    Append { batch, origin: Arc::default(), number: 0, time_us, keys }
}

fn starts(partition: &dyn Partition, sequence: u64, bytes: usize) -> Vec<u64> {
    partition.read(sequence, bytes).iter().map(|entry| entry.sequence).collect()
}

#[test]
fn events_are_numbered_in_order_and_read_from_any_of_them() {
    let partition = open(Retention::default());
    let mut writer = partition.clone().claim();
    for count in [2, 3, 1] {
        writer.append(append(count, 0, None)).unwrap();
    }
    assert_eq!((partition.extent().first, partition.extent().next), (1, 7));
    assert_eq!(starts(&*partition, 1, usize::MAX), [1, 3, 6]);
    assert_eq!(starts(&*partition, 5, usize::MAX), [3, 6]);
    assert_eq!(starts(&*partition, 2, 0), [1]);
    assert_eq!(starts(&*partition, 7, usize::MAX), []);
}

#[test]
fn a_new_writer_fences_the_old_one() {
    let partition = open(Retention::default());
    let mut old = partition.clone().claim();
    old.append(append(1, 0, None)).unwrap();
    let mut new = partition.clone().claim();
    assert_eq!(old.append(append(1, 0, Some(1))).unwrap_err(), Fenced);
    assert_eq!(new.recall(&Key([1; 16]), 0), None);
    assert_eq!(new.append(append(1, 0, None)).unwrap().sequence, 2);
}

#[test]
fn arrival_never_goes_back() {
    let partition = open(Retention::default());
    let mut writer = partition.clone().claim();
    let arrivals =
        [10, 30, 20, 40].map(|time| writer.append(append(1, time, None)).unwrap().arrival_us);
    assert_eq!(arrivals, [10, 30, 30, 40]);
    assert_eq!([0, 10, 20, 31, 41].map(|time| partition.seek(time)), [1, 1, 2, 4, 5]);
}

#[test]
fn retention_drops_the_oldest_and_says_so() {
    let partition = open(Retention { event_bytes: 3000, ..Retention::default() });
    let mut writer = partition.clone().claim();
    for time in 1..=5 {
        writer.append(append(1, time, None)).unwrap();
    }
    assert_eq!(starts(&*partition, 1, usize::MAX), [4, 5]);
    assert_eq!(partition.extent().dropped_until_us, Some(3));
    writer.append(append(9, 6, None)).unwrap();
    assert_eq!(starts(&*partition, 1, usize::MAX), [6]);
}

#[test]
fn a_key_is_remembered_for_its_time_and_can_then_be_used_again() {
    let key_age = Duration::from_micros(100);
    let mut writer = open(Retention { key_age, event_bytes: 0, ..Retention::default() }).claim();
    writer.append(append(3, 0, Some(1))).unwrap();
    writer.append(append(1, 50, None)).unwrap();
    assert_eq!(writer.recall(&Key([1; 16]), 100), Some(Answer { sequence: 3, count: 3, id: None }));
    assert_eq!(writer.recall(&Key([1; 16]), 101), None);
    writer.append(append(1, 101, Some(1))).unwrap();
    assert_eq!(writer.recall(&Key([1; 16]), 200).unwrap().sequence, 5);
}

#[test]
fn keys_past_their_room_are_evicted_and_counted() {
    let partition = open(Retention { key_bytes: 300, ..Retention::default() });
    let mut writer = partition.clone().claim();
    for key in 1..=3 {
        writer.append(append(1, 0, Some(key))).unwrap();
    }
    assert_eq!(
        [1, 2, 3].map(|key| writer.recall(&Key([key; 16]), 0).is_some()),
        [false, true, true]
    );
    assert_eq!(partition.extent().keys_evicted, 1);
}
