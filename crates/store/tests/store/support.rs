//! What the tests share: a store with its writer, plain events, and all that its contents show.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use tidings_event::{Batch, Event, EventBuf, Origin};
use tidings_store::*;

pub const TABLES: [Table; 3] = [Table(0), Table(1), Table(239)];
pub const ALL: Range<u64> = 0..u64::MAX;

pub fn seeds(default: u64) -> Range<u64> {
    let count = std::env::var("TIDINGS_SEEDS").map(|count| count.parse().unwrap());
    0..count.unwrap_or(default)
}

pub fn open(disk: &PretendDisk) -> Result<EmbeddedStore, Fault> {
    EmbeddedStore::open_on(Arc::new(disk.clone()), Options::tiny())
}

pub fn check_disk(disk: &PretendDisk) -> Report {
    check_on(Arc::new(disk.clone())).unwrap()
}

/// A disk that has these files, synced.
pub fn disk_with(files: &BTreeMap<String, Vec<u8>>) -> PretendDisk {
    disk_with_seed(files, 0)
}

pub fn disk_with_seed(files: &BTreeMap<String, Vec<u8>>, seed: u64) -> PretendDisk {
    let disk = PretendDisk::new(seed);
    for (name, bytes) in files {
        let file = disk.create(name).unwrap();
        file.write_at(0, bytes).unwrap();
        file.sync().unwrap();
    }
    disk.sync().unwrap();
    disk
}

pub fn names_ending(disk: &PretendDisk, end: &str) -> Vec<String> {
    disk.list().unwrap().into_iter().filter(|name| name.ends_with(end)).collect()
}

pub fn limit(age_s: u64, bytes: u64) -> Retention {
    Retention { age: Duration::from_secs(age_s), bytes }
}

/// Other channels keep everything.
pub fn limits(limits: &[(u32, Retention)]) -> Retentions {
    let by_channel = limits.iter().map(|&(channel, limit)| (ChannelId(channel), limit)).collect();
    Retentions { by_channel, otherwise: limit(u64::MAX, u64::MAX) }
}

pub fn put(key: &str, value: &str) -> Edits {
    edit(key, Edit::Put(value.as_bytes()))
}

pub fn edit(key: &str, edit: Edit<'_>) -> Edits {
    let mut edits = Edits::default();
    edits.push(Table(0), key.as_bytes(), edit);
    edits
}

pub fn batch_of(topic: &str, bodies: &[impl AsRef<[u8]>]) -> Batch {
    let mut batch = Batch::default();
    bodies.iter().for_each(|body| batch.push_trusted(Event::new(topic, body.as_ref())));
    batch
}

pub fn run(id_prefix: &str) -> Arc<Run> {
    let origin =
        Origin { source: "/here".into(), id_prefix: id_prefix.into(), ..Origin::default() };
    Arc::new(Run { broker: "one".into(), incarnation: 7, partition: 0, epoch: 3, origin })
}

/// A store in use.
pub struct Open {
    pub contents: Arc<dyn Contents>,
    pub writer: Box<dyn Writer>,
    pub now_us: i64,
}

impl Open {
    pub fn new(store: &dyn Store) -> Self {
        let contents = store.contents();
        let writer = Arc::clone(&contents).claim().unwrap();
        Self { now_us: writer.end().arrival_us, contents, writer }
    }

    pub fn on(disk: &PretendDisk) -> Self {
        Self::new(&open(disk).unwrap())
    }

    /// Commits one entry and some edits, and gives the entry's sequence.
    pub fn commit(&mut self, channel: u32, batch: Batch, edits: &Edits) -> Result<u64, Fault> {
        let (sequence, arrival_us) = (self.writer.end().sequence, self.now_us);
        let terms = Terms { channel: ChannelId(channel), ..Terms::default() };
        let (run, number, time_us) = (run("id-"), sequence, arrival_us);
        let entry = Entry { batch, run, terms, number, time_us, sequence, arrival_us };
        let end = End { sequence: entry.end(), arrival_us };
        self.writer.commit(&[Arc::new(entry)], edits, end).map(|()| sequence)
    }

