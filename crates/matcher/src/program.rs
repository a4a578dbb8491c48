//! A filter as a run of operations of one size and one form, so that a bucket's programs can be
//! tried with no branch that depends on the event. Mispredicted branches would cost far more than
//! the operations that they save.
//!
//! A program is an `AND` of clauses, and a clause an `OR` of operations. An operation compares two
//! words of constants with a [`Reading`] of the event, taken on a [`crate::tables::Lane`].
//!
//! `NOT` is pushed down to the operations, each of which asks for true or for false. That leaves two
//! values in place of three: unknown is neither.

use std::ops::RangeInclusive;

/// The most text that an operation holds.
pub(crate) const TEXT_BYTES_MAX: usize = 16;
/// Follows the end of a text in a reading. It is never part of UTF-8.
pub(crate) const TEXT_END: u8 = 0xFF;

/// One value of the event, as a rank in the first word or as 16 bytes of text in both.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reading(pub [u64; 2]);

impl Reading {
    #[inline]
    pub fn of_rank(rank: u64) -> Self {
        Self([rank, 0])
    }

    #[inline]
    pub fn of_start(text: &[u8]) -> Self {
        let word = |bytes: &[u8]| match *bytes {
            [a, b, c, d, e, f, g, h, ..] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            // Two pieces that overlap cover any length without a loop.
            [a, b, c, d, ..] if let [.., e, f, g, h] = *bytes => {
                let (head, tail) =
                    (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, h]));
                u64::from(head)
                    | (u64::from(tail) << (8 * (bytes.len() - 4)))
                    | (!0 << (8 * bytes.len()))
            }
            _ => bytes.iter().rfold(!0, |word, byte| (word << 8) | u64::from(*byte)),
        };
        Self([word(text), word(text.get(8..).unwrap_or_default())])
    }

    /// The last bytes, last first.
    pub fn of_end(text: &[u8]) -> Self {
        let mut bytes = [TEXT_END; TEXT_BYTES_MAX];
        bytes.iter_mut().zip(text.iter().rev()).for_each(|(slot, byte)| *slot = *byte);
        Self::of_start(&bytes)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Op {
    /// From the top: the lane, a [`Found`], three flags, and the length of the text or 0 for a range.
    head: u64,
    /// A range's start and width, or text.
    words: [u64; 2],
}

const LENGTH: u64 = 0x1F;
const NEGATED: u64 = 1 << 5;
const CLAUSE_GOES_ON: u64 = 1 << 6;
const ENDS_PROGRAM: u64 = 1 << 7;
const FOUND_SHIFT: u32 = 8;
const LANE_SHIFT: u32 = 36;
/// Of lanes, and of terms with their flag. Memory runs out long before either does.
const ID_MASK: u64 = (1 << 28) - 1;

/// By length: which bits of the two words are compared, and which of the second are a width.
static MASKS: [[u64; 4]; 32] = {
    let mut masks = [[!0, 0, !0, 0]; 32];
    let mut length = 1;
    while length <= TEXT_BYTES_MAX {
        let bits = u128::MAX >> (8 * (TEXT_BYTES_MAX - length));
        masks[length] = [bits as u64, (bits >> 64) as u64, 0, 0];
        length += 1;
    }
    masks
};

/// A term that matched, and whether it is in several buckets and so may be found again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Found(u32);

impl Found {
    pub fn new(term: u32, may_repeat: bool) -> Self {
        Self((term << 1) | u32::from(may_repeat))
    }

    #[inline]
    pub fn term(self) -> u32 {
        self.0 >> 1
    }

    #[inline]
    pub fn may_repeat(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What an operation compares with.
#[derive(Debug)]
pub(crate) enum Constant {
    Ranks(RangeInclusive<u64>),
    /// As it stands in a reading.
    Text(Vec<u8>),
}

impl Op {
    /// The range must not be empty.
    pub fn range(lane: u32, ranks: RangeInclusive<u64>, negated: bool) -> Self {
        Self::new(lane, 0, [*ranks.start(), ranks.end() - ranks.start()], negated)
    }

    /// Compares the first `length` bytes of `text`, which is from 1 to [`TEXT_BYTES_MAX`].
    pub fn text(lane: u32, text: Reading, length: usize, negated: bool) -> Self {
        let [first, second, ..] = MASKS[length];
        Self::new(lane, length, [text.0[0] & first, text.0[1] & second], negated)
    }

    fn new(lane: u32, length: usize, words: [u64; 2], negated: bool) -> Self {
        assert!(u64::from(lane) <= ID_MASK, "too many distinct conditions");
        let head =
            (u64::from(lane) << LANE_SHIFT) | length as u64 | if negated { NEGATED } else { 0 };
        Self { head, words }
    }

    /// Whether the reading is in the range or has the text, whichever answer is asked for.
    #[inline(always)]
    pub fn fits(&self, Reading([first, second]): Reading) -> bool {
        let [first_mask, second_mask, width_mask, _] = MASKS[(self.head & LENGTH) as usize];
        ((first & first_mask).wrapping_sub(self.words[0]) <= self.words[1] & width_mask)
            & ((second ^ self.words[1]) & second_mask == 0)
    }

    pub fn constant(&self) -> Constant {
        let [first, second] = self.words;
        match (self.head & LENGTH) as usize {
            0 => Constant::Ranks(first..=first + second),
            length => Constant::Text(
                [first, second].map(u64::to_le_bytes).as_flattened()[..length].to_vec(),
            ),
        }
    }

    #[inline(always)]
    pub fn lane(&self) -> u32 {
        (self.head >> LANE_SHIFT) as u32
    }

    #[inline(always)]
    pub fn is_negated(&self) -> bool {
        self.head & NEGATED != 0
    }

    #[inline(always)]
    pub fn clause_goes_on(&self) -> bool {
        self.head & CLAUSE_GOES_ON != 0
    }

    pub fn continue_clause(&mut self) {
        self.head |= CLAUSE_GOES_ON;
    }

    #[inline(always)]
    pub fn ends_program(&self) -> bool {
        self.head & ENDS_PROGRAM != 0
    }

    /// Of an operation that ends a program.
    #[inline(always)]
    pub fn found(&self) -> Found {
        Found(((self.head >> FOUND_SHIFT) & ID_MASK) as u32)
    }

    pub fn end_program(&mut self, found: Found) {
        assert!(u64::from(found.0) <= ID_MASK, "too many distinct subscriptions");
        self.head |= ENDS_PROGRAM | (u64::from(found.0) << FOUND_SHIFT);
    }

    /// Undoes [`Self::end_program`].
    pub fn plain(self) -> Self {
        Self { head: self.head & !(ENDS_PROGRAM | (ID_MASK << FOUND_SHIFT)), ..self }
    }
}

pub(crate) fn clauses(program: &[Op]) -> impl Iterator<Item = &[Op]> {
    program.split_inclusive(|op| !op.clause_goes_on())
}

/// Where a term's program is among a bucket's.
pub(crate) fn position(ops: &[Op], term: u32) -> Option<std::ops::Range<usize>> {
    let last = ops.iter().position(|op| op.ends_program() && op.found().term() == term)?;
    let first = ops[..last].iter().rposition(Op::ends_program).map_or(0, |before| before + 1);
    Some(first..last + 1)
}
