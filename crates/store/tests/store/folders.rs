//! Which folders are opened, and which are refused.

use crate::support::*;
use std::fmt::Debug;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use tidings_store::*;

#[track_caller]
pub fn assert_refused(outcome: Result<impl Debug, Fault>, words: &[&str]) {
    let has_words = |text: &str| words.iter().all(|word| text.contains(word));
    assert!(matches!(&outcome, Err(Fault::Refused(text)) if has_words(text)), "{outcome:?}");
}

#[test]
fn a_missing_folder_is_made_for_its_owner_alone_and_keeps_its_identity() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("deep/data");
    let identity = EmbeddedStore::open(&path).unwrap().identity();
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&path), mode(&path.join("tidings.store"))), (0o700, 0o600));
    assert_eq!(EmbeddedStore::open(&path).unwrap().identity(), identity);
    assert_ne!(EmbeddedStore::open(&parent.path().join("other")).unwrap().identity(), identity);
}

/// Run again with `TIDINGS_HOLD` set, this test is the first server.
#[test]
fn a_second_server_is_refused_until_the_first_is_killed() {
    if let Some(path) = std::env::var_os("TIDINGS_HOLD") {
        let mut store = Open::new(&EmbeddedStore::open(path.as_ref()).unwrap());
        store.fill(5);
        eprintln!("holding");
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (path, name) = (folder.path(), folder.path().to_str().unwrap());
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["a_second_server_is_refused", "--nocapture"]).env("TIDINGS_HOLD", path);
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut first = piped.spawn().unwrap();
    assert_eq!(
        BufReader::new(first.stderr.take().unwrap()).lines().next().unwrap().unwrap(),
        "holding"
    );
    assert_refused(EmbeddedStore::open(path), &[name, "in use"]);
    assert_refused(check(path), &[name, "in use"]);
    assert_refused(backup(path, &mut Vec::new()), &[name, "in use"]);
    first.kill().unwrap();
    first.wait().unwrap();
    let report = check(path).unwrap();
    assert_eq!((report.format, report.segments, report.events, report.rows), (1, 1, 5, 5));
    assert_eq!(Open::new(&EmbeddedStore::open(path).unwrap()).events().len(), 5);
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let disk = PretendDisk::new(0);
    drop(open(&disk));
    [8, 72].into_iter().for_each(|offset| disk.flip("tidings.store", offset, 3));
    let before = disk.contents();
    assert_refused(open(&disk), &["pretend", "format 2", "upgrade"]);
    assert_eq!(disk.contents(), before);
}

#[test]
fn strangers_files_are_left_alone_unless_they_have_our_names() {
    for name in ["tidings.toml", ".hidden", "lost+found", "server.log", "1-0.log", "notes.new"] {
        let disk = disk_with(&[(name.into(), b"theirs".into())].into());
        (0..2).for_each(|_| Open::on(&disk).fill(30));
        assert_eq!(disk.contents()[name], b"theirs");
    }
    for name in ["tidings.store", "tables.redb", "0000000007-0.log"] {
        let files = [(name.into(), b"theirs".into())].into();
        let disk = disk_with(&files);
        assert_refused(open(&disk), &["pretend", name, "use another folder"]);
        assert_eq!(disk.contents(), files);
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_refused(EmbeddedStore::open(&file.path().join("data")), &["data", "can't be made"]);
    let disk = PretendDisk::new(0);
    disk.fail_write_after(0);
    assert_refused(open(&disk), &["pretend", "can't be written"]);
    assert!(open(&disk).is_ok());
}

#[test]
fn check_refuses_what_is_no_store_and_makes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(check(folder.path()), &["not a Tidings store"]);
    assert_refused(check(&folder.path().join("typo")), &["typo", "can't be opened"]);
    assert_refused(salvage(&folder.path().join("typo")), &["typo", "can't be opened"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn an_identity_that_was_emptied_cut_or_overwritten_is_called_damaged() {
    let disk = PretendDisk::new(0);
    drop(open(&disk));
    let mut files = disk.contents();
    let whole = files["tidings.store"].clone();
    for bytes in (0..64).map(|length| whole[..length].to_vec()).chain([vec![0; 128]]) {
        files.insert("tidings.store".into(), bytes);
        let words = ["tidings.store that is damaged", "earlier copy", "backup"];
        assert_refused(open(&disk_with(&files)), &words);
    }
}
