//! A durable subscription's queue on disk. A row covers a fixed span of sequences in one lane, and is
//! a list of marks: these events were added, handed out, settled. Marks are only ever appended, so a
//! publisher needs to know nothing of a subscription but its id, and `why` has the whole story.

use crate::Error;
use crate::publish::DurableRun;
use crate::tables::{self, QUEUES};
use std::ops::Range;
use tidings_event::wire::{put_varint, take_varint};
use tidings_store::{ChannelId, Contents, Edit, Edits, Entry};

/// Lanes 0 to 3 are the priorities. This one has gaps, and goes before them all.
pub(crate) const NOTICES: u8 = 4;
pub(super) const LANES: usize = 5;
/// In the place of a lane, the key of a subscription's progress.
const PROGRESS: u8 = 255;
/// The sequences of one row.
pub(super) const SPAN: u64 = 1024;

/// The deliveries of one event that each have their marks.
pub(super) const EACH_MAX: u32 = 32;

/// The delivery that gets the next mark. Beyond the first few only each doubling does, so that a
/// consumer that never acknowledges can't make a row grow without end.
pub(super) fn next_marked(deliveries: u32) -> u32 {
    let next = deliveries.saturating_add(1);
    if next <= EACH_MAX { next } else { next.checked_next_power_of_two().unwrap_or(next) }
}

/// What a mark says of its events. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    /// They are pending, whatever they were before.
    Added = 0,
    Handed = 1,
    Acknowledged = 2,
    GivenUp = 3,
    Expired = 4,
    Missed = 5,
    /// Their last delivery doesn't count toward giving them up.
    Spared = 6,
    /// They were no longer within the grants.
    Withheld = 7,
    /// The schedule has let them through. The number is how many its throttle dropped before.
    Passed = 8,
    /// They went into the digest with the number as its serial.
    Digested = 9,
    Throttled = 10,
    Repeated = 11,
    /// A later event had their key. This can also take them out of a digest.
    Superseded = 12,
    /// An attempt at sending them failed. The number is when the next is due, in milliseconds.
    Failed = 13,
    /// Their recipient had withdrawn its consent.
    Declined = 14,
    /// They are superseded once their flights end, unless they are acknowledged.
    Outdated = 15,
    /// By the plug-in.
    Dropped = 16,
    /// What the plug-in made of them was queued in their place, or will be.
    Replaced = 17,
}

impl Mark {
    const ALL: [Self; 18] = [
        Self::Added,
        Self::Handed,
        Self::Acknowledged,
        Self::GivenUp,
        Self::Expired,
        Self::Missed,
        Self::Spared,
        Self::Withheld,
        Self::Passed,
        Self::Digested,
        Self::Throttled,
        Self::Repeated,
        Self::Superseded,
        Self::Failed,
        Self::Declined,
        Self::Outdated,
        Self::Dropped,
        Self::Replaced,
    ];
}

/// In the place of a lane, the other kinds of row that a subscription has. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shelf {
    Repeats = 16,
    Throttles = 17,
    Latest = 18,
    Digests = 19,
    /// The events of open digests.
    Held = 20,
    /// The keys of the first four, in the order of falling due.
    Due = 21,
    Attempts = 22,
    Failures = 23,
    Pad = 24,
}

impl Shelf {
    /// Those that have a row for each key of a schedule.
    pub const OF_KEYS: [Self; 4] = [Self::Repeats, Self::Throttles, Self::Latest, Self::Digests];

