//! Files that are not what was written: torn tails, flipped bits, and files that are missing.

use crate::support::*;
use std::collections::BTreeMap;
use std::sync::Arc;
use tidings_store::*;

const EVENTS: usize = 50;

/// A store that was closed, with a few segments.
struct Sample {
    files: BTreeMap<String, Vec<u8>>,
    logs: Vec<String>,
    events: Vec<Stored>,
    rows: Vec<Vec<Row>>,
}

fn sample() -> Sample {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    store.fill(EVENTS);
    let (events, rows) = (store.events(), store.rows());
    store.close();
    Sample { files: disk.contents(), logs: names_ending(&disk, ".log"), events, rows }
}

impl Sample {
    /// Holds that each event is either served as it was or said to be lost, and counts the lost.
    fn lost(&self, store: &Open) -> usize {
        let (events, damaged) = read(&*store.contents, 0..EVENTS as u64, 500, &Sieve::default());
        let is_lost = |event: &&Stored| damaged.iter().any(|lost| lost.contains(&event.sequence));
        assert!(
            events.iter().eq(self.events.iter().filter(|event| !is_lost(event))),
            "{damaged:?}"
        );
        for event in self.events.iter().filter(is_lost) {
            assert_eq!(store.contents.entry(event.sequence), Ok(None));
        }
        EVENTS - events.len()
    }
}

fn points_at(damage: &[Damage], name: &str, offset: u64) -> bool {
    let has_byte = |damage: &Damage| damage.bytes.as_ref().is_some_and(|it| it.contains(&offset));
    damage.iter().any(|damage| damage.file.ends_with(name) && has_byte(damage))
}

#[test]
fn a_flipped_bit_in_the_log_is_found_and_costs_at_most_its_frame() {
    let sample = sample();
    for name in &sample.logs {
        let length = sample.files[name].len() as u64;
        for offset in (0..length).step_by(61).chain([9, 33, length - 1]) {
            let disk = disk_with(&sample.files);
            disk.flip(name, offset, 1 << (offset % 8));
            let (before, report) = (disk.contents(), check_disk(&disk));
            assert!(points_at(&report.damage, name, offset), "{name} {offset} {report:?}");
            assert!(report.torn_tail.is_none() && disk.contents() == before);

            let mut store = Open::on(&disk);
            let lost = sample.lost(&store);
            assert!(lost <= 1 && report.events == (EVENTS - lost) as u64);
            assert!(lost == 0 || points_at(&store.damage(), name, offset));
            assert_eq!(store.rows(), sample.rows);
            assert_eq!(store.publish(0, "more"), EVENTS as u64);
            drop(store);
            let store = Open::on(&disk);
            assert_eq!((sample.lost(&store), store.events().len()), (lost, EVENTS - lost + 1));
            assert!(disk.contents()[name].starts_with(&before[name]));
        }
    }
}

#[test]
fn a_flipped_bit_in_the_identity_the_manifest_or_a_summary_is_reported_and_costs_nothing() {
    let sample = sample();
    let manifests = sample.files.keys().filter(|name| name.contains("manifest"));
    let manifest = manifests.max_by_key(|name| (name.len(), *name)).unwrap();
    for name in ["tidings.store", manifest, "0000000001-0.summary"] {
        for offset in (0..sample.files[name].len() as u64).step_by(sample.files[name].len() / 15) {
            let disk = disk_with(&sample.files);
            disk.flip(name, offset, 2);
            let mut store = Open::on(&disk);
            assert!(points_at(&store.damage(), name, offset), "{name} {offset}");
            assert_eq!((sample.lost(&store), &store.rows()), (0, &sample.rows));
            store.publish(0, "more");
        }
    }
}

#[test]
fn a_store_opens_without_its_manifests() {
    let mut sample = sample();
    sample.files.retain(|name, _| !name.contains("manifest"));
    let disk = disk_with(&sample.files);
    let mut store = Open::on(&disk);
    assert!(store.damage()[0].to_string().contains("manifest is damaged: it is missing"));
    assert_eq!((sample.lost(&store), &store.rows()), (0, &sample.rows));
    assert_eq!(store.publish(0, "more"), EVENTS as u64);
    store.close();
    assert_eq!(check_disk(&disk).damage, []);
}

