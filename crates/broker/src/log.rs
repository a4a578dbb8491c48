//! All the events that can still be read, in their one order: the store's, and the latest volatile ones.

use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tidings_store::{
    ChannelId, Contents, Damage, End, Entry, Fault, Holding, Holdings, Page, Sieve,
};

/// Stands for every volatile channel. No stored entry has it.
pub(crate) const VOLATILE: ChannelId = ChannelId(u32::MAX);

/// Has the firings of durable subscriptions, and copies of state. Each is for one receiver alone, so no scan meets it.
pub(crate) const FIRINGS: ChannelId = ChannelId(u32::MAX - 1);

/// Whether a subscription's event is a firing or a digest. At an edge, those on that channel may also be
/// ordinary ones that the subscription's twin has passed on, and anywhere those that a plug-in has made.
#[inline]
pub(crate) fn is_composed(entry: &Entry) -> bool {
    entry.terms.channel == FIRINGS
        && (entry.terms.passage.is_none() || crate::durable::is_digest(entry))
}

#[derive(Debug)]
pub(crate) struct Log {
    stored: Arc<dyn Contents>,
    volatile: Mutex<Ring>,
    volatile_bytes_max: u64,
    released: AtomicU64,
    recent: Mutex<Recent>,
}

/// On a node, the latest stored entries that it has had, so that it seldom reads them back.
#[derive(Debug, Default)]
struct Recent {
    /// It has all from this sequence on.
    from: Option<u64>,
    entries: VecDeque<Arc<Entry>>,
    bytes: usize,
}

const PAGE_BYTES: usize = 1 << 20;
const RECENT_BYTES: usize = 32 << 20;

fn find(entries: &VecDeque<Arc<Entry>>, sequence: u64) -> Option<Arc<Entry>> {
    entries
        .get(entries.partition_point(|entry| entry.end() <= sequence))
        .filter(|entry| entry.sequence <= sequence)
        .cloned()
}

/// Those among `sequences`, to about so many bytes, and the sequence that they go up to.
fn among(
    entries: &VecDeque<Arc<Entry>>,
    sequences: Range<u64>,
    bytes: usize,
) -> (Vec<Arc<Entry>>, u64) {
    let (start, mut found, mut taken) =
        (entries.partition_point(|entry| entry.end() <= sequences.start), Vec::new(), 0);
    for entry in entries.range(start..).take_while(|entry| entry.sequence < sequences.end) {
        if taken > bytes {
            return (found, entry.sequence);
        }
        taken += entry.size_bytes();
        found.push(Arc::clone(entry));
    }
    (found, sequences.end)
}

#[derive(Debug)]
struct Ring {
    entries: VecDeque<Arc<Entry>>,
    holding: Holding,
    has_dropped: bool,
}

impl Log {
    /// `earlier` is where the last run ended, whose volatile events have gone with it.
    pub fn new(
        stored: Arc<dyn Contents>,
        volatile_bytes_max: usize,
        earlier: End,
        first: u64,
    ) -> Self {
        let dropped_until_us = (earlier.sequence > 0).then_some(earlier.arrival_us);
        let holding = Holding { kept_from: first, dropped_until_us, ..Holding::default() };
        Self {
            stored,
            volatile: Mutex::new(Ring { entries: VecDeque::new(), holding, has_dropped: false }),
            volatile_bytes_max: volatile_bytes_max as u64,
            released: AtomicU64::new(first),
            recent: Mutex::default(),
        }
    }

    /// The present: every event before this sequence has been handed to the sessions and can be
    /// read, and nobody may see a later one.
    pub fn released(&self) -> u64 {
        self.released.load(Ordering::Acquire)
    }

    pub fn release_until(&self, sequence: u64) {
        self.released.store(sequence, Ordering::Release);
    }

    /// Drops the oldest to make room. The latest entry stays whatever its size.
    pub fn keep_volatile(&self, entry: Arc<Entry>) {
        let Ring { entries, holding, has_dropped } = &mut *self.volatile.lock();
        holding.events += entry.batch.len() as u64;
        holding.bytes += entry.size_bytes() as u64;
        while holding.bytes > self.volatile_bytes_max
            && let Some(oldest) = entries.pop_front()
        {
            holding.events -= oldest.batch.len() as u64;
            holding.bytes -= oldest.size_bytes() as u64;
            (holding.kept_from, holding.dropped_until_us) = (oldest.end(), Some(oldest.arrival_us));
            *has_dropped = true;
        }
        entries.push_back(entry);
    }

