//! Trying programs on the event at hand.

use super::Search;
use super::cells::Shape;
use crate::key;
use crate::program::{self, Found, Op, Reading};
use crate::tables::{Aspect, Lane};
use tidings_filter::Truth;
use tidings_filter::eval::{Scalar, Scope};

/// What a lane read in the event at hand.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Taken {
    /// It counts only if this is the search's round.
    round: u32,
    /// If not, every test of it is unknown.
    is_known: bool,
    reading: Reading,
}

/// How far a run through a bucket has come.
#[derive(Clone, Copy)]
struct Run {
    /// Every clause so far of this program holds.
    all: bool,
    /// Some operation so far of this clause holds.
    any: bool,
    found: usize,
}

impl Run {
    /// Every term is written down, and only those that match are counted.
    #[inline(always)]
    fn step(&mut self, op: &Op, holds: bool, found: &mut [Found]) {
        self.any |= holds;
        self.all &= self.any | op.clause_goes_on();
        self.any &= op.clause_goes_on();
        found[self.found] = op.found();
        self.found += usize::from(self.all & op.ends_program());
        self.all |= op.ends_program();
    }
}

impl<'a> Search<'a> {
    /// Puts the terms that match in `found` after its first `count`, and gives the new count.
    /// There must be room for one more for each operation.
    #[inline(always)]
    pub(super) fn try_all(&mut self, ops: &[Op], found: &mut [Found], count: usize) -> usize {
        let mut run = Run { all: true, any: false, found: count };
        let mut ops = match ops {
            [guard, rest @ ..] if let Some(count) = guard.guarded() => {
                rest[if self.test(guard) { 0 } else { count }..].iter()
            }
            _ => ops.iter(),
        };
        loop {
            let (lanes, round) = (&self.work.lanes[..], self.work.round);
            let op = loop {
                let Some(op) = ops.next() else { return run.found };
                let taken = &lanes[op.lane() as usize];
                if taken.round != round {
                    break op;
                }
                run.step(op, taken.is_known & (op.fits(taken.reading) != op.is_negated()), found);
            };
            let matters = run.all && !run.any;
            run.step(op, self.take_and_test(op, matters), found);
        }
    }

    /// Tests an operation whose lane has no reading yet. A condition is evaluated only if it `matters`.
    #[inline(never)]
    fn take_and_test(&mut self, op: &Op, matters: bool) -> bool {
        let of_truth = |truth| {
            (truth != Truth::Unknown).then_some(Reading::of_rank((truth == Truth::True).into()))
        };
        let reading = match self.tables.lane(op.lane()) {
            Lane::Value { field, aspect } => {
                let cell = self.cell(*field);
                match cell.shape {
                    Shape::Single => self.values[cell.range()]
                        .first()
                        .and_then(|value| self.read(*field, *aspect, value)),
                    // An array has no one reading, so each operation on it comes here.
                    _ if self.is_fanned(*field) => {
                        return matters && self.test_each(op, *field, *aspect);
                    }
                    _ => None,
                }
            }
            _ if !matters => return false,
            Lane::Always => of_truth(Truth::True),
            Lane::Test { field, test } => of_truth(self.truth(*field, |value| test.check(value))),
            Lane::Near { field, ball } => {
                of_truth(self.may_be_near(*field, ball.map(f64::from_bits)).into())
            }
            Lane::Plain { expr, .. } => of_truth(expr.evaluate(Scope::of(self.view))),
            Lane::Program(ops) => of_truth(
                program::clauses(ops).all(|clause| clause.iter().any(|op| self.test(op))).into(),
            ),
        };
        let taken = Taken {
            round: self.work.round,
            is_known: reading.is_some(),
            reading: reading.unwrap_or_default(),
        };
        self.work.lanes[op.lane() as usize] = taken;
        taken.is_known & (op.fits(taken.reading) != op.is_negated())
    }

    fn test(&mut self, op: &Op) -> bool {
        match self.work.lanes[op.lane() as usize] {
            taken if taken.round == self.work.round => {
                taken.is_known && op.fits(taken.reading) != op.is_negated()
            }
            _ => self.take_and_test(op, true),
        }
    }

    fn test_each(&mut self, op: &Op, field: u32, aspect: Aspect) -> bool {
        let range = self.cell(field).range();
        let fits = |value| self.read(field, aspect, value).is_some_and(|reading| op.fits(reading));
        self.values[range].iter().any(fits) != op.is_negated()
    }

    fn truth(&mut self, field: u32, check: impl Fn(Scalar<'a>) -> Truth) -> Truth {
        let is_fanned = self.is_fanned(field);
        let range = self.cell(field).range();
        match &self.values[range] {
            values if is_fanned => values.iter().any(|value| check(*value) == Truth::True).into(),
            [value] => check(*value),
            _ => Truth::Unknown,
        }
    }

    fn may_be_near(&mut self, field: u32, [x, y, z, reach]: [f64; 4]) -> bool {
        let cell = self.cell(field);
        let is_near =
            |[a, b, c]: &[f64; 3]| (a - x).powi(2) + (b - y).powi(2) + (c - z).powi(2) <= reach;
        cell.shape == Shape::Unexplored || self.work.places[cell.range()].iter().any(is_near)
    }

    #[inline(always)]
    fn read(&self, field: u32, aspect: Aspect, value: &Scalar<'_>) -> Option<Reading> {
        Some(match aspect {
            Aspect::Number => Reading::of_rank(key::rank_number(value.number()?.to_f64())),
            Aspect::Bool => Reading::of_rank(value.boolean()?.into()),
            Aspect::Start => Reading::of_start(value.text()?.as_bytes()),
            Aspect::End => Reading::of_end(value.text()?.as_bytes()),
            Aspect::Word => {
                Reading::of_word(value.text()?.as_bytes(), &self.tables.field(field).words)
            }
        })
    }
}
