//! A filter as a run of operations of one size and one form, so that a bucket's programs can be
//! tried with no branch that depends on the event. Mispredicted branches would cost far more than
//! the operations that they save.
//!
//! A program is an `AND` of clauses, and a clause an `OR` of operations. An operation compares two
//! words of constants with a [`Reading`] of the event, taken on a [`crate::tables::Lane`].
//!
//! `NOT` is pushed down to the operations, each of which asks for true or for false. That leaves two
//! values in place of three: unknown is neither.

mod standing;

pub(crate) use standing::Standing;

use std::ops::RangeInclusive;

/// The most text that an operation holds.
pub(crate) const TEXT_BYTES_MAX: usize = 16;
/// Follows the end of a text in a reading. It is never part of UTF-8.
pub(crate) const TEXT_END: u8 = 0xFF;

/// Words that one field can have. The last bit stands for any other text.
pub(crate) const WORDS_MAX: usize = 63;

/// One value of the event.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reading {
    /// A rank in the first, or 16 bytes of text in both.
    pub words: [u64; 2],
    /// The bit of the word that the value is, or those of the prefixes that it lacks. An operation
    /// has the bits that must not be among them.
    bit: u64,
}

impl Reading {
    #[inline]
    pub fn of_rank(rank: u64) -> Self {
        Self { words: [rank, 0], bit: 0 }
    }

    #[inline]
    pub fn of_bits(bits: u64) -> Self {
        Self { words: [0, 0], bit: bits }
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
        Self { words: [word(text), word(text.get(8..).unwrap_or_default())], bit: 0 }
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
    /// From the top: the lane, a [`Found`], flags, and the length of the text or else 0.
    head: u64,
    /// A range's start and width, text, or 0 and the bits of the words that are not in a list.
    words: [u64; 2],
}

const LENGTH: u64 = 0x1F;
const NEGATED: u64 = 1 << 5;
const CLAUSE_GOES_ON: u64 = 1 << 6;
const ENDS_PROGRAM: u64 = 1 << 7;
/// The place of the [`Found`] then has a [`Guard`].
const GUARD: u64 = 1 << 8;
const FOUND_SHIFT: u32 = 9;
const LANE_SHIFT: u32 = 37;
/// There can be 134 million terms and as many lanes, which would take over 30 GB.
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

/// A term that matched, and whether it is in several buckets and so may be found again. It is just
/// the head of the term's last operation, which is quicker to copy than to take apart.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Found(u64);

impl Found {
    pub fn new(term: u32, may_repeat: bool) -> Self {
        assert!(u64::from(term) <= ID_MASK / 2, "too many distinct subscriptions");
        Self(((u64::from(term) << 1) | u64::from(may_repeat)) << FOUND_SHIFT)
    }

    #[inline]
    fn bits(self) -> u32 {
        ((self.0 >> FOUND_SHIFT) & ID_MASK) as u32
    }

    #[inline]
    pub fn term(self) -> u32 {
        self.bits() >> 1
    }

    #[inline]
    pub fn may_repeat(self) -> bool {
        self.bits() & 1 == 1
    }
}

/// What a guard says of the operations after it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Guard {
    /// How many matter only if it holds.
    pub count: usize,
    /// Whether any at all has text.
    pub has_text: bool,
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
        Self::new(lane, length, [text.words[0] & first, text.words[1] & second], negated)
    }

    pub fn list(lane: u32, bits: u64, negated: bool) -> Self {
        Self::new(lane, 0, [0, !bits], negated)
    }

    /// Of an operation that [`Self::list`] made.
    pub fn listed(&self) -> u64 {
        !self.words[1]
    }

    fn new(lane: u32, length: usize, words: [u64; 2], negated: bool) -> Self {
        assert!(u64::from(lane) <= ID_MASK / 2, "too many distinct conditions");
        let head =
            (u64::from(lane) << LANE_SHIFT) | length as u64 | if negated { NEGATED } else { 0 };
        Self { head, words }
    }

    /// Whether the reading is in the range or the list or has the text, whichever answer is asked for.
    #[inline(always)]
    pub fn fits(&self, Reading { words: [first, second], bit }: Reading) -> bool {
        let [first_mask, second_mask, width_mask, _] = MASKS[(self.head & LENGTH) as usize];
        ((first & first_mask).wrapping_sub(self.words[0]) <= self.words[1] & width_mask)
            & ((second ^ self.words[1]) & (second_mask | bit) == 0)
    }

    /// [`Self::fits`], in half the instructions, for an operation that has no text.
    #[inline(always)]
    pub fn fits_without_text(&self, reading: &Reading) -> bool {
        (reading.words[0].wrapping_sub(self.words[0]) <= self.words[1])
            & (self.words[1] & reading.bit == 0)
    }

    pub fn has_text(&self) -> bool {
        self.head & LENGTH != 0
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
        Found(self.head)
    }

    pub fn end_program(&mut self, found: Found) {
        self.head |= ENDS_PROGRAM | found.0;
    }

    pub fn guarding(self, Guard { count, has_text }: Guard) -> Self {
        let bits = ((count as u64) << 1) | u64::from(has_text);
        Self { head: self.head | GUARD | (bits << FOUND_SHIFT), ..self }
    }

    #[inline(always)]
    pub fn guard(&self) -> Option<Guard> {
        let bits = self.found().bits();
        (self.head & GUARD != 0)
            .then_some(Guard { count: bits as usize >> 1, has_text: bits & 1 == 1 })
    }

    /// Undoes [`Self::end_program`] and [`Self::guarding`].
    pub fn plain(self) -> Self {
        Self { head: self.head & !(ENDS_PROGRAM | GUARD | (ID_MASK << FOUND_SHIFT)), ..self }
    }
}

pub(crate) fn clauses(program: &[Op]) -> impl Iterator<Item = &[Op]> {
    program.split_inclusive(|op| !op.clause_goes_on())
}
