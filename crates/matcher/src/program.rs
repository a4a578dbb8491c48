//! A filter as a few bytes: operations that must all hold. A bucket's programs lie side by side, so
//! trying a candidate touches no other memory.
//!
//! `NOT` is pushed down to the tests, each of which asks for true or for false. That leaves two
//! values in place of three: unknown is neither.

/// An operation starts with four bytes: this, whether it asks for false, and an argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    /// The argument of these is a field. One double follows.
    Equals,
    AtLeast,
    AtMost,
    /// Two doubles follow.
    Between,
    /// A length byte and text follow.
    Is,
    StartsWith,
    EndsWith,
    Contains,
    /// Four singles follow: a unit vector and a squared chord. It only rules places out.
    Near,
    /// The argument is a [`crate::tables::Shared`].
    Shared,
    /// The argument is the length of the branches that follow, each a `Branch`.
    Or,
    /// The argument is the length of the program that follows.
    Branch,
}

const OPS: [Op; 16] = {
    use Op::*;
    [
        Equals, AtLeast, AtMost, Between, Is, StartsWith, EndsWith, Contains, Near, Shared, Or,
        Branch, Branch, Branch, Branch, Branch,
    ]
};

pub(crate) const TEXT_BYTES_MAX: usize = u8::MAX as usize;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Head {
    pub op: Op,
    pub negated: bool,
    pub argument: u32,
}

impl Head {
    pub fn write(self, out: &mut Vec<u8>) {
        let word = self.op as u32 | (u32::from(self.negated) << 4) | (self.argument << 5);
        out.extend(word.to_le_bytes());
    }
}

/// The unread rest of a program.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    #[inline(always)]
    pub fn head(&mut self) -> Option<Head> {
        let word = u32::from_le_bytes(self.array()?);
        Some(Head { op: OPS[word as usize & 15], negated: word & 16 != 0, argument: word >> 5 })
    }

    #[inline(always)]
    pub fn double(&mut self) -> f64 {
        f64::from_le_bytes(self.array().unwrap_or_default())
    }

    #[inline(always)]
    pub fn single(&mut self) -> f64 {
        f32::from_le_bytes(self.array().unwrap_or_default()).into()
    }

    #[inline(always)]
    pub fn bytes(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).unwrap_or_default()
    }

    #[inline(always)]
    pub fn text(&mut self) -> &'a [u8] {
        let [length] = self.array().unwrap_or_default();
        self.bytes(length.into())
    }
}

/// What a program holds on to, and gives up when it goes.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Held {
    Field(u32),
    Shared(u32),
}

pub(crate) fn held_by(program: &[u8]) -> impl Iterator<Item = Held> {
    let mut cursor = Cursor(program);
    std::iter::from_fn(move || {
        loop {
            let Head { op, argument, .. } = cursor.head()?;
            match op {
                Op::Or | Op::Branch => continue,
                Op::Shared => return Some(Held::Shared(argument)),
                Op::Equals | Op::AtLeast | Op::AtMost => cursor.bytes(8),
                Op::Between | Op::Near => cursor.bytes(16),
                Op::Is | Op::StartsWith | Op::EndsWith | Op::Contains => cursor.text(),
            };
            return Some(Held::Field(argument));
        }
    })
}

/// A term in a bucket: its id, whether it is in other buckets too, and its program.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub term: u32,
    pub elsewhere: bool,
    pub program: &'a [u8],
}

impl<'a> Entry<'a> {
    pub const PROGRAM_BYTES_MAX: usize = u8::MAX as usize;
    pub const HEAD_BYTES: usize = 5;

    pub fn encode(self) -> Vec<u8> {
        let word = (self.term << 1) | u32::from(self.elsewhere);
        [&word.to_le_bytes()[..], &[self.program.len() as u8], self.program].concat()
    }

    #[inline(always)]
    pub fn all(entries: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut cursor = Cursor(entries);
        std::iter::from_fn(move || {
            let word = u32::from_le_bytes(cursor.array()?);
            Some(Self { term: word >> 1, elsewhere: word & 1 == 1, program: cursor.text() })
        })
    }
}
