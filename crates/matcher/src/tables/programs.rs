//! A bucket's programs, side by side. They are most of the index's memory, so both copies of the
//! tables share them, and a change makes new ones.
//!
//! Programs in one bucket mostly start with the same operation: the test that their key stands for.
//! It is then kept once, as a *guard* at the front, and the programs that it guards come next.

use crate::program::{Guard, Op};
use std::ops::Range;
use std::sync::Arc;

#[derive(Debug, Clone, Default)]
pub(crate) struct Programs(Option<Arc<[Op]>>);

fn each(ops: &[Op]) -> impl Iterator<Item = &[Op]> {
    ops.split_inclusive(Op::ends_program)
}

fn position(ops: &[Op], term: u32) -> Option<Range<usize>> {
    let last = ops.iter().position(|op| op.ends_program() && op.found().term() == term)?;
    let first = ops[..last].iter().rposition(Op::ends_program).map_or(0, |before| before + 1);
    Some(first..last + 1)
}

impl Programs {
    fn of(guard: Option<Op>, guarded: &[&[Op]], others: &[&[Op]]) -> Self {
        let count = guarded.iter().map(|ops| ops.len()).sum();
        let has_text = guarded.iter().chain(others).any(|ops| ops.iter().any(Op::has_text));
        let guard = guard.filter(|_| count > 0).map(|op| op.guarding(Guard { count, has_text }));
        let ops = [&[guard.as_slice()], guarded, others].concat().concat();
        Self((!ops.is_empty()).then(|| ops.into()))
    }

    #[inline]
    pub fn ops(&self) -> &[Op] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The guard, what it guards, and the other programs.
    fn parts(&self) -> (Option<Op>, &[Op], &[Op]) {
        match self.ops() {
            [guard, rest @ ..] if let Some(Guard { count, .. }) = guard.guard() => {
                (Some(guard.plain()), &rest[..count], &rest[count..])
            }
            others => (None, &[], others),
        }
    }

    pub fn with(&self, program: &[Op]) -> Self {
        let (guard, guarded, others) = self.parts();
        // An operation that ends its program differs from all others, by its term.
        let first =
            program.first().copied().filter(|op| !op.clause_goes_on() && !op.ends_program());
        let starts_alike = |other: &&[Op]| other.first() == first.as_ref();
        if first.is_some() && guard == first {
            Self::of(guard, &[guarded, &program[1..]], &[others])
        } else if guard.is_none() && each(others).any(|other| starts_alike(&other)) {
            let (alike, others): (Vec<_>, Vec<_>) =
                each(others).chain([program]).partition(starts_alike);
            Self::of(first, &alike.iter().map(|ops| &ops[1..]).collect::<Vec<_>>(), &others)
        } else {
            Self::of(guard, &[guarded], &[others, program])
        }
    }

    pub fn without(&self, term: u32) -> Self {
        let (guard, guarded, others) = self.parts();
        let around = |ops, gone: Range<usize>| {
            [<[Op]>::split_at(ops, gone.start).0, ops.split_at(gone.end).1]
        };
        match position(guarded, term) {
            Some(gone) => Self::of(guard, &around(guarded, gone), &[others]),
            None => Self::of(
                guard,
                &[guarded],
                &around(others, position(others, term).unwrap_or_default()),
            ),
        }
    }

    /// A term's program, as it was compiled.
    pub fn of_term(&self, term: u32) -> Option<impl Iterator<Item = Op>> {
        let (guard, guarded, others) = self.parts();
        let (guard, ops) = match position(guarded, term) {
            Some(range) => (guard, &guarded[range]),
            None => (None, &others[position(others, term)?]),
        };
        Some(guard.into_iter().chain(ops.iter().map(|op| op.plain())))
    }
}
