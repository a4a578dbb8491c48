//! A store in memory: the plain twin of the embedded one, for tests.

use crate::{
    Contents, Edit, Edits, End, Entry, Fault, Health, Holdings, Identity, Page, Retentions, Row,
    Sieve, Store, Table, Writer,
};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

/// Clones share it, so a broker can be started on it again.
#[derive(Debug, Clone)]
pub struct MemoryStore {
    identity: Identity,
    contents: Arc<MemoryContents>,
}

impl Default for MemoryStore {
    fn default() -> Self {
        let secret = std::array::from_fn(|_| fastrand::u8(..));
        let identity = Identity { incarnation: fastrand::u64(..), secret };
        Self { identity, contents: Arc::default() }
    }
}

impl Store for MemoryStore {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn contents(&self) -> Arc<dyn Contents> {
        self.contents.clone()
    }

    fn backup(&self, _: &mut dyn std::io::Write) -> Result<(), Fault> {
        Err(Fault::Refused("a store in memory has no backup".into()))
    }
}

#[derive(Debug, Default)]
struct MemoryContents(Mutex<Held>);

#[derive(Debug, Default)]
struct Held {
    entries: Vec<Arc<Entry>>,
    rows: BTreeMap<(Table, Vec<u8>), Vec<u8>>,
    holdings: Arc<Holdings>,
    end: End,
    /// Only the writer that has this epoch may commit.
    epoch: u64,
}

fn records_bytes(entry: &Entry) -> u64 {
    entry.batch.records().len() as u64
}

impl Contents for MemoryContents {
    fn claim(self: Arc<Self>) -> Result<Box<dyn Writer>, Fault> {
        let epoch = {
            let mut contents = self.0.lock();
            contents.epoch += 1;
            contents.epoch
        };
        Ok(Box::new(MemoryWriter { contents: self, epoch }))
    }

    fn read(&self, sequences: Range<u64>, bytes: usize, _: &Sieve) -> Result<Page, Fault> {
        let entries = &self.0.lock().entries;
        let start = entries.partition_point(|entry| entry.end() <= sequences.start);
        let (mut page, mut taken) = (Page { next: sequences.end, ..Page::default() }, 0);
        for entry in entries[start..].iter().take_while(|entry| entry.sequence < sequences.end) {
            if taken > bytes {
                page.next = entry.sequence;
                break;
            }
            taken += entry.size_bytes();
            page.entries.push(Arc::clone(entry));
        }
        Ok(page)
    }

    fn entry(&self, sequence: u64) -> Result<Option<Arc<Entry>>, Fault> {
        Ok(self.read(sequence..sequence + 1, 0, &Sieve::default())?.entries.pop())
    }

    fn seek(&self, arrival_us: i64) -> Result<u64, Fault> {
        let Held { entries, end, .. } = &*self.0.lock();
        let at = entries.partition_point(|entry| entry.arrival_us < arrival_us);
        Ok(entries.get(at).map_or(end.sequence, |entry| entry.sequence))
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.0.lock().rows.get(&(table, key.into())).cloned())
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        until: Option<&[u8]>,
        most: usize,
    ) -> Result<Vec<Row>, Fault> {
        let rows = &self.0.lock().rows;
        Ok(rows
            .range((table, from.to_vec())..)
            .take_while(|((of, key), _)| *of == table && until.is_none_or(|until| &key[..] < until))
            .take(most)
            .map(|((_, key), value)| (key.clone(), value.clone()))
            .collect())
    }

    fn holdings(&self) -> Arc<Holdings> {
        Arc::clone(&self.0.lock().holdings)
    }

    fn health(&self) -> Health {
        Health::default()
    }

    fn maintain(&self, now_us: i64, retentions: &Retentions) -> Result<(), Fault> {
        let Held { entries, holdings, .. } = &mut *self.0.lock();
        let holdings = Arc::make_mut(holdings);
        let latest: HashMap<_, _> =
            entries.iter().map(|entry| (entry.terms.channel, entry.sequence)).collect();
        entries.retain(|entry| {
            let channel = entry.terms.channel;
            let retention = retentions.by_channel.get(&channel).unwrap_or(&retentions.otherwise);
            let holding = holdings.entry(channel).or_default();
            let is_old = u128::try_from(now_us - entry.arrival_us)
                .is_ok_and(|age_us| age_us > retention.age.as_micros());
            let goes =
                is_old || holding.bytes > retention.bytes && latest[&channel] != entry.sequence;
            if goes {
                holding.events -= entry.batch.len() as u64;
                holding.bytes -= records_bytes(entry);
                (holding.kept_from, holding.dropped_until_us) =
                    (entry.end(), Some(entry.arrival_us));
            }
            !goes
        });
        Ok(())
    }
}

#[derive(Debug)]
struct MemoryWriter {
    contents: Arc<MemoryContents>,
    epoch: u64,
}

impl Writer for MemoryWriter {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn end(&self) -> End {
        self.contents.0.lock().end
    }

    fn commit(&mut self, entries: &[Arc<Entry>], edits: &Edits, end: End) -> Result<(), Fault> {
        let contents = &mut *self.contents.0.lock();
        if contents.epoch != self.epoch {
            return Err(Fault::Fenced);
        }
        for entry in entries {
            let holding = Arc::make_mut(&mut contents.holdings).entry(entry.terms.channel);
            let holding = holding.or_default();
            holding.events += entry.batch.len() as u64;
            holding.bytes += records_bytes(entry);
            contents.entries.push(Arc::clone(entry));
        }
        for (table, key, edit) in edits.iter() {
            let key = (table, key.to_vec());
            match edit {
                Edit::Put(value) => drop(contents.rows.insert(key, value.into())),
                Edit::Append(more) => contents.rows.entry(key).or_default().extend(more),
                Edit::Delete => drop(contents.rows.remove(&key)),
            }
        }
        contents.end = end;
        Ok(())
    }

    fn close(&mut self) -> Result<(), Fault> {
        Ok(())
    }
}
