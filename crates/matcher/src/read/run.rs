//! Running a program on the event at hand.

use super::Search;
use super::cells::Shape;
use crate::program::{Cursor, Head, Op};
use crate::tables::Shared;
use tidings_filter::Truth;
use tidings_filter::eval::{Scalar, Scope};

impl<'a> Search<'a> {
    #[inline(always)]
    pub(super) fn run(&mut self, program: &[u8]) -> bool {
        let mut cursor = Cursor(program);
        while let Some(head) = cursor.head() {
            let holds = match head.op {
                Op::Equals => {
                    let number = cursor.double();
                    self.test_number(head, number, number)
                }
                Op::AtLeast => self.test_number(head, cursor.double(), f64::INFINITY),
                Op::AtMost => self.test_number(head, f64::NEG_INFINITY, cursor.double()),
                Op::Between => self.test_number(head, cursor.double(), cursor.double()),
                Op::Is => self.test_text(head, cursor.text(), |text, whole| text == whole),
                Op::StartsWith => self.test_text(head, cursor.text(), <[u8]>::starts_with),
                Op::EndsWith => self.test_text(head, cursor.text(), <[u8]>::ends_with),
                Op::Contains => self.test_text(head, cursor.text(), |text, part| {
                    memchr::memmem::find(text, part).is_some()
                }),
                Op::Near => self.may_be_near(head.argument, [(); 4].map(|()| cursor.single())),
                Op::Shared => {
                    let known = self.work.truths.get(head.argument).flatten();
                    known.unwrap_or_else(|| self.evaluate_shared(head.argument))
                        == Truth::from(!head.negated)
                }
                Op::Or | Op::Branch => self.run_branches(cursor.bytes(head.argument as usize)),
            };
            if !holds {
                return false;
            }
        }
        true
    }

    #[inline(never)]
    fn run_branches(&mut self, branches: &[u8]) -> bool {
        let mut cursor = Cursor(branches);
        while let Some(head) = cursor.head() {
            if self.run_apart(cursor.bytes(head.argument as usize)) {
                return true;
            }
        }
        false
    }

    /// [`Self::run`], for the rare callers that aren't worth a copy of it.
    #[inline(never)]
    fn run_apart(&mut self, program: &[u8]) -> bool {
        self.run(program)
    }

    #[inline(always)]
    fn test_number(&mut self, head: Head, low: f64, high: f64) -> bool {
        let passes = |number: f64| (low <= number) & (number <= high);
        let cell = self.cell(head.argument);
        if cell.shape == Shape::Single && !head.negated {
            return passes(cell.number);
        }
        self.test_each(head, &|value| value.number().map(|number| passes(number.to_f64())).into())
    }

    #[inline(always)]
    fn test_text(
        &mut self,
        head: Head,
        constant: &[u8],
        passes: impl Fn(&[u8], &[u8]) -> bool,
    ) -> bool {
        let cell = self.cell(head.argument);
        if cell.shape == Shape::Single {
            return cell.text.is_some_and(|text| passes(text.as_bytes(), constant) != head.negated);
        }
        self.test_each(head, &|value| {
            value.text().map(|text| passes(text.as_bytes(), constant)).into()
        })
    }

    #[inline(never)]
    fn test_each(&mut self, head: Head, check: &dyn Fn(Scalar<'a>) -> Truth) -> bool {
        if head.negated {
            return self.truth(head.argument, check) == Truth::False;
        }
        let range = self.cell(head.argument).range();
        self.values[range].iter().any(|value| check(*value) == Truth::True)
    }

    #[inline(always)]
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
        let cell = *self.cell(field);
        let is_near =
            |[a, b, c]: &[f64; 3]| (a - x).powi(2) + (b - y).powi(2) + (c - z).powi(2) <= reach;
        cell.shape == Shape::Unexplored || self.work.places[cell.range()].iter().any(is_near)
    }

    #[inline(never)]
    fn evaluate_shared(&mut self, id: u32) -> Truth {
        let truth = match self.tables.shared(id) {
            Shared::Test { field, test } => self.truth(*field, |value| test.check(value)),
            Shared::Plain { expr, .. } => expr.evaluate(Scope::of(self.view)),
            Shared::Program(program) => self.run_apart(program).into(),
        };
        self.work.truths.set(id, Some(truth));
        truth
    }
}
