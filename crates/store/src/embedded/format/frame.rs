//! A segment's header, and the frames that follow it: the unit of checksums.

use super::{FORMAT, take_array, with_checksum};
use crate::End;
use crate::embedded::folder::SegmentId;
use std::ops::Range;

pub const SEGMENT_HEADER_BYTES: u64 = 32;
pub const HEADER_BYTES: usize = 36;
/// Opens every frame, so that a search for the next one is quick.
const MARK: [u8; 2] = [0xF7, 0x1D];

/// The kinds of frame. A reader passes over one that it doesn't know.
pub const ENTRIES: u8 = 1;
pub const EDITS: u8 = 2;
/// A copy of a commit's only frame of edits, which comes first in the commit.
pub const SPARE_EDITS: u8 = 3;

/// The flag of a commit's last frame.
pub const ENDS_COMMIT: u8 = 1;
/// The flag of a commit's first frame of edits.
pub const OPENS_EDITS: u8 = 2;

pub fn segment_header(id: SegmentId) -> Vec<u8> {
    let (number, generation) = (id.number.to_le_bytes(), id.generation.to_le_bytes());
    with_checksum([&b"TIDELOG\n"[..], &FORMAT.to_le_bytes(), &number, &generation].concat())
}

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub kind: u8,
    pub flags: u8,
    /// Where the commit's first frame is.
    pub commit_offset: u64,
    pub end: End,
}

/// What a header's checksum covers besides the header. Publishers don't know it, so no event's body
/// passes for a frame, and neither does a true frame anywhere but in its own place.
#[derive(Debug, Clone, Copy)]
pub struct Salt(u32);

impl Salt {
    pub fn new(store_salt: u64, id: SegmentId) -> Self {
        let parts = [store_salt, id.number, id.generation].map(u64::to_le_bytes);
        Self(crc32fast::hash(parts.as_flattened()))
    }

    fn checksum(self, offset: u64, fields: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        hasher.update(&offset.to_le_bytes());
        hasher.update(fields);
        hasher.finalize().to_le_bytes()
    }

    /// Fills in the header of a frame that has room for one before its payload.
    pub fn finish(self, frame: &mut [u8], offset: u64, header: Header) {
        let (head, payload) = frame.split_at_mut(HEADER_BYTES);
        head[..2].copy_from_slice(&MARK);
        head[2..4].copy_from_slice(&[header.kind, header.flags]);
        head[4..8].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        head[8..12].copy_from_slice(&((offset - header.commit_offset) as u32).to_le_bytes());
        head[12..20].copy_from_slice(&header.end.sequence.to_le_bytes());
        head[20..28].copy_from_slice(&header.end.arrival_us.to_le_bytes());
        head[28..32].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let sum = self.checksum(offset, &head[..32]);
        head[32..].copy_from_slice(&sum);
    }

    /// The header at the start of `bytes`, and its payload's length and checksum.
    fn header(self, bytes: &[u8], offset: u64) -> Option<(Header, usize, u32)> {
        let (fields, sum) = bytes.get(..HEADER_BYTES)?.split_at(32);
        let input = &mut fields.strip_prefix(&MARK)?;
        if self.checksum(offset, fields) != sum {
            return None;
        }
        let [kind, flags] = take_array(input)?;
        let length = u32::from_le_bytes(take_array(input)?) as usize;
        let commit_offset = offset.checked_sub(u32::from_le_bytes(take_array(input)?).into())?;
        let sequence = u64::from_le_bytes(take_array(input)?);
        let end = End { sequence, arrival_us: i64::from_le_bytes(take_array(input)?) };
        let header = Header { kind, flags, commit_offset, end };
        Some((header, length, u32::from_le_bytes(take_array(input)?)))
    }

    /// Divides `bytes`, which are from `offset` of the segment, into frames and what lies between.
    pub fn stretches(self, mut bytes: &[u8], mut offset: u64) -> impl Iterator<Item = Stretch<'_>> {
        std::iter::from_fn(move || {
            let (header, payload, length) = match self.header(bytes, offset) {
                Some((header, length, sum)) => {
                    let payload = bytes.get(HEADER_BYTES..HEADER_BYTES + length);
                    let payload = payload.filter(|payload| crc32fast::hash(payload) == sum);
                    (Some(header), payload, bytes.len().min(HEADER_BYTES + length))
                }
                None if bytes.is_empty() => return None,
                None => {
                    let next = memchr::memmem::find_iter(bytes, &MARK)
                        .find(|&at| self.header(&bytes[at..], offset + at as u64).is_some());
                    (None, None, next.unwrap_or(bytes.len()))
                }
            };
            let start = offset;
            (bytes, offset) = (&bytes[length..], offset + length as u64);
            Some(Stretch { bytes: start..offset, header, payload })
        })
    }
}

/// A frame, a frame with a damaged payload, or bytes that have no header.
#[derive(Debug)]
pub struct Stretch<'a> {
    pub bytes: Range<u64>,
    pub header: Option<Header>,
    pub payload: Option<&'a [u8]>,
}

impl Stretch<'_> {
    /// Whether it is of that kind, or might have been.
    pub fn may_be(&self, kind: u8) -> bool {
        self.header.is_none_or(|header| header.kind == kind)
    }

    pub fn has_flag(&self, flag: u8) -> bool {
        self.header.is_some_and(|header| header.flags & flag != 0)
    }
}
