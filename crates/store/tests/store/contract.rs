//! What every store promises. Each case runs on each kind of store.

use crate::support::*;
use std::sync::Arc;
use tidings_store::*;

macro_rules! on_every_store {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[test]
            fn in_memory() {
                $case(&MemoryStore::default());
            }

            #[test]
            fn on_a_pretend_disk() {
                $case(&open(&PretendDisk::new(1)).unwrap());
            }

            #[test]
            fn in_a_folder() {
                let folder = tempfile::tempdir().unwrap();
                $case(&EmbeddedStore::open(folder.path()).unwrap());
            }

            #[test]
            #[cfg(feature = "postgres")]
            fn on_postgres() {
                let server = crate::postgres::Server::shared();
                $case(&postgres::PostgresStore::open(&server.settings(&[])).unwrap());
            }
        }
    )*};
}

on_every_store!(
    a_new_store_is_empty,
    a_later_writer_fences_the_earlier,
    events_are_found_across_holes,
    edits_apply_in_order,
    long_keys_keep_their_order,
    scans_keep_to_their_table_and_bounds,
    a_queue_is_scanned_past_its_deleted_rows,
    age_drops_one_channel_and_not_another,
    size_drops_the_oldest_and_never_the_latest,
    readers_see_entries_and_edits_together,
);

fn a_new_store_is_empty(store: &dyn Store) {
    let store = Open::new(store);
    assert_eq!(store.writer.end(), End::default());
    let page = store.contents.read(3..9, 100, &Sieve::default()).unwrap();
    assert_eq!((page.entries, page.next, page.damaged), (vec![], 9, vec![]));
    assert_eq!((store.contents.entry(0), store.contents.seek(5)), (Ok(None), Ok(0)));
    assert!(store.contents.holdings().is_empty() && store.rows().concat().is_empty());
}

fn a_later_writer_fences_the_earlier(store: &dyn Store) {
    let mut first = Open::new(store);
    first.publish(0, "one");
    let mut second = Open::new(store);
    assert!(second.writer.epoch() > first.writer.epoch());
    assert_eq!(first.commit(0, batch_of("t", &["late"]), &put("k", "v")), Err(Fault::Fenced));
    second.publish(0, "two");
    assert_eq!((second.sequences(), second.get("k")), (vec![0, 1], None));
}

fn events_are_found_across_holes(store: &dyn Store) {
    let (mut store, far) = (Open::new(store), 1 << 32);
    store.publish(0, "near");
    store.writer.commit(&[], &Edits::default(), End { sequence: far, arrival_us: 0 }).unwrap();
    store.now_us = 50;
    store.commit(0, batch_of("t", &["x", "y"]), &Edits::default()).unwrap();
    assert_eq!(store.sequences(), [0, far, far + 1]);
    let contents = &store.contents;
    assert_eq!((contents.entry(1), contents.entry(far + 2)), (Ok(None), Ok(None)));
    assert_eq!(contents.entry(far + 1).unwrap().unwrap().batch.event(1).body, b"y");
    assert_eq!([0, 1, 50, 51].map(|time| contents.seek(time).unwrap()), [0, far, far, far + 2]);
}

fn edits_apply_in_order(store: &dyn Store) {
    let mut store = Open::new(store);
    let mut edits = edit("k", Edit::Append(b"a"));
    for more in [Edit::Delete, Edit::Append(b"b"), Edit::Append(b"c")] {
        edits.extend(&edit("k", more));
    }
    edits.extend(&edit("empty", Edit::Append(b"")));
    store.edit(&edits);
    store.writer.close().unwrap();
    store.edit(&edit("k", Edit::Append(b"d")));
    assert_eq!((store.get("k"), store.get("empty")), (Some("bcd".into()), Some(String::new())));
}

fn keys(store: &Open, from: &str, until: Option<&str>, most: usize) -> String {
    let rows = store.contents.scan(Table(0), from.as_bytes(), until.map(str::as_bytes), most);
    let keys: Vec<_> =
        rows.unwrap().iter().map(|(key, _)| key.escape_ascii().to_string()).collect();
    keys.join(" ")
}