    pub fn key(self, subscription: u64, parts: &[&[u8]]) -> Vec<u8> {
        let mut key = [&subscription.to_be_bytes()[..], &[self as u8]].concat();
        parts.iter().for_each(|part| key.extend_from_slice(part));
        key
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RowKey {
    pub subscription: u64,
    pub lane: u8,
    /// The first sequence of its span.
    pub start: u64,
}

impl RowKey {
    /// Of the row that has this sequence.
    pub fn of(subscription: u64, lane: u8, sequence: u64) -> Self {
        Self { subscription, lane, start: sequence - sequence % SPAN }
    }

    pub fn progress(subscription: u64) -> Self {
        Self { subscription, lane: PROGRESS, start: 0 }
    }

    pub fn bytes(self) -> [u8; 17] {
        let mut key = [self.lane; 17];
        key[..8].copy_from_slice(&self.subscription.to_be_bytes());
        key[9..].copy_from_slice(&self.start.to_be_bytes());
        key
    }

    /// `None` unless it is that of a row of marks.
    pub fn read(key: &[u8]) -> Option<Self> {
        let (subscription, rest) = key.split_first_chunk()?;
        let (lane, start) = rest.split_first().filter(|(lane, _)| **lane <= NOTICES)?;
        let (subscription, start) =
            (u64::from_be_bytes(*subscription), u64::from_be_bytes(start.try_into().ok()?));
        Some(Self { subscription, lane: *lane, start })
    }

    /// The least key after all of its lane's.
    pub fn lane_end(self) -> [u8; 17] {
        Self { lane: self.lane + 1, start: 0, ..self }.bytes()
    }
}

/// Writes marks, joining neighbours into one mark and the marks of one row into one edit.
#[derive(Debug, Default)]
pub(super) struct Marker {
    row: Option<RowKey>,
    /// The mark that may yet grow: its kind, its sequences and its number.
    open: Option<(Mark, Range<u64>, u64)>,
    bytes: Vec<u8>,
}

impl Marker {
    /// `number` is the channel for [`Mark::Added`], and unless the mark says otherwise the time in
    /// milliseconds.
    pub fn mark(
        &mut self,
        edits: &mut Edits,
        subscription: u64,
        lane: u8,
        mut sequences: Range<u64>,
        mark: Mark,
        number: u64,
    ) {
        while !sequences.is_empty() {
            let row = RowKey::of(subscription, lane, sequences.start);
            if self.row != Some(row) {
                self.finish(edits);
                self.row = Some(row);
            }
            let piece = sequences.start..sequences.end.min(row.start + SPAN);
            sequences.start = piece.end;
            match &mut self.open {
                Some((kind, run, same))
                    if (*kind, run.end, *same) == (mark, piece.start, number) =>
                {
                    run.end = piece.end
                }
                _ => {
                    self.close();
                    self.open = Some((mark, piece, number));
                }
            }
        }
    }

    fn close(&mut self) {
        if let Some((mark, run, number)) = self.open.take() {
            self.bytes.push(mark as u8);
            for number in [run.start % SPAN, run.end - run.start, number] {
                put_varint(&mut self.bytes, number);
            }
        }
    }

    pub fn finish(&mut self, edits: &mut Edits) {
        self.close();
        if let Some(row) = self.row.take() {
            edits.push(QUEUES, &row.bytes(), Edit::Append(&self.bytes));
            self.bytes.clear();
        }
    }
}

/// Adds events of an entry to their subscriptions' queues. Gives whether there were any.
#[inline]
pub(crate) fn add_runs(edits: &mut Edits, entry: &Entry, runs: &[DurableRun]) -> bool {
    let (mut marker, channel) = (Marker::default(), entry.terms.channel.0.into());
    for DurableRun { subscription, lane, places } in runs {
        let sequences =
            entry.sequence + u64::from(places.start)..entry.sequence + u64::from(places.end);
        marker.mark(edits, *subscription, *lane, sequences, Mark::Added, channel);
    }
    marker.finish(edits);
    !runs.is_empty()
}

/// The row that an edit adds events to, if it does.
pub(super) fn added_to(key: &[u8], edit: Edit<'_>) -> Option<RowKey> {
    matches!(edit, Edit::Append([first, ..]) if *first == Mark::Added as u8)
        .then(|| RowKey::read(key))?
}

/// What the marks add up to for one event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Record {
    pub sequence: u64,
    pub channel: ChannelId,
    /// The last mark that counted.
    pub mark: Mark,
    pub deliveries: u32,
    pub spared: u32,
    pub failures: u32,
    pub suppressed: u32,
    pub is_outdated: bool,
    /// Of the last mark that had a time.
    pub at_ms: u64,
    /// That of the last mark, if it is [`Mark::Digested`] or [`Mark::Failed`].
    pub number: u64,
}

/// Each with its lane.
pub(super) type Records = Vec<(u8, Record)>;

impl Record {
    fn added(sequence: u64, channel: u64) -> Self {
        let (deliveries, spared, failures, suppressed, is_outdated, at_ms, number) =
            Default::default();
        let (channel, mark) = (ChannelId(channel as u32), Mark::Added);
        Self {
            sequence,
            channel,
            mark,
            deliveries,
            spared,
            failures,
            suppressed,
            is_outdated,
            at_ms,
            number,
        }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.mark, Mark::Added | Mark::Passed | Mark::Handed | Mark::Failed)
    }

