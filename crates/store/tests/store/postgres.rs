//! The store on a real PostgreSQL: against its twin, with answers that are lost, and copied to and fro.

use crate::generate::{Commit, Generator};
use crate::support::*;
use crate::twin::compare;
use parking_lot::Mutex;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use tidings_store::postgres::{PostgresStore, Settings};
use tidings_store::*;

const NOBODY: u32 = 65534;

/// It ends with the last test that uses it.
pub struct Server {
    process: Child,
    port: u16,
    databases: AtomicU32,
    _folder: tempfile::TempDir,
}

/// PostgreSQL refuses to run as root.
fn program(name: &str) -> Command {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut command = Command::new(
        versions.map(|it| it.path().join("bin").join(name)).max().unwrap_or(name.into()),
    );
    if tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/");
    command
}

impl Server {
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let shared = &mut *SHARED.lock();
        let server = shared.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *shared = Arc::downgrade(&server);
        server
    }

    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        _ = std::os::unix::fs::chown(folder.path(), Some(NOBODY), None);
        let made = program("initdb")
            .args(["-U", "tidings", "-A", "trust", "--no-sync", "--no-locale", "-D"])
            .arg(folder.path())
            .output();
        assert!(
            made.expect("these tests need PostgreSQL, which scripts/test installs")
                .status
                .success()
        );
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings = [
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--fsync=off",
            "-p",
            &port.to_string(),
            "-D",
        ];
        let process = program("postgres")
            .args(settings)
            .arg(folder.path())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (server, began) =
            (Self { process, port, databases: 0.into(), _folder: folder }, Instant::now());
        while !program("pg_isready")
            .args(["-q", "-d", &server.url("postgres")])
            .status()
            .unwrap()
            .success()
        {
            assert!(began.elapsed() < Duration::from_secs(60));
        }
        server
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://tidings@127.0.0.1:{}/{database}?sslmode=disable", self.port)
    }

    fn sql(url: &str, text: &str) -> String {
        let done = program("psql").args(["-XAtq", "-c", text, url]).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap().trim().into()
    }

    /// The URL of a new one.
    fn database(&self) -> String {
        let name = format!("test_{}", self.databases.fetch_add(1, SeqCst));
        Self::sql(&self.url("postgres"), &format!("CREATE DATABASE {name}"));
        self.url(&name)
    }

    pub fn settings(&self, shelves: &[(&str, &str)]) -> Settings {
        tiny(&self.database(), shelves)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = Command::new("kill").args(["-QUIT", &self.process.id().to_string()]).status();
        _ = self.process.wait();
    }
}

fn tiny(url: &str, shelves: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::new(url, shelves.iter().copied()).unwrap();
    (settings.span_bytes, settings.grace) = (4096, Duration::ZERO);
    settings
}

/// Another user of a store, which holds some of its partitions.
struct Node {
    partitions: Arc<dyn Partitions>,
    appender: Box<dyn Appender>,
}

impl Node {
    fn new(settings: &Settings, writer: &Open, turn: u32, held: &[u16]) -> Self {
        let store = PostgresStore::open(settings).unwrap();
        store.contents().place([(ChannelId(1), "other".into())].into());
        let (partitions, epoch) = (store.partitions().unwrap(), writer.writer.epoch() as u32);
        let appender = Arc::clone(&partitions).hold(Lease { epoch, turn }, held.into()).unwrap();
        Self { partitions, appender }
    }

    fn deposit(&mut self, entry: &Entry) -> Result<Deposit, Fault> {
        let entry = Entry { sequence: 0, arrival_us: 0, ..entry.clone() };
        self.appender.append(&[&Load::of(entry.terms.channel, [&entry].into_iter())]).remove(0)
    }
}

/// Has some of a commit's entries go by way of the nodes' partitions.
fn commit_through(
    nodes: &mut [Node],
    (store, open): (&PostgresStore, &mut Open),
    commit: &Commit,
    generator: &mut Generator,
) {
    let (mut entries, mut deposits) = (Vec::new(), Vec::new());
    for entry in &commit.entries {
        let Some(node) = nodes.get_mut(generator.rng.usize(..=nodes.len())) else {
            entries.push(Arc::clone(entry));
            continue;
        };
        let deposit = node.deposit(entry).unwrap();
        let (sequence, arrival_us) = (entry.sequence, entry.arrival_us);
        match store.partitions().unwrap().admit(&deposit) {
            Some(pin) => deposits.push(Ordered { deposit, sequence, arrival_us, pin }),
            None => {
                node.appender.close_segment(deposit.channel);
                entries.push(Arc::clone(entry));
            }
        }
    }
    open.writer.commit_with(&entries, &deposits, &commit.edits, commit.end).unwrap();
}

