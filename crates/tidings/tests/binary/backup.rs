//! `tidings backup`, `restore` and `check`.

use crate::support::{Served, command, json, run};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use tempfile::TempDir;
use tidings_client::{Client, Message, Subscription};

fn restored(archive: &[u8]) -> Served {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("tidings-data");
    run(&["restore", "-", "--data", data.to_str().unwrap()], archive).is(0, "");
    Served::start_in(folder, &[])
}

/// The id and the body of every event on `t`.
async fn events(served: &Served) -> Vec<(String, Vec<u8>)> {
    let mut replay = served.api().replay(&Subscription::new("t").start("earliest")).await.unwrap();
    let mut events = Vec::new();
    while let Some(delivery) = replay.next().await.unwrap() {
        events.extend(delivery.iter().map(|event| (event.id().into(), event.body().into())));
    }
    events
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_backup_under_load_restores_events_subscriptions_and_state() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let served = Served::start();
    served.say("subscriptions add s --topic t").is(0, "");
    served.say("channels add t --retention 30d").is(0, "");
    served.ask("state set mode armed");
    served.run(&["pub", "t", "--file", "-"], "{}\n".repeat(1000)).objects();
    served.say("sub --subscription s --count 10").objects();
    let (client, _) = Client::connect(&served.client_settings()).await.unwrap();
    let load = tokio::spawn(async move {
        while !IS_DONE.load(Ordering::Relaxed) {
            client.publish(Message::new("t", b"load")).await.unwrap();
        }
    });
    served.replay("t", 1010, &[]).objects();
    served.run(&["backup", &served.path("b")], "").is(0, "");
    IS_DONE.store(true, Ordering::Relaxed);
    load.await.unwrap();

    let copy = restored(&fs::read(served.path("b")).unwrap());
    let kept = events(&copy).await;
    assert!(kept.len() >= 1010 && events(&served).await.starts_with(&kept));
    let status = copy.ask("subscriptions show s --json");
    assert_eq!(
        (&status["acknowledged"], &status["pending"]),
        (&10.into(), &(kept.len() - 10).into())
    );
    assert_eq!(copy.ask("sub --subscription s --count 1")["id"], kept[10].0);
    assert_eq!(copy.ask("channels show t --json")["retention"], "30d");
    copy.say("state get mode").is(0, "armed\n");
}

#[test]
fn an_archive_is_private_and_replaces_nothing_unasked() {
    let mut served = Served::start();
    let (file, data) = (served.path("b"), served.path("tidings-data"));
    served.ask("pub t x");
    fs::write(&file, "mine").unwrap();
    served.run(&["backup", &file], "").is(2, "").says("--force");
    served.run(&["backup", &data, "--force"], "").is(2, "").says("not a plain file");
    served.run(&["backup", &file, "--force", "--data", &data], "").is(2, "").says("in use");
    assert_eq!(fs::read(&file).unwrap(), b"mine");
    assert_eq!(fs::read_dir(&served.folder).unwrap().count(), 2);
    served.run(&["backup", &file, "--force"], "").is(0, "");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&file).unwrap()) & 0o077, 0);

    served.process.kill();
    let stopped = command(&["backup", "-", "--data", &data]).output().unwrap();
    restored(&stopped.stdout).replay("t", 1, &["--body"]).is(0, "x\n");
}

#[test]
fn a_bad_archive_or_a_used_folder_restores_nothing() {
    let served = Served::start();
    let whole = command(&["backup", "-", "--server", &served.address]).output().unwrap().stdout;
    let mut changed = whole.clone();
    changed[20] ^= 1;
    let data = served.path("new");
    for (archive, cause) in [
        (&b"some other file, of some length"[..], "not a Tidings backup"),
        (&whole[..whole.len() - 1], "cut short"),
        (&changed, "use another backup"),
    ] {
        run(&["restore", "-", "--data", &data], archive).is(2, "").says(cause);
        assert!(!fs::exists(&data).unwrap());
    }
    run(&["restore", "-", "--data", &served.path("")], &whole).is(2, "").says("not empty");
    run(&["restore", &served.path("none"), "--data", &data], "").is(2, "").says("can't read");
}

#[test]
fn check_tells_sound_from_damaged_from_unreadable() {
    let mut served = Served::start();
    let data = served.path("tidings-data");
    let check = |options: &[&str]| run(&[&["check", "--data", &data], options].concat(), "");
    for body in ["first", "the-marked-one", "last"] {
        served.publish(&["t", body]);
    }
    check(&[]).is(2, "").says("in use");
    served.process.kill();
    assert_eq!(check(&["--json", "--salvage"]).objects()[0]["events"], 3);

    let files = fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path());
    let log = files.filter(|path| path.extension().is_some_and(|it| it == "log")).min().unwrap();
    let mut bytes = fs::read(&log).unwrap();
    let at = bytes.windows(10).position(|window| window == b"the-marked").unwrap();
    bytes[at] ^= 1;
    fs::write(&log, &bytes).unwrap();
    let (words, found) = (check(&[]), check(&["--json"]));
    assert_eq!((words.status, found.status), (Some(1), Some(1)));
    assert!(words.stdout.contains(".log is damaged from byte"), "{}", words.stdout);
    assert_eq!(json(&found.stdout)["events"], 2);
    assert!(fs::read(&log).unwrap() == bytes);
    run(&["check", "--data", &served.path("none")], "").is(2, "").says("none");
}