    /// Adds a mark other than [`Mark::Added`].
    fn take(&mut self, mark: Mark, number: u64) {
        if !self.is_pending() && (self.mark, mark) != (Mark::Digested, Mark::Superseded) {
            return;
        }
        match mark {
            Mark::Spared => return self.spared += 1,
            Mark::Outdated => return self.is_outdated = true,
            Mark::Passed => self.suppressed = number as u32,
            Mark::Digested => self.number = number,
            Mark::Failed => (self.failures, self.number) = (self.failures + 1, number),
            Mark::Handed => (self.deliveries, self.at_ms) = (next_marked(self.deliveries), number),
            _ => self.at_ms = number,
        }
        self.mark = mark;
    }
}

/// A row's events, in order.
pub(super) fn decode(key: RowKey, marks: &[u8]) -> Result<Vec<Record>, Error> {
    fold(key.start, marks).ok_or_else(|| tables::malformed(QUEUES))
}

fn fold(start: u64, mut marks: &[u8]) -> Option<Vec<Record>> {
    let mut records: Vec<Record> = Vec::new();
    while let Some(mark) = marks.split_off_first() {
        let mark = *Mark::ALL.get(usize::from(*mark))?;
        let (offset, count, number) =
            (take_varint(&mut marks)?, take_varint(&mut marks)?, take_varint(&mut marks)?);
        let run = start + offset.min(SPAN)
            ..start + offset.checked_add(count).filter(|end| *end <= SPAN)?;
        let is_beyond = records.last().is_none_or(|last| last.sequence < run.start);
        let place = |sequence| records.partition_point(|record| record.sequence < sequence);
        let places =
            if is_beyond { records.len()..records.len() } else { place(run.start)..place(run.end) };
        if mark == Mark::Added {
            records.splice(places, run.map(|sequence| Record::added(sequence, number)));
        } else {
            records[places].iter_mut().for_each(|record| record.take(mark, number));
        }
    }
    Some(records)
}

pub(super) fn read(stored: &dyn Contents, key: RowKey) -> Result<Vec<Record>, Error> {
    decode(key, &stored.get(QUEUES, &key.bytes())?.unwrap_or_default())
}

pub(super) fn find(records: &[Record], sequence: u64) -> Option<Record> {
    records.binary_search_by_key(&sequence, |record| record.sequence).ok().map(|at| records[at])
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn rows_add_up_to_what_was_marked() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut edits, mut marker) = (Edits::default(), Marker::default());
            let mut plain = BTreeMap::<u64, Record>::new();
            let mut start = 0;
            for _ in 0..100 {
                let (mark, number) =
                    (Mark::ALL[random.usize(..6).min(random.usize(..6))], random.u64(..2));
                start = if random.bool() { start } else { random.u64(..3 * SPAN) };
                let run = start..start + random.u64(1..400);
                start = run.end;
                marker.mark(&mut edits, 7, 1, run.clone(), mark, number);
                for sequence in run {
                    if mark == Mark::Added {
                        plain.insert(sequence, Record::added(sequence, number));
                    } else if let Some(record) =
                        plain.get_mut(&sequence).filter(|record| record.is_pending())
                    {
                        let deliveries = record.deliveries + u32::from(mark == Mark::Handed);
                        *record = Record { mark, deliveries, at_ms: number, ..*record };
                    }
                }
            }
            marker.finish(&mut edits);
            let mut rows = BTreeMap::<&[u8], Vec<u8>>::new();
            for (_, key, edit) in edits.iter() {
                let Edit::Append(marks) = edit else { panic!("{edit:?}") };
                rows.entry(key).or_default().extend(marks);
            }
            let decoded = rows
                .iter()
                .flat_map(|(key, marks)| decode(RowKey::read(key).unwrap(), marks).unwrap());
            assert!(decoded.eq(plain.into_values()), "seed {seed}");
        }
    }
}