#[test]
fn it_is_equal_to_its_twin_and_survives_a_copy_each_way() {
    let server = Server::shared();
    for seed in seeds(3) {
        println!("seed {seed}");
        let (settings, mut generator) =
            (server.settings(&[("other", &server.database())]), Generator::new(seed));
        let open = || {
            let store = PostgresStore::open(&settings).unwrap();
            let open = Open::new(&store);
            open.contents.place([(ChannelId(1), "other".into())].into());
            let nodes = [1, 2].map(|it| Node::new(&settings, &open, it.into(), &[it, it + 2]));
            (store, open, nodes)
        };
        let ((mut store, mut ours, mut nodes), mut plain, mut retentions) =
            (open(), Open::new(&MemoryStore::default()), generator.retentions());
        for _ in 0..200 {
            match generator.rng.u32(..100) {
                0..70 => {
                    let commit = generator.commit();
                    commit_through(&mut nodes, (&store, &mut ours), &commit, &mut generator);
                    commit.to(&mut *plain.writer).unwrap();
                }
                70..88 => {
                    let now_us = generator.end.arrival_us + generator.rng.i64(-900_000..900_000);
                    (ours.now_us, plain.now_us) = (now_us, now_us);
                    [&ours, &plain].into_iter().for_each(|it| it.maintain(&retentions));
                }
                88..91 => retentions = generator.retentions(),
                91..94 => (store, ours, nodes) = open(),
                _ => compare(&mut generator, &ours, &plain),
            }
        }
        compare(&mut generator, &ours, &plain);

        let (folder, back) = (tempfile::tempdir().unwrap(), server.settings(&[]));
        let (heritage, from) = Heritage::claim(&PostgresStore::open(&settings).unwrap()).unwrap();
        EmbeddedStore::inherit(folder.path(), &heritage, |to| heritage.copy(&*from, to)).unwrap();
        let embedded = EmbeddedStore::open(folder.path()).unwrap();
        let (again, from) = Heritage::claim(&embedded).unwrap();
        PostgresStore::inherit(&back, &again, |to| again.copy(&*from, to)).unwrap();
        for store in [&embedded as &dyn Store, &PostgresStore::open(&back).unwrap()] {
            let copy = Open::new(store);
            compare(&mut generator, &copy, &plain);
            assert_eq!((copy.rows(), store.identity()), (plain.rows(), heritage.identity));
            assert!(copy.writer.epoch() > heritage.epoch);
        }
    }
}

fn tables_like(url: &str, pattern: &str) -> u32 {
    let sql = format!("SELECT count(*) FROM pg_tables WHERE tablename LIKE '{pattern}'");
    Server::sql(url, &sql).parse().unwrap()
}

fn entry_on(channel: u32) -> Entry {
    let (batch, terms) =
        (batch_of("t", &["body"]), Terms { channel: ChannelId(channel), ..Terms::default() });
    Entry { batch, run: run("id-"), terms, number: 0, time_us: 0, sequence: 0, arrival_us: 0 }
}

#[test]
fn a_partition_takes_deposits_only_from_its_latest_holder() {
    let server = Server::shared();
    let settings = server.settings(&[("other", &server.database())]);
    let open = Open::new(&PostgresStore::open(&settings).unwrap());
    let (mut old, mut apart) =
        (Node::new(&settings, &open, 1, &[7]), Node::new(&settings, &open, 2, &[8]));
    let first = old.deposit(&entry_on(1)).unwrap();
    let mut new = Node::new(&settings, &open, 3, &[6, 7]);
    assert_eq!(old.deposit(&entry_on(0)), Err(Fault::Fenced));
    assert_eq!(new.deposit(&entry_on(1)).unwrap().database, "other");
    assert_eq!(old.deposit(&entry_on(1)), Err(Fault::Fenced));
    assert!(
        apart.deposit(&entry_on(0)).is_ok() && apart.partitions.fetch(&first).unwrap().is_some()
    );
    assert!(old.partitions.hold(first.lease, vec![7]).is_err());
    assert_eq!(open.sequences(), [0; 0], "a deposit is in the log only once it is ordered");

    let next = PostgresStore::open(&settings).unwrap();
    let _writer = Open::new(&next);
    assert!(next.partitions().unwrap().admit(&first).is_none());
}

#[test]
fn a_segment_is_dropped_only_if_no_commit_names_it_or_can() {
    let server = Server::shared();
    let url = server.database();
    let (settings, tables) = (tiny(&url, &[]), || tables_like(&url, "segment_%"));
    let store = PostgresStore::open(&settings).unwrap();
    let (mut open, gate) = (Open::new(&store), store.partitions().unwrap());
    let mut node = Node::new(&settings, &open, 1, &[0]);
    let [deposit, stray] = [0, 2].map(|channel| node.deposit(&entry_on(channel)).unwrap());
    let pin = gate.admit(&deposit).unwrap();
    (0..4).for_each(|_| open.maintain(&limits(&[])));
    assert_eq!((tables(), gate.admit(&stray).is_none()), (1, true));

    let ordered = [Ordered { deposit, sequence: 5, arrival_us: 9, pin }];
    let end = End { sequence: 6, arrival_us: 9 };
    open.writer.commit_with(&[], &ordered, &Edits::default(), end).unwrap();
    drop(ordered);
    (0..4).for_each(|_| open.maintain(&limits(&[])));
    assert_eq!((tables(), open.sequences()), (1, vec![5]));

    assert!(gate.admit(&node.deposit(&entry_on(2)).unwrap()).is_none());
    node.appender.close_segment(ChannelId(2));
    assert!(gate.admit(&node.deposit(&entry_on(2)).unwrap()).is_some());
}