    pub fn publish(&mut self, channel: u32, body: impl AsRef<[u8]>) -> u64 {
        self.commit(channel, batch_of("t", &[body]), &Edits::default()).unwrap()
    }

    pub fn edit(&mut self, edits: &Edits) {
        self.writer.commit(&[], edits, self.writer.end()).unwrap();
    }

    /// Commits so many events of about 100 bytes, each with a row and with maintenance after it.
    pub fn fill(&mut self, count: usize) {
        for _ in 0..count {
            let name = format!("event-{:04}", self.writer.end().sequence);
            let batch = batch_of("t", &[name.repeat(10)]);
            self.commit(0, batch, &put(&name, &format!("row of {name}"))).unwrap();
            self.maintain(&limits(&[]));
        }
    }

    pub fn maintain(&self, retentions: &Retentions) {
        self.contents.maintain(self.now_us, retentions).unwrap();
    }

    pub fn close(mut self) {
        self.writer.close().unwrap();
    }

    pub fn holding(&self, channel: u32) -> Holding {
        self.contents.holdings()[&ChannelId(channel)]
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let value = self.contents.get(Table(0), key.as_bytes()).unwrap();
        value.map(|value| String::from_utf8(value).unwrap())
    }

    pub fn sequences(&self) -> Vec<u64> {
        self.events().iter().map(|event| event.sequence).collect()
    }

    pub fn events(&self) -> Vec<Stored> {
        read(&*self.contents, ALL, 4096, &Sieve::default()).0
    }

    pub fn rows(&self) -> Vec<Vec<Row>> {
        TABLES.iter().map(|&table| rows(&*self.contents, table)).collect()
    }

    pub fn damage(&self) -> Vec<Damage> {
        self.contents.health().damage
    }
}

/// One event and all that is recorded with it, however its entry was cut.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    pub sequence: u64,
    pub number: u64,
    pub time_us: i64,
    pub arrival_us: i64,
    pub terms: Terms,
    pub run: Run,
    pub event: EventBuf,
}

pub fn stored(entry: &Entry) -> impl Iterator<Item = Stored> {
    let Entry { time_us, arrival_us, .. } = *entry;
    let mut run = (*entry.run).clone();
    run.origin.position_prefix.clear();
    entry.batch.iter().zip(0..).map(move |(event, index)| {
        let (stamp, terms, run) = (entry.stamp().offset(index), entry.terms.clone(), run.clone());
        let (sequence, number) = (stamp.sequence, stamp.number);
        Stored { sequence, number, time_us, arrival_us, terms, run, event: event.into() }
    })
}

/// The events among `sequences`, and the sequences that are damaged, page by page.
pub fn read(
    contents: &dyn Contents,
    mut sequences: Range<u64>,
    bytes: usize,
    sieve: &Sieve,
) -> (Vec<Stored>, Vec<Range<u64>>) {
    let (mut events, mut damaged) = (Vec::new(), Vec::new());
    while !sequences.is_empty() {
        let page = contents.read(sequences.clone(), bytes, sieve).unwrap();
        assert!(
            sequences.start < page.next && page.next <= sequences.end,
            "{sequences:?} {page:?}"
        );
        for entry in &page.entries {
            assert!(sequences.start < entry.end() && entry.sequence < page.next);
            assert!(entry.end() <= page.next || page.next == sequences.end);
            events.extend(stored(entry).filter(|event| sequences.contains(&event.sequence)));
        }
        damaged.extend(page.damaged);
        sequences.start = page.next;
    }
    (events, damaged)
}

pub fn rows(contents: &dyn Contents, table: Table) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    loop {
        let from = rows.last().map_or(Vec::new(), |(key, _)| [key, &[0][..]].concat());
        match contents.scan(table, &from, None, 50).unwrap() {
            page if page.is_empty() => return rows,
            page => rows.extend(page),
        }
    }
}
