//! Trying programs on the event at hand.

use super::cells::Shape;
use super::{Search, Work};
use crate::key;
use crate::program::{self, Found, Guard, Op, Reading, Standing};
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

impl Taken {
    #[inline(always)]
    fn set(&mut self, round: u32, reading: Option<Reading>) {
        (self.round, self.is_known) = (round, reading.is_some());
        if let Some(reading) = reading {
            self.reading = reading;
        }
    }

    #[inline(always)]
    fn passes(&self, op: &Op) -> bool {
        self.is_known & (op.fits(self.reading) != op.is_negated())
    }
}

/// The hottest loop of all, apart so that it has the registers to itself. It stops at an operation
/// whose lane has no reading yet, and gives the rest from there.
#[inline(never)]
fn run_while_taken<'o, const HAS_TEXT: bool>(
    mut ops: &'o [Op],
    work: &Work,
    standing: &mut Standing,
    found: &mut [Found],
    count: &mut usize,
) -> &'o [Op] {
    let (lanes, round) = (&work.lanes[..], work.round);
    let (mut now, mut matched) = (*standing, *count);
    while let [op, rest @ ..] = ops
        && let Some(taken) = lanes.get(op.lane() as usize).filter(|taken| taken.round == round)
        && let Some(slot) = found.get_mut(matched)
    {
        let fits =
            if HAS_TEXT { op.fits(taken.reading) } else { op.fits_without_text(&taken.reading) };
        now = now.after(op, taken.is_known, fits);
        // Every term is written down, and only those that match are counted.
        *slot = op.found();
        matched += usize::from(now.has_matched());
        ops = rest;
    }
    (*standing, *count) = (now, matched);
    ops
}

impl<'a> Search<'a> {
    /// Puts the terms that match in `found` after its first `count`, and gives the new count.
    /// There must be room for one more for each operation.
    #[inline(always)]
    pub(super) fn try_all(&mut self, ops: &[Op], found: &mut [Found], mut count: usize) -> usize {
        let (mut ops, has_text) = match ops {
            [guard, rest @ ..] if let Some(Guard { count, has_text }) = guard.guard() => {
                (&rest[if self.test(guard) { 0 } else { count }..], has_text)
            }
            _ => (ops, true),
        };
        let run = if has_text { run_while_taken::<true> } else { run_while_taken::<false> };
        let mut standing = Standing::default();
        loop {
            ops = run(ops, self.work, &mut standing, found, &mut count);
            let Some(op) = ops.split_off_first() else { return count };
            let holds = self.take_and_test(op, standing.is_open());
            standing = standing.after(op, true, holds != op.is_negated());
            found[count] = op.found();
            count += usize::from(standing.has_matched());
        }
    }

    /// Takes the reading of every lane that is just a value.
    #[inline(always)]
    pub(super) fn take_values(&mut self) {
        for (lane, parts) in self.tables.value_lanes.iter().enumerate() {
            if let Some((field, aspect)) = *parts {
                self.take_value(lane, field, aspect);
            }
        }
    }

    /// Gives `false` for an array, which has no one reading.
    #[inline(always)]
    fn take_value(&mut self, lane: usize, field: u32, aspect: Aspect) -> bool {
        let cell = self.cell(field);
        if cell.shape != Shape::Single && self.is_fanned(field) {
            return false;
        }
        let reading =
            self.values[cell.range()].first().and_then(|value| self.read(field, aspect, value));
        self.work.lanes[lane].set(self.work.round, reading);
        true
    }

    /// Tests an operation whose lane has no reading yet. A condition is evaluated only if it `matters`.
    #[inline(never)]
    fn take_and_test(&mut self, op: &Op, matters: bool) -> bool {
        let lane = op.lane() as usize;
        match self.tables.value_lanes[lane] {
            Some((field, aspect)) if self.take_value(lane, field, aspect) => {}
            _ if !matters => return false,
            Some((field, aspect)) => return self.test_each(op, field, aspect),
            None => {
                let truth = self.evaluate(self.tables.lane(op.lane()));
                let reading = Reading::of_rank((truth == Truth::True).into());
                self.work.lanes[lane]
                    .set(self.work.round, (truth != Truth::Unknown).then_some(reading));
            }
        }
        self.work.lanes[lane].passes(op)
    }

    #[inline(never)]
    fn evaluate(&mut self, lane: &Lane) -> Truth {
        match lane {
            Lane::Value { .. } => Truth::Unknown,
            Lane::Always => Truth::True,
            Lane::Test { field, test } => self.truth(*field, |value| test.check(value)),
            Lane::Near { field, ball } => self.may_be_near(*field, ball.map(f64::from_bits)).into(),
            Lane::Plain { expr, .. } => expr.evaluate(Scope::of(self.view)),
            Lane::Program(ops) => {
                program::clauses(ops).all(|clause| clause.iter().any(|op| self.test(op))).into()
            }
        }
    }

    #[inline(always)]
    fn test(&mut self, op: &Op) -> bool {
        let taken = &self.work.lanes[op.lane() as usize];
        if taken.round == self.work.round { taken.passes(op) } else { self.take_and_test(op, true) }
    }

    #[inline(never)]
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
        let words = || &self.tables.field(field).words;
        Some(match aspect {
            Aspect::Number => Reading::of_rank(key::rank_number(value.number()?.to_f64())),
            Aspect::Bool => Reading::of_rank(value.boolean()?.into()),
            Aspect::Start => Reading::of_start(value.text()?.as_bytes()),
            Aspect::End => Reading::of_end(value.text()?.as_bytes()),
            Aspect::Word => Reading::of_bits(1 << words().find(&self.tables.hasher, value.text()?)),
            Aspect::Prefixes => Reading::of_bits(!words().prefixes_of(value.text()?)),
        })
    }
}
