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

/// Words that one field can have. The last bit stands for any other text.
pub(crate) const WORDS_MAX: usize = 63;

/// One value of the event.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reading {
    /// A rank in the first, or 16 bytes of text in both.
    pub words: [u64; 2],
    /// For lists of words, the one bit of the word that the value is.
    bit: u64,
}

impl Reading {
    #[inline]
    pub fn of_rank(rank: u64) -> Self {
        Self { words: [rank, 0], bit: 0 }
    }

    #[inline]
    pub fn of_word(word: usize) -> Self {
        Self { words: [0, 0], bit: 1 << word }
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
/// The place of the [`Found`] then has how many operations it guards.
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

/// How the program at hand stands, between two operations.
///
/// Its low bits are a shift. An operation and its outcome select a word that has the next standing
/// for each present one, so the only work that waits for the operation before is one shift.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Standing(u32);

impl Standing {
    /// Every clause so far holds, and nothing yet of the present one.
    const OPEN: u32 = 0;
    const FAILED: u32 = 8;
    /// An operation of the present clause holds.
    const SATISFIED: u32 = 16;
    /// Beside `OPEN`: the last operation ended a program, and that matched.
    const MATCHED: u32 = 32;
    /// These two make an index into [`Self::NEXT`], with an operation's flags.
    const FITS: u64 = 1;
    const KNOWN: u64 = 2;

    const NEXT: [u32; 256] = {
        let mut words = [0; 256];
        let mut index = 0;
        while index < words.len() {
            let bits = index as u64;
            let holds =
                bits & Self::KNOWN != 0 && (bits & Self::FITS != 0) != (bits & NEGATED != 0);
            words[index] = (Self::next(bits, holds) << Self::OPEN)
                | (if bits & ENDS_PROGRAM != 0 { Self::OPEN } else { Self::FAILED }
                    << Self::FAILED)
                | (Self::next(bits, true) << Self::SATISFIED);
            index += 1;
        }
        words
    };

    /// What follows an operation with these flags, in a program that has not failed before.
    const fn next(flags: u64, is_satisfied: bool) -> u32 {
        match (flags & ENDS_PROGRAM != 0, flags & CLAUSE_GOES_ON != 0, is_satisfied) {
            (true, _, true) => Self::OPEN | Self::MATCHED,
            (false, true, true) => Self::SATISFIED,
            (false, false, false) => Self::FAILED,
            _ => Self::OPEN,
        }
    }

    #[inline(always)]
    pub fn after(self, op: &Op, is_known: bool, fits: bool) -> Self {
        let outcome = u64::from(is_known) * Self::KNOWN + u64::from(fits) * Self::FITS;
        let flags = op.head & (NEGATED | CLAUSE_GOES_ON | ENDS_PROGRAM);
        Self(Self::NEXT[(flags + outcome) as usize].wrapping_shr(self.0))
    }

    #[inline(always)]
    pub fn has_matched(self) -> bool {
        self.0 & Self::MATCHED != 0
    }

    /// Whether the next operation can change the outcome.
    #[inline(always)]
    pub fn is_open(self) -> bool {
        self.0 & (Self::FAILED | Self::SATISFIED) == 0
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

    pub fn guarding(self, count: usize) -> Self {
        Self { head: self.head | GUARD | ((count as u64) << FOUND_SHIFT), ..self }
    }

    /// For a guard, how many of the operations after it matter only if it holds.
    #[inline(always)]
    pub fn guarded(&self) -> Option<usize> {
        (self.head & GUARD != 0).then_some(self.found().bits() as usize)
    }

    /// Undoes [`Self::end_program`] and [`Self::guarding`].
    pub fn plain(self) -> Self {
        Self { head: self.head & !(ENDS_PROGRAM | GUARD | (ID_MASK << FOUND_SHIFT)), ..self }
    }
}

pub(crate) fn clauses(program: &[Op]) -> impl Iterator<Item = &[Op]> {
    program.split_inclusive(|op| !op.clause_goes_on())
}