#[test]
fn a_missing_or_shortened_segment_is_reported_and_the_rest_is_read() {
    let sample = sample();
    let cases = sample.logs.iter().map(|name| (name, None));
    for (name, length) in cases.chain([0, 20, 1000].map(|length| (&sample.logs[1], Some(length)))) {
        let disk = disk_with(&sample.files);
        match length {
            Some(length) => disk.open(name).unwrap().set_length(length).unwrap(),
            None => disk.remove(name).unwrap(),
        }
        for turn in 0..2 {
            let mut store = Open::on(&disk);
            assert!(points_at(&store.damage(), name, length.unwrap_or(0)), "{:?}", store.damage());
            assert!((1..=20).contains(&sample.lost(&store)));
            assert_eq!(store.publish(0, "more"), EVENTS as u64 + turn);
            store.maintain(&limits(&[]));
        }
    }
}

#[test]
fn a_tail_that_was_cut_or_added_to_goes_back_to_the_last_whole_commit() {
    let sample = sample();
    let last = sample.logs.last().unwrap();
    let whole = &sample.files[last];
    let cut = [1, 30, 100, 400, whole.len() - 5, whole.len()]
        .map(|cut| whole[..whole.len() - cut].to_vec());
    let added =
        [vec![0xF7; 3], vec![9; 5000], whole.clone()].map(|more| [whole, &more[..]].concat());
    for bytes in cut.into_iter().chain(added) {
        let was_cut = bytes.len() < whole.len();
        let mut files = sample.files.clone();
        files.insert(last.clone(), bytes);
        let disk = disk_with(&files);
        let report = check_disk(&disk);
        assert_eq!(report.torn_tail.unwrap().was_synced, was_cut);
        assert_eq!(report.damage.len(), usize::from(was_cut));

        let mut store = Open::on(&disk);
        let events = store.events();
        assert!(sample.events.starts_with(&events) && was_cut == (events.len() < EVENTS));
        assert_eq!(sample.lost(&store), EVENTS - events.len());
        let sequence = store.commit(0, batch_of("t", &["more"]), &edit("k", Edit::Append(b"once")));
        assert_eq!(sequence, Ok(EVENTS as u64));
        drop(store);
        disk.reboot();
        let store = Open::on(&disk);
        assert_eq!((store.events().len(), store.get("k")), (events.len() + 1, Some("once".into())));
        assert_eq!(sample.lost(&store), EVENTS - events.len());
        assert_eq!(store.damage(), report.damage);
    }
}

#[test]
fn a_tail_that_is_cut_behind_a_checkpoint_after_a_crash_is_damage() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    ["first", "second", "third"].iter().for_each(|body| _ = store.publish(0, body));
    store.edit(&put("k", "value"));
    for _ in 0..2 {
        store.now_us += 60_000_000;
        store.maintain(&limits(&[]));
    }
    drop(store);
    disk.open(FIRST).unwrap().set_length(find(&disk, FIRST, "second")[0]).unwrap();
    for turn in 0..3 {
        let mut store = Open::on(&disk);
        let (events, damaged) = read(&*store.contents, 0..3, 500, &Sieve::default());
        assert_eq!((events.len(), damaged.len(), &damaged[0]), (1, 1, &(1..3)));
        assert_eq!((store.events().len(), store.get("k")), (1 + turn, Some("value".into())));
        assert!(store.publish(0, "more") >= 3);
        store.maintain(&limits(&[]));
    }
}

fn find(disk: &PretendDisk, name: &str, text: &str) -> Vec<u64> {
    let bytes = &disk.contents()[name];
    let windows = bytes.windows(text.len()).zip(0..);
    windows.filter(|(window, _)| *window == text.as_bytes()).map(|(_, at)| at).collect()
}

const FIRST: &str = "0000000001-0.log";

#[test]
fn after_a_crash_only_the_last_commit_can_be_torn() {
    for (text, sequences, is_damage) in [("second", [0, 2], true), ("third", [0, 1], false)] {
        let disk = PretendDisk::new(0);
        let mut store = Open::on(&disk);
        ["first", "second", "third"].iter().for_each(|body| _ = store.publish(0, body));
        drop(store);
        disk.flip(FIRST, find(&disk, FIRST, text)[0], 1);
        let store = Open::on(&disk);
        assert_eq!((store.sequences(), store.damage().len()), (sequences.into(), is_damage.into()));
    }
}

