//! The file that makes a folder a store: its format, its identity and its salt, twice over.

use super::{FORMAT, checked, take_array, with_checksum};
use crate::Identity;
use std::ops::Range;

const MAGIC: &[u8; 8] = b"TIDINGS\n";
const COPY_BYTES: usize = 64;

#[derive(Debug)]
pub enum Found {
    Store { identity: Identity, salt: u64, damaged: Option<Range<u64>> },
    Newer(u32),
    Damaged,
    Foreign,
}

pub fn encode(identity: Identity, salt: u64) -> Vec<u8> {
    let (format, incarnation) = (FORMAT.to_le_bytes(), identity.incarnation.to_le_bytes());
    let fields = [&MAGIC[..], &format, &incarnation, &identity.secret, &salt.to_le_bytes()];
    with_checksum(fields.concat()).repeat(2)
}

fn take_format(input: &mut &[u8]) -> Option<u32> {
    *input = input.strip_prefix(MAGIC)?;
    take_array(input).map(u32::from_le_bytes)
}

pub fn decode(bytes: &[u8]) -> Found {
    let copy = |at: usize| {
        let input = &mut checked(bytes.get(at..at + COPY_BYTES)?)?;
        let format = take_format(input)?;
        let incarnation = u64::from_le_bytes(take_array(input)?);
        let identity = Identity { incarnation, secret: take_array(input)? };
        Some((format, identity, u64::from_le_bytes(take_array(input)?)))
    };
    let (first, second) = (copy(0), copy(COPY_BYTES));
    let half = COPY_BYTES as u64;
    let damaged = first.map_or(Some(0..half), |_| second.is_none().then_some(half..2 * half));
    match (first.or(second), take_format(&mut &bytes[..])) {
        (Some((FORMAT, identity, salt)), _) => Found::Store { identity, salt, damaged },
        (Some((format, ..)), _) | (None, Some(format)) if format > FORMAT => Found::Newer(format),
        (None, None) if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) => {
            Found::Foreign
        }
        _ => Found::Damaged,
    }
}
