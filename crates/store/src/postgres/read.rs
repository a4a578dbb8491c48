//! Reading the log.

use super::segment::Segment;
use super::{Engine, closed, signed};
use crate::{ChannelId, Contents, Damage, Entry, Fault, Page, unpack};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use tidings_database::tokio_postgres::Row;

const ROWS_MAX: i32 = 512;
/// Whoever asks for one event mostly asks for the next ones too.
const AHEAD: (i32, usize) = (64, 256 << 10);
const CACHE_BYTES: usize = 32 << 20;

/// Entries by their ends, and the order in which they were read.
#[derive(Debug, Default)]
pub(super) struct Cache {
    entries: BTreeMap<u64, Arc<Entry>>,
    order: std::collections::VecDeque<u64>,
    bytes: usize,
}

impl Cache {
    fn find(&self, sequence: u64) -> Option<Arc<Entry>> {
        self.entries
            .range(sequence.saturating_add(1)..)
            .next()
            .map(|it| it.1)
            .filter(|it| it.sequence <= sequence)
            .cloned()
    }

    fn add(&mut self, entry: &Arc<Entry>) {
        if self.entries.insert(entry.end(), Arc::clone(entry)).is_none() {
            self.order.push_back(entry.end());
            self.bytes += entry.size_bytes();
        }
        while self.bytes > CACHE_BYTES
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.entries.remove(&oldest).map_or(0, |it| it.size_bytes());
        }
    }
}

/// A row of the log.
#[derive(Debug)]
pub(super) struct Stretch {
    pub sequences: Range<u64>,
    /// Of its last event.
    pub arrival_us: i64,
    pub events: u64,
    pub bytes: u64,
    /// `None` unless they were asked for and can be read.
    pub entries: Option<Vec<Entry>>,
}

impl Stretch {
    pub fn damage(&self) -> Fault {
        let cause =
            "a row is malformed, or is missing from the database that it was placed on".into();
        Fault::Damaged(Damage {
            file: "the table tidings.log".into(),
            bytes: None,
            sequences: Some(self.sequences.clone()),
            cause,
        })
    }
}

impl Engine {
    /// The first rows with events among `sequences`. With `bytes` they have their entries, and are about so large in all.
    pub(super) fn stretches(
        &self,
        sequences: Range<u64>,
        channel: Option<ChannelId>,
        most: i32,
        bytes: Option<usize>,
    ) -> Result<Vec<Stretch>, Fault> {
        self.stretches_under("", sequences, channel, most, bytes)
    }

    /// The same, but a row that has no topic with these first levels has no entries.
    fn stretches_under(
        &self,
        levels: &str,
        sequences: Range<u64>,
        channel: Option<ChannelId>,
        most: i32,
        bytes: Option<usize>,
    ) -> Result<Vec<Stretch>, Fault> {
        const SQL: &str = "SELECT first, ends, arrival, events, bytes, data, shelf, segment, number FROM tidings.read($1, $2, $3, $4, $5, $6, $7)";
        let (channel, room) =
            (channel.map(|it| i64::from(it.0)), bytes.map_or(i64::MAX, |it| signed(it as u64)));
        let rows = self.pool.query(
            SQL,
            &[
                &signed(sequences.start),
                &signed(sequences.end),
                &channel,
                &most,
                &room,
                &bytes.is_some(),
                &closed(levels),
            ],
        )?;
        let named = rows.iter().map(|it| (it.get(6), it.get::<_, &str>(7), it.get(8)));
        let payloads = self.payloads(named.filter(|it| bytes.is_some() && !it.1.is_empty()))?;
        let stretch = |row: &Row| {
            let [first, ends, arrival_us, events, bytes] =
                [0, 1, 2, 3, 4].map(|at| row.get::<_, i64>(at));
            let incarnation = self.identity.incarnation;
            let deposited = || {
                let (name, place) = (row.get::<_, &str>(7), (first as u64, arrival_us));
                let (payload, segment) =
                    (payloads.get(&(name, row.get(8)))?, Segment::named(name)?);
                segment.lease.entries(payload.get(1), incarnation, place)
            };
            let entries = row.get::<_, Option<&[u8]>>(5).and_then(|it| unpack(it, incarnation));
            Stretch {
                sequences: first as u64..ends as u64,
                arrival_us,
                events: events as u64,
                bytes: bytes as u64,
                entries: entries.or_else(deposited),
            }
        };
        Ok(rows.iter().map(stretch).collect())
    }

    /// Tells the entries that have not gone.
    fn keeps(&self) -> Result<impl Fn(&Entry) -> bool, Fault> {
        self.refresh_holdings(self.settings.grace / 2)?;
        let holdings = self.holdings();
        Ok(move |it: &Entry| {
            holdings.get(&it.terms.channel).is_none_or(|held| it.sequence >= held.kept_from)
        })
    }

    pub(super) fn read_page(
        &self,
        sequences: Range<u64>,
        bytes: usize,
        levels: &str,
    ) -> Result<Page, Fault> {
        let stretches =
            self.stretches_under(levels, sequences.clone(), None, ROWS_MAX, Some(bytes))?;
        let (is_kept, mut page) = (self.keeps()?, Page::default());
        page.next =
            stretches.last().map_or(sequences.end, |it| it.sequences.end.min(sequences.end));
        for Stretch { sequences: own, entries, .. } in stretches {
            page.damaged.extend(entries.is_none().then_some(own));
            let is_wanted = |it: &Entry| {
                it.end() > sequences.start && it.sequence < sequences.end && is_kept(it)
            };
            page.entries.extend(entries.into_iter().flatten().filter(is_wanted).map(Arc::new));
        }
        Ok(page)
    }

    pub(super) fn read_entry(&self, sequence: u64) -> Result<Option<Arc<Entry>>, Fault> {
        let mut found = self.cache.lock().find(sequence);
        if found.is_none() {
            let stretches = self.stretches(sequence..u64::MAX, None, AHEAD.0, Some(AHEAD.1))?;
            let cache = &mut *self.cache.lock();
            for entry in stretches.into_iter().flat_map(|it| it.entries).flatten().map(Arc::new) {
                cache.add(&entry);
                found =
                    found.or((entry.sequence..entry.end()).contains(&sequence).then_some(entry));
            }
        }
        let is_kept = self.keeps()?;
        Ok(found.filter(|it| is_kept(it)))
    }

    pub(super) fn find_time(&self, arrival_us: i64) -> Result<u64, Fault> {
        let first = self
            .pool
            .query("SELECT tidings.seek($1)", &[&arrival_us])?
            .first()
            .map_or(0, |it| it.get::<_, i64>(0) as u64);
        let stretch = self.stretches(first..first + 1, None, 1, Some(0))?.pop();
        let mut entries = stretch.into_iter().flat_map(|it| it.entries).flatten();
        Ok(entries.find(|it| it.arrival_us >= arrival_us).map_or(first, |it| it.sequence))
    }
}
