//! Readers never wait for a sync: here every sync waits for a reader.

use crate::support::*;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use tidings_store::*;

/// Only a reader that is stuck takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
struct Reader {
    contents: OnceLock<Arc<dyn Contents>>,
    turns: AtomicU64,
}

impl Reader {
    fn read_everything(&self) {
        let Some(contents) = self.contents.get().cloned() else { return };
        let (sender, done) = mpsc::channel();
        std::thread::spawn(move || {
            read(&*contents, ALL, 4096, &Sieve::default());
            rows(&*contents, Table(0));
            contents.seek(0).and_then(|first| contents.entry(first)).unwrap();
            sender.send((contents.health(), contents.holdings())).unwrap();
        });
        done.recv_timeout(PATIENCE).expect("a reader failed, or waits for the sync");
        self.turns.fetch_add(1, Relaxed);
    }
}

#[derive(Debug)]
struct Watched<T>(T, Arc<Reader>);

impl Watched<PretendDisk> {
    fn watch(&self, file: Arc<dyn DiskFile>) -> Arc<dyn DiskFile> {
        Arc::new(Watched(file, Arc::clone(&self.1)))
    }
}

macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> $result {
            self.0.$name($($argument),*)
        }
    )*
        fn sync(&self) -> io::Result<()> {
            self.1.read_everything();
            self.0.sync()
        }
    };
}

impl Disk for Watched<PretendDisk> {
    pass_on! {
        name() -> String;
        lock() -> io::Result<Option<DiskLock>>;
        list() -> io::Result<Vec<String>>;
        rename(from: &str, to: &str) -> io::Result<()>;
        remove(name: &str) -> io::Result<()>;
        room() -> Option<(u64, u64)>;
        fill_random(bytes: &mut [u8]) -> io::Result<()>;
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.0.open(name).map(|file| self.watch(file))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.0.create(name).map(|file| self.watch(file))
    }
}

impl DiskFile for Watched<Arc<dyn DiskFile>> {
    pass_on! {
        length() -> io::Result<u64>;
        read_at(offset: u64, bytes: &mut [u8]) -> io::Result<usize>;
        write_at(offset: u64, bytes: &[u8]) -> io::Result<()>;
        set_length(length: u64) -> io::Result<()>;
    }
}

#[test]
fn reads_go_on_during_every_sync() {
    let (disk, reader) = (PretendDisk::new(0), Arc::new(Reader::default()));
    let watched = Arc::new(Watched(disk.clone(), Arc::clone(&reader)));
    let options = Options { pages_bytes: 8 << 10, ..Options::tiny() };
    let mut store = Open::new(&EmbeddedStore::open_on(watched, options).unwrap());
    reader.contents.set(Arc::clone(&store.contents)).unwrap();
    let before = disk.counts().syncs;
    for _ in 0..10 {
        store.publish(1, "slow");
        store.fill(10);
        store.maintain(&limits(&[(0, limit(60, 500))]));
    }
    store.close();
    assert_eq!(reader.turns.load(Relaxed), disk.counts().syncs - before);
    assert_ne!(names_ending(&disk, ".log"), names_ending(&disk, "-0.log"), "nothing was rewritten");
}