#[test]
fn no_flipped_byte_in_the_log_costs_an_edit_that_no_checkpoint_has() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    store.commit(0, batch_of("t", &["one"]), &put("state", "old")).unwrap();
    store.edit(&edit("marks", Edit::Append(b"a")));
    store.edit(&put("state", "new"));
    store.commit(0, batch_of("t", &["two"]), &edit("marks", Edit::Append(b"b"))).unwrap();
    let (rows, length) = (store.rows(), disk.contents()[FIRST].len() as u64);
    store.publish(0, "last");
    drop(store);
    let files = disk.contents();
    for offset in 0..length {
        let disk = disk_with(&files);
        disk.flip(FIRST, offset, 255);
        for _ in 0..2 {
            let store = Open::on(&disk);
            assert_eq!(store.rows(), rows, "{offset}");
            let damage = store.damage();
            assert!(points_at(&damage, FIRST, offset), "{offset}");
            assert!(!damage[0].cause.contains("lost"), "{offset} {damage:?}");
            store.close();
        }
    }
}

#[test]
fn edits_that_are_lost_are_said_to_be() {
    // Both copies of a small commit's edits, and the only one of a large commit's.
    for padding in [0, 1000] {
        let disk = PretendDisk::new(0);
        let mut store = Open::on(&disk);
        store.edit(&put("k", &format!("value{}", " ".repeat(padding))));
        store.publish(0, "last");
        drop(store);
        find(&disk, FIRST, "value").iter().for_each(|&at| disk.flip(FIRST, at, 1));
        let store = Open::on(&disk);
        let cause = store.damage().pop().unwrap().cause;
        assert!(cause.ends_with("subscriptions, acknowledgements or state were lost"), "{cause}");
        assert_eq!(store.get("k"), None);
    }
}

#[test]
fn the_copy_of_a_torn_commits_edits_is_not_replayed() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    store.commit(0, batch_of("t", &["torn"]), &put("k", "value")).unwrap();
    drop(store);
    disk.flip(FIRST, find(&disk, FIRST, "value")[1], 1);
    let store = Open::on(&disk);
    assert_eq!((store.sequences(), store.get("k"), store.damage()), (vec![], None, vec![]));
}

#[test]
fn garbage_after_a_sealed_segment_costs_no_event_even_if_the_writer_was_ahead() {
    for has_manifests in [true, false] {
        let disk = PretendDisk::new(0);
        let mut store = Open::on(&disk);
        for sequence in 0..3 {
            let (batch, run, terms) = (batch_of("t", &[[1; 9000]]), run("id-"), Terms::default());
            let entry = Entry { batch, run, terms, number: 0, time_us: 0, sequence, arrival_us: 0 };
            let end = End { sequence: 1000, arrival_us: 0 };
            store.writer.commit(&[Arc::new(entry)], &Edits::default(), end).unwrap();
        }
        store.close();
        let mut files = disk.contents();
        files.get_mut(FIRST).unwrap().extend([9; 50]);
        files.retain(|name, _| has_manifests || !name.contains("manifest"));
        let store = Open::on(&disk_with(&files));
        let (events, damaged) = read(&*store.contents, ALL, 100, &Sieve::default());
        assert_eq!((events.len(), damaged), (3, vec![]));
        assert!(points_at(&store.damage(), FIRST, files[FIRST].len() as u64 - 1));
    }
}

#[test]
fn a_body_that_imitates_frames_is_not_taken_for_them() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    store.commit(0, batch_of("t", &["true"]), &edit("k", Edit::Append(b"once"))).unwrap();
    let frames = disk.contents()[FIRST][32..].to_vec();
    store.publish(0, frames.repeat(2));
    store.publish(0, "last");
    drop(store);
    disk.flip(FIRST, 32 + frames.len() as u64 + 5, 1);
    let store = Open::on(&disk);
    assert_eq!((store.sequences(), store.get("k")), (vec![0, 2], Some("once".into())));
}

