//! The bytes that the store writes, as `docs/storage.md` sets them out. Nothing here does any I/O.

pub mod frame;
pub mod gist;
pub mod identity;
pub mod index;
pub mod manifest;
pub mod piece;
pub mod summary;

use tidings_event::wire::{put_varint, take_varint};

/// The version of the stored format.
pub const FORMAT: u32 = 1;

/// A point between two commits in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
}

impl Place {
    pub fn put(self, out: &mut Vec<u8>) {
        put_varints(out, [self.segment, self.offset]);
    }

    pub fn take(input: &mut &[u8]) -> Option<Self> {
        take_varints(input).map(|[segment, offset]| Self { segment, offset })
    }
}

/// Makes numbers near zero small, whatever their sign.
#[inline]
pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

pub fn put_varints<const N: usize>(out: &mut Vec<u8>, values: [u64; N]) {
    values.into_iter().for_each(|value| put_varint(out, value));
}

pub fn take_varints<const N: usize>(input: &mut &[u8]) -> Option<[u64; N]> {
    let mut values = [0; N];
    for value in &mut values {
        *value = take_varint(input)?;
    }
    Some(values)
}

/// Takes a count, and then so many items.
pub fn take_list<T, List: FromIterator<T>>(
    input: &mut &[u8],
    mut item: impl FnMut(&mut &[u8]) -> Option<T>,
) -> Option<List> {
    (0..take_varint(input)?).map(|_| item(input)).collect()
}

#[inline]
pub fn take_array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

/// Adds the checksum of all the bytes to their end.
pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The bytes before their checksum, if it is right.
pub fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (bytes, sum) = bytes.split_last_chunk()?;
    (crc32fast::hash(bytes) == u32::from_le_bytes(*sum)).then_some(bytes)
}
