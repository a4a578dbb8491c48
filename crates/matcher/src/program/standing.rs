//! Following `AND` and `OR` through a run of operations, with no branch.

use super::{CLAUSE_GOES_ON, ENDS_PROGRAM, NEGATED, Op};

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
