//! What the segments can't say for themselves: which of them there should be, how much of each was
//! synced for certain, and how far retention has come.

use super::index::{Amount, Tally};
use super::{Place, checked, put_varints, take_array, take_list, take_varints};
use super::{unzigzag, with_checksum, zigzag};
use crate::embedded::folder::SegmentId;
use crate::{ChannelId, End};
use std::collections::BTreeMap;
use std::ops::Range;

const MAGIC: &[u8; 8] = b"TIDEMAN\n";
const COPY_BYTES_MIN: usize = 2 << 10;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Manifest {
    /// Of the latest writer.
    pub epoch: u64,
    pub end: End,
    /// No commit has followed this manifest.
    pub is_closed: bool,
    /// The tables file had come at least this far.
    pub checkpoint: Place,
    /// The log still has every edit after this.
    pub edits_from: Place,
    pub segments: Vec<Listed>,
    pub floors: Floors,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub id: SegmentId,
    pub length: u64,
    pub sequences: Range<u64>,
    /// None of its events arrived later.
    pub last_arrival_us: i64,
    pub is_damaged: bool,
}

pub type Floors = BTreeMap<ChannelId, Floor>;

/// How far retention has come in one channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Floor {
    pub kept_from: u64,
    pub dropped_until_us: i64,
    /// The segment that had the last event to go, and how much of the channel has gone from it.
    pub segment: SegmentId,
    pub gone: Amount,
}

/// How much of a channel's tally in a segment is above its floor.
pub fn kept(floor: Option<&Floor>, segment: SegmentId, tally: &Tally) -> Amount {
    match floor {
        Some(floor) if tally.sequences.end <= floor.kept_from => Amount::default(),
        Some(floor) if floor.segment == segment => tally.amount - floor.gone,
        _ => tally.amount,
    }
}

impl Manifest {
    pub fn put(&self, out: &mut Vec<u8>) {
        let Self { epoch, end, is_closed, .. } = *self;
        put_varints(out, [epoch, end.sequence, zigzag(end.arrival_us), is_closed.into()]);
        self.checkpoint.put(out);
        self.edits_from.put(out);
        put_varints(out, [self.segments.len() as u64]);
        for &Listed { id, length, ref sequences, last_arrival_us, is_damaged } in &self.segments {
            put_varints(out, [id.number, id.generation, length, sequences.start, sequences.end]);
            put_varints(out, [zigzag(last_arrival_us), is_damaged.into()]);
        }
        put_varints(out, [self.floors.len() as u64]);
        for (channel, &Floor { kept_from, dropped_until_us, segment, gone }) in &self.floors {
            put_varints(out, [channel.0.into(), kept_from, zigzag(dropped_until_us)]);
            put_varints(out, [segment.number, segment.generation, gone.events, gone.bytes]);
        }
    }

    pub fn take(input: &mut &[u8]) -> Option<Self> {
        let [epoch, sequence, arrival, closed] = take_varints(input)?;
        let (checkpoint, edits_from) = (Place::take(input)?, Place::take(input)?);
        let segments = take_list(input, |input| {
            let [number, generation, length, from, until, arrival, damaged] = take_varints(input)?;
            let (id, last_arrival_us) = (SegmentId { number, generation }, unzigzag(arrival));
            let is_damaged = damaged != 0;
            Some(Listed { id, length, sequences: from..until, last_arrival_us, is_damaged })
        })?;
        let floors = take_list(input, |input| {
            let [channel, kept_from, time, number, generation, events, bytes] =
                take_varints(input)?;
            let (segment, gone) = (SegmentId { number, generation }, Amount { events, bytes });
            let floor = Floor { kept_from, dropped_until_us: unzigzag(time), segment, gone };
            Some((ChannelId(channel.try_into().ok()?), floor))
        })?;
        let end = End { sequence, arrival_us: unzigzag(arrival) };
        Some(Self { epoch, end, is_closed: closed != 0, checkpoint, edits_from, segments, floors })
    }

    /// Two copies, each padded, so that the file seldom has to grow.
    pub fn encode(&self) -> Vec<u8> {
        let mut copy = [&MAGIC[..], &[0; 4]].concat();
        self.put(&mut copy);
        let length = (copy.len() + 4).next_power_of_two().max(COPY_BYTES_MIN);
        copy[8..12].copy_from_slice(&(length as u32).to_le_bytes());
        copy.extend_from_slice(&vec![0; length - 4 - copy.len()]);
        with_checksum(copy).repeat(2)
    }

    /// What either copy says, and the bytes that are damaged.
    pub fn decode(bytes: &[u8]) -> (Option<Self>, Option<Range<u64>>) {
        let copy = |bytes: &[u8]| {
            let length = u32::from_le_bytes(take_array(&mut bytes.strip_prefix(MAGIC)?)?);
            Self::take(&mut checked(bytes.get(..length as usize)?)?.get(12..)?)
        };
        let (half, all) = (bytes.len() as u64 / 2, bytes.len() as u64);
        match (copy(bytes), copy(&bytes[half as usize..])) {
            (Some(first), second) => (Some(first), second.is_none().then_some(half..all)),
            (None, Some(second)) => (Some(second), Some(0..half)),
            (None, None) => (None, Some(0..all)),
        }
    }
}
