//! A sealed segment's index and gist as a file, which spares a start from reading the segment.

use super::gist::Gist;
use super::index::{Amount, Block, Index, Tally};
use super::{checked, put_varints, take_list, take_varints, unzigzag, with_checksum, zigzag};
use crate::ChannelId;
use crate::embedded::folder::SegmentId;

const MAGIC: &[u8; 8] = b"TIDESUM\n";

pub fn encode(id: SegmentId, index: &Index, gist: &Gist) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    let out = &mut bytes;
    let Index { length, ref sequences, edits_end, entries_bytes, .. } = *index;
    put_varints(out, [id.number, id.generation]);
    put_varints(out, [length, sequences.start, sequences.end, edits_end, entries_bytes]);
    put_varints(out, [index.blocks.len() as u64]);
    for Block { bytes, sequences, last_arrival_us } in &index.blocks {
        put_varints(out, [bytes.start, bytes.end, sequences.start, sequences.end]);
        put_varints(out, [zigzag(*last_arrival_us)]);
    }
    put_varints(out, [index.tallies.len() as u64]);
    for (channel, tally) in &index.tallies {
        put_varints(out, [channel.0.into(), tally.amount.events, tally.amount.bytes]);
        put_varints(out, [tally.sequences.start, tally.sequences.end, tally.last_entry]);
        put_varints(out, [tally.first_arrival_us, tally.last_arrival_us].map(zigzag));
    }
    gist.put(out);
    with_checksum(bytes)
}

pub fn decode(id: SegmentId, bytes: &[u8]) -> Option<(Index, Gist)> {
    let input = &mut checked(bytes)?.strip_prefix(MAGIC)?;
    take_varints(input).filter(|&found| found == [id.number, id.generation])?;
    let [length, from, until, edits_end, entries_bytes] = take_varints(input)?;
    let blocks = take_list(input, |input| {
        let [start, end, from, until, arrival] = take_varints(input)?;
        Some(Block {
            bytes: start..end,
            sequences: from..until,
            last_arrival_us: unzigzag(arrival),
        })
    })?;
    let tallies = take_list(input, |input| {
        let [channel, events, bytes, from, until, last_entry] = take_varints(input)?;
        let [first_arrival_us, last_arrival_us] = take_varints(input)?.map(unzigzag);
        let (amount, sequences) = (Amount { events, bytes }, from..until);
        let tally = Tally { amount, sequences, last_entry, first_arrival_us, last_arrival_us };
        Some((ChannelId(channel.try_into().ok()?), tally))
    })?;
    let index = Index { length, sequences: from..until, edits_end, entries_bytes, blocks, tallies };
    Some((index, Gist::take(input)?))
}
