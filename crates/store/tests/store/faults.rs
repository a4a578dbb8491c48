//! Full disks, failed writes and failed syncs, and the way back from them.

use crate::support::*;
use std::sync::Arc;
use tidings_store::*;

#[test]
fn a_failed_write_or_sync_fails_its_commit_alone() {
    for seed in 0..40 {
        let disk = PretendDisk::new(seed);
        let mut store = Open::on(&disk);
        store.fill(3);
        if seed % 2 == 0 {
            disk.fail_sync_after(0)
        } else {
            disk.fail_write_after(0)
        }
        let failed = store.commit(0, batch_of("t", &[[1; 900]]), &put("failed", ""));
        assert!(matches!(failed, Err(Fault::Io(text)) if text.contains("0000000001-0.log")));
        assert_eq!((store.sequences(), store.get("failed")), (vec![0, 1, 2], None));
        store.publish(0, "next");
        let events = store.events();
        drop(store);
        disk.reboot();
        let store = Open::on(&disk);
        assert_eq!((store.events(), store.get("failed"), store.damage()), (events, None, vec![]));
    }
}

#[test]
fn tables_are_read_during_a_failed_checkpoint_and_written_after_it() {
    for seed in 0..16 {
        let disk = PretendDisk::new(seed);
        let mut store = Open::on(&disk);
        store.edit(&edit("k", Edit::Append(b"a")));
        store.writer.close().unwrap();
        store.edit(&edit("k", Edit::Append(b"b")));
        store.maintain(&limits(&[]));
        store.now_us += 60_000_000;
        if seed % 2 == 0 {
            disk.fail_sync_after(seed / 2 % 2)
        } else {
            disk.fail_write_after(seed / 4)
        }
        assert!(matches!(store.contents.maintain(store.now_us, &limits(&[])), Err(Fault::Io(_))));
        store.edit(&edit("k", Edit::Append(b"c")));
        assert_eq!(store.get("k"), Some("abc".into()));
        store.close();
        disk.reboot();
        assert_eq!(Open::on(&disk).get("k"), Some("abc".into()));
    }
}

/// Commits until the disk is full, and counts the commits.
fn fill_up(store: &mut Open) -> usize {
    for count in 0.. {
        let _ = store.contents.maintain(store.now_us, &limits(&[]));
        match store.commit(0, batch_of("t", &[[1; 20_000]]), &edit("count", Edit::Append(b"x"))) {
            Ok(_) => {}
            Err(Fault::Full(_)) => return count,
            Err(fault) => panic!("{fault}"),
        }
    }
    unreachable!()
}

/// All the events are in the one segment, and their edits in no checkpoint, when the disk fills.
#[test]
fn a_full_disk_is_opened_and_read_and_retention_frees_it() {
    let disk = PretendDisk::new(0);
    disk.set_capacity(Some(3 << 20));
    let open = || EmbeddedStore::open_on(Arc::new(disk.clone()), Options::default()).unwrap();
    let mut store = Open::new(&open());
    let count = fill_up(&mut store);
    assert!(count > 20);
    drop(store);
    let mut store = Open::new(&open());
    assert_eq!((store.events().len(), store.get("count").unwrap().len()), (count, count));
    let count = count + fill_up(&mut store);
    for _ in 0..3 {
        store.now_us += 1_000_000;
        let _ = store.contents.maintain(store.now_us, &limits(&[(0, limit(60, 50_000))]));
    }
    let more = fill_up(&mut store);
    assert!(more > count / 2, "{more} after {count}");
    drop(store);
    let store = Open::new(&open());
    assert_eq!((store.events().len(), store.get("count").unwrap().len()), (2 + more, count + more));
    assert_eq!(store.damage(), []);
}

#[test]
fn commits_go_on_once_somebody_else_makes_room() {
    let disk = PretendDisk::new(0);
    let mut store = Open::on(&disk);
    store.fill(40);
    disk.set_capacity(Some(disk.used_bytes()));
    assert_eq!(fill_up(&mut store), 0);
    assert_eq!(store.contents.health().room.map(|(left, _)| left < 2000), Some(true));
    disk.set_capacity(None);
    store.now_us += 1_000_000;
    store.fill(40);
    assert_eq!((store.events().len(), store.rows()[0].len()), (80, 80));
}