fn scans_keep_to_their_table_and_bounds(store: &dyn Store) {
    let (mut store, mut edits) = (Open::new(store), Edits::default());
    for (table, key) in [(0, "a"), (0, "b"), (0, "c"), (1, ""), (1, "b")] {
        edits.push(Table(table), key.as_bytes(), Edit::Put(b""));
    }
    store.edit(&edits);
    assert_eq!(keys(&store, "", None, 9), "a b c");
    assert_eq!(keys(&store, "aa", Some("c"), 9), "b");
    assert_eq!(keys(&store, "", None, 2), "a b");
    assert_eq!(keys(&store, "c", Some("a"), 9) + &keys(&store, "", None, 0), "");
}

fn long_keys_keep_their_order(store: &dyn Store) {
    let (mut store, long) = (Open::new(store), |end: &str| "k".repeat(9000) + end);
    ["c", "", "a", "b"].into_iter().for_each(|end| store.edit(&put(&long(end), end)));
    assert_eq!(keys(&store, "k", None, 2), [long(""), long("a")].join(" "));
    assert_eq!(keys(&store, &long("a"), Some(&long("c")), 9), [long("a"), long("b")].join(" "));
    assert_eq!(store.get(&long("b")), Some("b".into()));
}

fn a_queue_is_scanned_past_its_deleted_rows(store: &dyn Store) {
    let (mut store, mut edits) = (Open::new(store), Edits::default());
    (100..200).for_each(|key| edits.extend(&put(&key.to_string(), "")));
    store.edit(&edits);
    store.writer.close().unwrap();
    for step in (101..190).step_by(22) {
        edits.clear();
        (step..(step + 22).min(200))
            .for_each(|key| edits.extend(&edit(&key.to_string(), Edit::Delete)));
        store.edit(&edits);
        let rest = if step + 22 < 200 { format!("100 {}", step + 22) } else { "100".into() };
        assert_eq!([keys(&store, "", None, 2), keys(&store, "", None, 2)], [&rest[..]; 2]);
    }
    store.edit(&put("150", "back"));
    store.edit(&edit("180", Edit::Append(b"back")));
    assert_eq!(keys(&store, "", None, 9), "100 150 180");
}

fn age_drops_one_channel_and_not_another(store: &dyn Store) {
    let mut store = Open::new(store);
    for second in 0..3 {
        store.now_us = second * 1_000_000;
        (1..=2).for_each(|channel| _ = store.publish(channel, "body"));
    }
    store.maintain(&limits(&[(1, limit(1, u64::MAX))]));
    assert_eq!(store.sequences(), [1, 2, 3, 4, 5]);
    let expected = Holding { events: 2, bytes: 18, kept_from: 1, dropped_until_us: Some(0) };
    assert_eq!((store.holding(1), store.holding(2).kept_from), (expected, 0));
    assert_eq!(store.contents.entry(0), Ok(None));
}

fn size_drops_the_oldest_and_never_the_latest(store: &dyn Store) {
    let mut store = Open::new(store);
    (0..5).for_each(|_| _ = store.publish(0, "body"));
    store.maintain(&limits(&[(0, limit(60, 27))]));
    assert_eq!(store.sequences(), [2, 3, 4]);
    store.commit(0, batch_of("t", &[[7; 40_000]; 3]), &Edits::default()).unwrap();
    store.now_us += 1_000_000;
    store.maintain(&limits(&[(0, limit(60, 27))]));
    assert_eq!(store.sequences(), [5, 6, 7]);
}

fn readers_see_entries_and_edits_together(store: &dyn Store) {
    let mut store = Open::new(store);
    let contents = Arc::clone(&store.contents);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            for _ in 0..60 {
                store.commit(0, batch_of("t", &[[1; 90]]), &edit("n", Edit::Append(b"x"))).unwrap();
                store.maintain(&limits(&[]));
            }
        });
        let count = || contents.get(Table(0), b"n").unwrap().unwrap_or_default().len();
        while !writing.is_finished() {
            let (before, events) = (count(), read(&*contents, ALL, 900, &Sieve::default()).0.len());
            assert!((before..=count()).contains(&events));
        }
    });
    assert_eq!(store.sequences().len(), 60);
}