    /// For a node that may have missed some: it has none from before this sequence.
    pub fn forget_volatile(&self, kept_from: u64, now_us: i64) {
        let holding = Holding {
            kept_from,
            dropped_until_us: (kept_from > 2).then_some(now_us),
            ..Holding::default()
        };
        *self.volatile.lock() = Ring { entries: VecDeque::new(), holding, has_dropped: false };
    }

    /// From this sequence on, a node passes each stored entry to [`Self::keep_recent`].
    pub fn forget_recent(&self, from: u64) {
        *self.recent.lock() = Recent { from: Some(from), ..Recent::default() };
    }

    /// For a node that has passed over the stored entries just before this sequence.
    pub fn skip_recent(&self, until: u64) {
        self.recent.lock().from = Some(until);
    }

    pub fn keep_recent(&self, entry: Arc<Entry>) {
        let Recent { from, entries, bytes } = &mut *self.recent.lock();
        *bytes += entry.size_bytes();
        entries.push_back(entry);
        while *bytes > RECENT_BYTES
            && let Some(oldest) = entries.pop_front()
        {
            (*from, *bytes) = (Some(oldest.end()).max(*from), *bytes - oldest.size_bytes());
        }
    }

    pub fn has_dropped_volatile(&self) -> bool {
        self.volatile.lock().has_dropped
    }

    /// With [`VOLATILE`] among them.
    pub fn holdings(&self) -> Holdings {
        let mut holdings = Holdings::clone(&self.stored.holdings());
        holdings.insert(VOLATILE, self.volatile.lock().holding);
        holdings
    }

    pub fn floors(&self) -> Floors {
        Floors { stored: self.stored.holdings(), volatile: self.volatile.lock().holding.kept_from }
    }

    /// As [`Contents::read`], of sequences that have been released.
    fn read(&self, sequences: Range<u64>, bytes: usize, sieve: &Sieve) -> Result<Page, Fault> {
        let (volatile, end) = among(&self.volatile.lock().entries, sequences.clone(), bytes);
        let recent = {
            let recent = self.recent.lock();
            recent
                .from
                .filter(|from| *from <= sequences.start)
                .map(|_| among(&recent.entries, sequences.start..end, bytes))
        };
        let mut page = match recent {
            Some((mut entries, next)) => {
                let floors = self.floors();
                entries.retain(|it| !floors.is_gone(it.terms.channel, it.sequence));
                Page { entries, next, damaged: Vec::new() }
            }
            None => self.stored.read(sequences.start..end, bytes, sieve)?,
        };
        let next = page.next;
        page.entries.extend(volatile.into_iter().take_while(|entry| entry.sequence < next));
        page.entries.sort_by_key(|entry| entry.sequence);
        Ok(page)
    }

    /// One page of published events. What the store fails to read counts as damaged.
    pub fn read_past_damage(&self, sequences: Range<u64>, bytes: usize, sieve: &Sieve) -> Page {
        without_firings(self.read_all_past_damage(sequences, bytes, sieve))
    }

    /// The same, with the events that are for no scan.
    pub fn read_all_past_damage(&self, sequences: Range<u64>, bytes: usize, sieve: &Sieve) -> Page {
        self.read(sequences.clone(), bytes, sieve).unwrap_or_else(|fault| {
            if let Fault::Unreachable(_) = fault {
                // The store has already waited a while, and its reader simply asks again.
                return Page { next: sequences.start, ..Page::default() };
            }
            tracing::error!(%fault, "can't read the log; a subscriber gets a gap instead");
            let next = match fault {
                Fault::Damaged(Damage { sequences: Some(lost), .. })
                    if lost.end > sequences.start =>
                {
                    lost.end.min(sequences.end)
                }
                _ => sequences.end,
            };
            let damaged = sequences.start..next;
            Page { entries: Vec::new(), next, damaged: vec![damaged] }
        })
    }