#[test]
fn retention_drops_whole_tables_on_each_database() {
    let server = Server::shared();
    let (main, other) = (server.database(), server.database());
    let mut store = Open::new(&PostgresStore::open(&tiny(&main, &[("other", &other)])).unwrap());
    store.contents.place([(ChannelId(1), "other".into())].into());
    store.publish(2, "this one stays");
    (0..40).for_each(|n| _ = store.publish(n % 2, [7; 1000]));
    let tables = || [tables_like(&main, "log_%"), tables_like(&other, "segment_%")];
    assert_eq!(
        (tables(), Server::sql(&main, "SELECT count(data) FROM tidings.log")),
        ([8, 5], "21".into())
    );
    (0..3).for_each(|_| store.maintain(&limits(&[(0, limit(60, 1)), (1, limit(60, 1))])));
    assert_eq!((store.sequences(), tables()), (vec![0, 39, 40], [2, 1]));
    assert_eq!(Server::sql(&main, "SELECT count(*) FROM tidings.log_1"), "1");
    let refusal = PostgresStore::open(&tiny(&main, &[])).unwrap_err().to_string();
    assert!(refusal.contains("--database other=URL"), "{refusal}");
}

/// Passes bytes on. While `cuts` is set, the next answer closes its connection in place of arriving.
fn proxy(port: u16, cuts: Arc<AtomicBool>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let (mut far, cuts) =
                (TcpStream::connect(("127.0.0.1", port)).unwrap(), Arc::clone(&cuts));
            let (mut from, mut to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            std::thread::spawn(move || {
                std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both))
            });
            std::thread::spawn(move || {
                let mut buffer = [0; 8192];
                while let Ok(count @ 1..) = far.read(&mut buffer)
                    && !cuts.swap(false, SeqCst)
                    && near.write_all(&buffer[..count]).is_ok()
                {}
                near.shutdown(Shutdown::Both)
            });
        }
    });
    own
}

#[test]
fn a_commit_whose_answer_was_lost_is_stored_once() {
    let (server, cuts) = (Server::shared(), Arc::new(AtomicBool::new(false)));
    let url = server
        .database()
        .replace(&server.port.to_string(), &proxy(server.port, Arc::clone(&cuts)).to_string());
    let mut store = Open::new(&PostgresStore::open(&tiny(&url, &[])).unwrap());
    for n in 0..6 {
        cuts.store(n > 0, SeqCst);
        store.commit(0, batch_of("t", &["body"]), &edit("k", Edit::Append(b"x"))).unwrap();
        assert!(!cuts.load(SeqCst));
    }
    assert_eq!(
        (store.sequences().len(), store.get("k"), store.holding(0).events),
        (6, Some("xxxxxx".into()), 6)
    );
}

#[test]
fn a_backup_is_of_one_moment_while_commits_go_on() {
    let server = Server::shared();
    let store = PostgresStore::open(&server.settings(&[])).unwrap();
    let (mut open, mut archive, folder) =
        (Open::new(&store), Vec::new(), tempfile::tempdir().unwrap());
    open.fill(5);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| store.backup(&mut archive).unwrap());
        while !writing.is_finished() {
            open.fill(1);
        }
    });
    restore(&mut &archive[..], folder.path()).unwrap();
    let restored = Open::new(&EmbeddedStore::open(folder.path()).unwrap());
    assert!(restored.sequences().len() >= 5);
    assert_eq!(restored.sequences().len(), restored.rows().concat().len());
}

#[test]
fn tables_of_a_later_version_or_of_a_cut_off_migration_are_refused() {
    let server = Server::shared();
    for (change, cause) in [
        ("version SET version = 99", "version 99"),
        ("head SET is_whole = false", "has not finished"),
    ] {
        let url = server.database();
        PostgresStore::open(&tiny(&url, &[])).unwrap();
        Server::sql(&url, &format!("UPDATE tidings.{change}"));
        assert!(PostgresStore::open(&tiny(&url, &[])).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_lease_goes_to_one_of_those_who_saw_it_unchanged() {
    let server = Server::shared();
    let lease = PostgresStore::open(&server.settings(&[])).unwrap().lease();
    let free = lease.look().unwrap();
    assert_eq!((lease.take(&free, "a"), lease.take(&free, "b")), (Ok(Some(1)), Ok(None)));
    let held = lease.look().unwrap();
    assert_eq!((lease.renew(1), lease.take(&held, "b")), (Ok(true), Ok(None)));
    assert_eq!((lease.take(&lease.look().unwrap(), "b"), lease.renew(1)), (Ok(Some(2)), Ok(false)));
}
