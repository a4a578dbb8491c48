//! What the embedded store spends, in operations and in room.

use crate::support::*;
use std::sync::Arc;
use tidings_event::{Batch, EventBuf};
use tidings_store::*;

fn open_default(disk: &PretendDisk) -> Open {
    Open::new(&EmbeddedStore::open_on(Arc::new(disk.clone()), Options::default()).unwrap())
}

fn log_bytes(disk: &PretendDisk) -> usize {
    disk.contents().iter().filter(|(name, _)| name.ends_with(".log")).map(|(_, it)| it.len()).sum()
}

#[test]
fn a_commit_is_one_write_and_one_sync_over_zeros_that_close_trims() {
    let disk = PretendDisk::new(0);
    let mut store = open_default(&disk);
    store.fill(1);
    let (before, length) = (disk.counts(), log_bytes(&disk));
    store.commit(0, batch_of("t", &["body"]), &put("k", "v")).unwrap();
    let after = disk.counts();
    assert_eq!((after.changes - before.changes, after.syncs - before.syncs), (2, 1));
    assert_eq!(log_bytes(&disk), length);
    store.close();
    assert!(log_bytes(&disk) < 600);
}

#[test]
fn an_idle_store_is_small_and_does_no_io() {
    let disk = PretendDisk::new(0);
    let mut store = open_default(&disk);
    store.publish(0, "body");
    let retentions = limits(&[(0, limit(3600, 1 << 30))]);
    store.maintain(&retentions);
    let before = disk.counts();
    for _ in 0..100 {
        store.now_us += 1_000_000;
        store.maintain(&retentions);
    }
    assert_eq!(disk.counts(), before);
    assert!(disk.used_bytes() < 400 << 10);
    assert!(store.contents.health().used_bytes.abs_diff(disk.used_bytes()) < 1000);
}

#[test]
fn a_run_of_small_entries_costs_a_few_bytes_each() {
    let disk = PretendDisk::new(0);
    let mut store = open_default(&disk);
    let (batch, run) = (batch_of("t", &[[0; 100]]), run("id-"));
    let entry = |sequence| {
        let (batch, run, terms) = (batch.clone(), Arc::clone(&run), Terms::default());
        Arc::new(Entry { batch, run, terms, number: sequence, time_us: 9, sequence, arrival_us: 9 })
    };
    let (entries, end) =
        ((0..1000).map(entry).collect::<Vec<_>>(), End { sequence: 1000, arrival_us: 9 });
    store.writer.commit(&entries, &Edits::default(), end).unwrap();
    assert!(log_bytes(&disk) < 1000 * (batch.records().len() + 3));
    assert!(matches!(
        store.writer.commit(&entries, &Edits::default(), end),
        Err(Fault::Refused(_))
    ));
}

#[test]
fn a_large_entry_is_read_a_frame_at_a_time_and_a_large_row_whole() {
    let (disk, row) = (PretendDisk::new(0), "r".repeat(16 << 20));
    let mut store = open_default(&disk);
    store.commit(0, batch_of("t", &vec![[5; 1000]; 4000]), &put("k", &row)).unwrap();
    store.edit(&put("l", "next"));
    store.close();
    let store = Open::new(&open(&disk).unwrap());
    let before = disk.counts().read_bytes;
    let entry = store.contents.entry(2000).unwrap().unwrap();
    assert!(disk.counts().read_bytes - before < 70_000);
    assert_eq!((entry.number, store.events().len()), (entry.sequence, 4000));
    let rows = store.contents.scan(Table(0), b"", None, 9).unwrap();
    assert!(rows == [(b"k".to_vec(), row.into_bytes())]);
}

#[test]
fn a_start_reads_no_sealed_segment_and_makes_missing_summaries_again() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    (0..200).for_each(|_| _ = store.publish(0, [1; 1000]));
    store.close();
    let before = disk.counts().read_bytes;
    drop(Open::on(&disk));
    assert!(disk.counts().read_bytes - before < log_bytes(&disk) as u64 / 4);

    let summaries = names_ending(&disk, ".summary");
    summaries.iter().for_each(|name| disk.remove(name).unwrap());
    let store = Open::on(&disk);
    assert_eq!((store.events().len(), store.damage()), (200, vec![]));
    store.close();
    assert_eq!(names_ending(&disk, ".summary"), summaries);
}

#[test]
fn reads_skip_segments_by_topic_attribute_and_id() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    for number in 0..200 {
        let mut event =
            EventBuf { topic: "usual/x".into(), body: vec![1; 300], ..EventBuf::default() };
        if number == 90 {
            event.topic = "rare/eu/x".into();
            event.attributes.set_text("id", "mine");
            event.attributes.set_text("colour", "red");
        }
        let mut batch = Batch::default();
        batch.push_trusted(event.as_event());
        store.commit(0, batch, &Edits::default()).unwrap();
    }
    store.close();
    let (store, segments) = (Open::on(&disk), names_ending(&disk, ".log").len() as u64);
    let by = |name: &str, value: &str| Sieve {
        attributes: vec![(name.into(), vec![value.into()])],
        ..Sieve::default()
    };
    let by_topic = Sieve { topic_prefix: Some("rare/eu".into()), ..Sieve::default() };
    for (sieve, turn) in
        [by_topic, by("colour", "red"), by("id", "mine"), by("id", "id-90")].iter().zip(1..)
    {
        let (events, _) = read(&*store.contents, ALL, 4096, sieve);
        assert!(events.iter().any(|event| event.sequence == 90));
        assert_eq!(store.contents.health().segments_skipped, turn * (segments - 1), "{sieve:?}");
    }
}

#[test]
fn the_log_stays_near_its_limits_while_a_slow_channel_keeps_everything() {
    let disk = PretendDisk::new(0);
    let (mut store, retentions) = (Open::on(&disk), limits(&[(0, limit(60, 4000))]));
    for turn in 0..1000 {
        store.commit(0, batch_of("t", &[[1; 300]]), &put("k", "v")).unwrap();
        if turn % 10 == 0 {
            store.publish(1, "slow");
            store.maintain(&retentions);
        }
    }
    assert_eq!(store.holding(1).events, 100);
    assert!(
        log_bytes(&disk) < 20_000 && names_ending(&disk, ".log").len() < 12,
        "{:?}",
        disk.list()
    );
}

#[test]
fn a_large_limit_is_followed_within_a_sixteenth() {
    let (disk, bytes) = (PretendDisk::new(0), 2 << 20);
    let options = Options { segment_bytes: 300 << 10, ..Options::default() };
    let mut store = Open::new(&EmbeddedStore::open_on(Arc::new(disk), options).unwrap());
    for turn in 0..400 {
        store.publish(0, [1; 20_000]);
        store.now_us += 1_000_000;
        store.maintain(&limits(&[(0, limit(9999, bytes))]));
        let held = store.holding(0).bytes;
        assert!(held <= bytes + bytes / 16 && (turn < 110 || held + 20_010 > bytes), "{held}");
    }
}

#[test]
fn commits_make_checkpoints_themselves_when_nobody_else_does() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    (0..300).for_each(|key| store.edit(&put(&key.to_string(), "value")));
    assert_eq!((names_ending(&disk, ".redb").len(), store.rows()[0].len()), (1, 300));
}