    /// Goes through the published events of `sequences`, a page at a time. This may take long.
    pub fn pages(
        &self,
        sequences: Range<u64>,
        sieve: &Sieve,
    ) -> impl Iterator<Item = Result<Page, Fault>> {
        self.pages_with_firings(sequences, sieve).map(|page| page.map(without_firings))
    }

    pub fn pages_with_firings(
        &self,
        sequences: Range<u64>,
        sieve: &Sieve,
    ) -> impl Iterator<Item = Result<Page, Fault>> {
        paged(sequences, move |rest| self.read(rest, PAGE_BYTES, sieve))
    }

    /// The same from the store alone, of sequences that need not have been released.
    pub fn stored_pages(
        &self,
        sequences: Range<u64>,
        sieve: &Sieve,
    ) -> impl Iterator<Item = Result<Page, Fault>> {
        paged(sequences, move |rest| self.stored.read(rest, PAGE_BYTES, sieve))
    }

    /// The entry that has this event, if it is kept.
    pub fn entry(&self, sequence: u64) -> Result<Option<Arc<Entry>>, Fault> {
        let volatile = find(&self.volatile.lock().entries, sequence);
        let recent = || find(&self.recent.lock().entries, sequence);
        match volatile
            .or_else(|| recent().filter(|it| !self.floors().is_gone(it.terms.channel, sequence)))
        {
            None => self.stored.entry(sequence),
            found => Ok(found),
        }
    }

    /// A sequence that divides the events into those that arrived before the time, and the rest.
    pub fn seek(&self, arrival_us: i64) -> Result<u64, Fault> {
        // The store's answer may lie anywhere in a hole, among volatile events on either side.
        let stored = self.stored.seek(arrival_us)?;
        let entries = &self.volatile.lock().entries;
        let at = entries.partition_point(|entry| entry.arrival_us < arrival_us);
        let least = at.checked_sub(1).map_or(0, |before| entries[before].end());
        Ok(stored.max(least).min(entries.get(at).map_or(u64::MAX, |entry| entry.sequence)))
    }
}

/// Calls `read` with what is left of `sequences`, until nothing is or it fails.
fn paged(
    mut sequences: Range<u64>,
    read: impl Fn(Range<u64>) -> Result<Page, Fault>,
) -> impl Iterator<Item = Result<Page, Fault>> {
    std::iter::from_fn(move || {
        let page = (!sequences.is_empty()).then(|| read(sequences.clone()))?;
        sequences.start = page.as_ref().map_or(sequences.end, |page| page.next);
        Some(page)
    })
}

fn without_firings(mut page: Page) -> Page {
    page.entries.retain(|entry| entry.terms.channel != FIRINGS);
    page
}

/// Where each channel's kept events start.
#[derive(Debug)]
pub(crate) struct Floors {
    stored: Arc<Holdings>,
    volatile: u64,
}

impl Floors {
    pub fn is_gone(&self, channel: ChannelId, sequence: u64) -> bool {
        sequence < self.kept_from(channel)
    }

    pub fn kept_from(&self, channel: ChannelId) -> u64 {
        match channel {
            VOLATILE => self.volatile,
            _ => self.stored.get(&channel).map_or(0, |held| held.kept_from),
        }
    }

    /// Changes whenever events go.
    pub fn mark(&self) -> u64 {
        self.stored.values().fold(self.volatile, |sum, held| sum.wrapping_add(held.kept_from))
    }
}

/// Reads single events, which mostly lie in the same entry as the one before.
#[derive(Debug)]
pub(crate) struct Reader<'a> {
    log: &'a Log,
    last: Option<Arc<Entry>>,
}

impl<'a> Reader<'a> {
    pub fn new(log: &'a Log) -> Self {
        Self { log, last: None }
    }

    /// An event's entry, and its place in it.
    pub fn find(&mut self, sequence: u64) -> Result<Option<(&Arc<Entry>, usize)>, Fault> {
        if !self.last.as_ref().is_some_and(|last| (last.sequence..last.end()).contains(&sequence)) {
            self.last = self.log.entry(sequence)?;
        }
        Ok(self.last.as_ref().map(|entry| (entry, (sequence - entry.sequence) as usize)))
    }
}