#[test]
fn a_damaged_segment_is_neither_rewritten_nor_deleted() {
    let disk = disk_with(&sample().files);
    disk.flip(FIRST, 100, 1);
    let damaged = disk.contents()[FIRST].clone();
    let mut store = Open::on(&disk);
    assert_eq!(store.events().len(), EVENTS - 1);
    store.close();
    store = Open::on(&disk);
    assert_eq!(store.damage().len(), 1);
    for bytes in [4000, 0] {
        (0..3).for_each(|_| store.maintain(&limits(&[(0, limit(60, bytes))])));
    }
    store.close();
    assert_eq!(disk.contents()[&format!("{FIRST}.damaged")], damaged);
    assert!(check_disk(&disk).damage[0].to_string().contains("set aside"));
}

#[test]
fn retention_counts_off_the_events_that_it_finds_damaged() {
    let disk = disk_with(&sample().files);
    let store = Open::on(&disk);
    disk.flip(FIRST, 100, 1);
    let event_bytes = store.holding(0).bytes / EVENTS as u64;
    for events in (1..EVENTS as u64).rev() {
        store.maintain(&limits(&[(0, limit(60, events * event_bytes))]));
    }
    assert_eq!((store.holding(0).events, store.events().len()), (1, 1));
    assert_eq!(names_ending(&disk, ".damaged").len(), 1);
}

#[test]
fn damage_that_no_reader_met_is_found_before_its_segment_goes() {
    let sample = sample();
    for offset in [3, 100, sample.files[FIRST].len() as u64 - 1] {
        let disk = disk_with(&sample.files);
        disk.flip(FIRST, offset, 1);
        let mut store = Open::on(&disk);
        store.now_us += 100_000_000;
        let all_old = Retentions { otherwise: limit(1, 0), ..limits(&[]) };
        (0..2).for_each(|_| store.maintain(&all_old));
        assert!(points_at(&store.damage(), FIRST, offset));
        assert_eq!(names_ending(&disk, ".damaged"), [format!("{FIRST}.damaged")]);
    }
}

const TABLES_FILE: &str = "tables.redb";

#[test]
fn a_whole_log_makes_up_for_a_damaged_tables_file() {
    let sample = sample();
    let disk = disk_with(&sample.files);
    find(&disk, TABLES_FILE, "row of event-0049")
        .iter()
        .for_each(|&at| disk.flip(TABLES_FILE, at, 1));
    let store = Open::on(&disk);
    assert!(store.damage()[0].to_string().contains("the log makes up for it"));
    assert_eq!(store.rows(), sample.rows);
    store.close();
    assert_eq!(names_ending(&disk, ".damaged"), ["tables.redb.damaged"]);
    assert_eq!(Open::on(&disk).rows(), sample.rows);
}

/// Its log no longer has all the edits.
fn trimmed() -> (BTreeMap<String, Vec<u8>>, Vec<Stored>, Vec<Row>) {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    store.fill(300);
    store.maintain(&limits(&[(0, limit(60, 1000))]));
    let (events, rows) = (store.events(), store.rows().remove(0));
    store.close();
    (disk.contents(), events, rows)
}

#[test]
fn a_flipped_bit_in_the_tables_is_harmless_or_refused_and_then_salvaged() {
    let ((files, events, all), mut refused) = (trimmed(), 0);
    let used = files[TABLES_FILE].iter().zip(0..).filter(|(byte, _)| **byte != 0).map(|(_, at)| at);
    for offset in used.step_by(211).chain((0..320).step_by(9)) {
        let disk = disk_with(&files);
        disk.flip(TABLES_FILE, offset, 1 << (offset % 8));
        let mut store = Open::on(&disk);
        assert_eq!(store.events(), events);
        store.publish(0, "more");
        let Err(fault) = store.contents.get(Table(0), b"event-0000") else {
            assert_eq!(store.rows()[0], all, "{offset}");
            continue;
        };
        refused += 1;
        let text = fault.to_string();
        assert!(text.contains("tables.redb is damaged"), "{text}");
        assert!(text.contains("`tidings check --salvage`") && !text.contains("orrupt"), "{text}");
        drop(store);
        assert!(check_disk(&disk).needs_salvage);
        assert_eq!(salvage_on(Arc::new(disk.clone())), Ok(true));
        let rows = Open::on(&disk).rows().remove(0);
        assert!(rows.iter().all(|row| all.binary_search(row).is_ok()));
        assert_eq!(names_ending(&disk, ".damaged").len(), 1);
    }
    assert!(refused > 10);
}

