//! Archives: of a store that is busy or stopped, and what a restore makes of good and bad ones.

use crate::folders::assert_refused;
use crate::support::*;
use std::io::{self, Write};
use std::sync::Arc;
use tidings_store::*;

fn restored(archive: &[u8]) -> Open {
    let disk = PretendDisk::new(99);
    restore_on(&mut &archive[..], Arc::new(disk.clone())).unwrap();
    disk.reboot();
    assert_eq!(check_disk(&disk).damage, []);
    Open::on(&disk)
}

fn archive_of(count: usize) -> Vec<u8> {
    let (store, mut archive) = (open(&PretendDisk::new(0)).unwrap(), Vec::new());
    Open::new(&store).fill(count);
    store.backup(&mut archive).unwrap();
    archive
}

/// Between any two writes of the archive, the store changes its rows and drops its events.
struct Busy(Open, Vec<u8>);

impl Write for Busy {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.fill(10);
        self.0.edit(&put("event-0001", &"changed".repeat(self.1.len() % 1000)));
        self.0.maintain(&limits(&[(0, limit(60, 300))]));
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_backup_is_of_one_moment_while_the_store_goes_on() {
    let disk = PretendDisk::new(0);
    Open::on(&disk).fill(100);
    let options = Options { pages_bytes: 0, ..Options::tiny() };
    let store = EmbeddedStore::open_on(Arc::new(disk.clone()), options).unwrap();
    let mut busy = Busy(Open::new(&store), Vec::new());
    busy.0.edit(&edit("event-0002", Edit::Append(b" and more")));
    busy.0.maintain(&limits(&[(0, limit(60, 6000))]));
    let state = |it: &Open| (it.events(), it.rows(), it.contents.holdings(), it.writer.end());
    let (before, logs) = (state(&busy.0), names_ending(&disk, ".log"));
    store.backup(&mut busy).unwrap();
    assert!(names_ending(&disk, ".log").iter().all(|name| !logs.contains(name)));
    assert_eq!(state(&restored(&busy.1)), before);
}

#[test]
fn backups_agree_with_themselves_beside_a_writer_and_maintenance() {
    let store = open(&PretendDisk::new(0)).unwrap();
    let mut open = Open::new(&store);
    let (contents, retentions) = (Arc::clone(&open.contents), limits(&[(0, limit(60, 3000))]));
    std::thread::scope(|scope| {
        let writing = scope.spawn(move || {
            for turn in 0..1500 {
                let channel = u32::from(turn % 20 == 0);
                open.commit(channel, batch_of("t", &[[1; 90]]), &edit("n", Edit::Append(b"x")))
                    .unwrap();
                std::thread::yield_now();
            }
        });
        let backing_up = scope.spawn(move || {
            let mut is_last = false;
            while !std::mem::replace(&mut is_last, writing.is_finished()) {
                let mut archive = Vec::new();
                store.backup(&mut archive).unwrap();
                let copy = restored(&archive);
                let count = copy.writer.end().sequence;
                assert_eq!(copy.get("n").unwrap_or_default().len() as u64, count);
                let floor =
                    copy.contents.holdings().get(&ChannelId(0)).map_or(0, |it| it.kept_from);
                assert!((0..count).filter(|at| at % 20 == 0 || *at >= floor).eq(copy.sequences()));
            }
        });
        while !backing_up.is_finished() {
            contents.maintain(0, &retentions).unwrap();
            std::thread::yield_now();
        }
    });
}

#[test]
fn a_stopped_folder_is_backed_up_unchanged_and_restored_with_a_new_identity() {
    let folder = tempfile::tempdir().unwrap();
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    let store = EmbeddedStore::open(&old).unwrap();
    let (identity, mut open) = (store.identity(), Open::new(&store));
    open.fill(3);
    open.writer.close().unwrap();
    open.fill(3);
    let (events, rows) = (open.events(), open.rows());
    drop((store, open));
    let files = || {
        let paths = std::fs::read_dir(&old).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (std::fs::read(&path).unwrap(), path)).collect::<Vec<_>>()
    };
    let (before, mut archive) = (files(), Vec::new());
    backup(&old, &mut archive).unwrap();
    assert!(files() == before);
    assert!(!archive.windows(32).any(|bytes| bytes == identity.secret));

    assert_refused(restore(&mut &archive[..], &old), &["old", "not empty"]);
    restore(&mut &archive[..], &new).unwrap();
    let store = EmbeddedStore::open(&new).unwrap();
    let (Identity { incarnation, secret }, open) = (store.identity(), Open::new(&store));
    assert!(incarnation != identity.incarnation && secret != identity.secret);
    assert_eq!((open.events(), open.rows()), (events, rows));
    let entry = open.contents.entry(0).unwrap().unwrap();
    assert_eq!(entry.run.origin.position_prefix, position_prefix(incarnation));
}

#[test]
fn a_cut_or_damaged_archive_is_refused_and_leaves_nothing() {
    let archive = archive_of(40);
    for at in (0..archive.len()).step_by(397).chain([12, 17, 20, archive.len() - 1]) {
        let mut flipped = archive.clone();
        flipped[at] ^= 0x40;
        for mut bad in [&archive[..at], &flipped] {
            let disk = PretendDisk::new(0);
            assert_refused(restore_on(&mut bad, Arc::new(disk.clone())), &["the archive"]);
            assert!(disk.contents().is_empty());
        }
    }
    let folder = tempfile::tempdir().unwrap();
    assert_refused(restore(&mut &archive[..900], &folder.path().join("a/b")), &["cut short"]);
    assert!(!folder.path().join("a").exists());
}

#[test]
fn a_restore_that_loses_power_is_never_taken_for_a_store() {
    let archive = archive_of(40);
    for changes in 0.. {
        let disk = PretendDisk::new(changes);
        disk.cut_power_after(changes);
        let outcome = restore_on(&mut &archive[..], Arc::new(disk.clone()));
        disk.reboot();
        if outcome.is_ok() {
            assert_eq!(Open::on(&disk).events().len(), 40);
            break;
        } else if !disk.contents().is_empty() {
            match open(&disk) {
                Ok(store) => assert_eq!(Open::new(&store).rows()[0].len(), 40),
                refused => assert_refused(refused, &["restore that never finished"]),
            }
        }
    }
}