#[test]
fn no_flipped_byte_in_the_tables_makes_anything_panic() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    store.fill(60);
    store.maintain(&limits(&[(0, limit(60, 1000))]));
    store.fill(2);
    let all = store.rows().remove(0);
    drop(store);
    let files = disk.contents();
    // A page's structure is at its start.
    let pages = files[TABLES_FILE].chunks(4096).zip((0..).step_by(4096));
    let used = pages.filter(|(page, _)| page.iter().any(|&byte| byte != 0));
    let within = || (0..12).chain((12..320).step_by(13)).chain((320..4096).step_by(997));
    let offsets = used.flat_map(|(_, start)| within().map(move |at| start + at));
    for offset in offsets.chain(12..32) {
        let disk = disk_with(&files);
        disk.flip(TABLES_FILE, offset, 255);
        let needs_salvage = check_disk(&disk).needs_salvage;
        assert_eq!(backup_on(Arc::new(disk.clone()), &mut Vec::new()).is_err(), needs_salvage);
        drop(open(&disk).unwrap());
        assert_eq!(salvage_on(Arc::new(disk.clone())), Ok(needs_salvage), "{offset}");
        let rows = Open::on(&disk).rows().remove(0);
        assert!(rows.iter().all(|row| all.contains(row)), "{offset}");
        assert!(needs_salvage || rows == all, "{offset}");
    }
}

#[test]
fn tables_that_gained_bytes_or_lost_unused_ones_open_with_every_row() {
    let (mut files, _, rows) = trimmed();
    let whole = files[TABLES_FILE].clone();
    let unused = whole.iter().rev().take_while(|&&byte| byte == 0).count();
    let cut = [1, 7, unused].map(|cut| whole[..whole.len() - cut].to_vec());
    let added = [2, 63, 4096, 10_000].map(|more| [&whole[..], &vec![0xA5; more]].concat());
    for bytes in cut.into_iter().chain(added) {
        files.insert(TABLES_FILE.into(), bytes);
        let disk = disk_with(&files);
        assert_eq!((check_disk(&disk).damage, &disk.contents()), (vec![], &files));
        let mut store = Open::on(&disk);
        assert_eq!(store.rows()[0], rows);
        store.fill(40);
        let more = store.rows();
        store.close();
        let store = Open::on(&disk);
        assert_eq!((store.rows(), store.damage()), (more, vec![]));
    }
}

#[test]
fn salvage_loses_only_the_row_that_is_damaged() {
    let (files, _, mut rows) = trimmed();
    let disk = disk_with(&files);
    assert_eq!(salvage_on(Arc::new(disk.clone())), Ok(false));
    find(&disk, TABLES_FILE, "row of event-0100")
        .iter()
        .for_each(|&at| disk.flip(TABLES_FILE, at, 1));
    assert_eq!(salvage_on(Arc::new(disk.clone())), Ok(true));
    rows.remove(100);
    assert_eq!(Open::on(&disk).rows()[0], rows);
}

#[test]
fn a_key_that_is_damaged_while_the_store_is_open_is_not_taken_for_absent() {
    let disk = disk_with(&trimmed().0);
    let options = Options { pages_bytes: 0, ..Options::tiny() };
    let store = Open::new(&EmbeddedStore::open_on(Arc::new(disk.clone()), options).unwrap());
    find(&disk, TABLES_FILE, "\0event-0010")
        .iter()
        .for_each(|&at| disk.flip(TABLES_FILE, at + 3, 1));
    assert!(matches!(store.contents.get(Table(0), b"event-0010"), Err(Fault::Damaged(_))));
    assert!(store.damage()[0].bytes.is_some());
    store.maintain(&limits(&[]));
    assert_eq!(store.get("event-0299"), Some("row of event-0299".into()));
}
