//! From a filter to its program.

use super::Editor;
use super::plan::{Circle, parts};
use crate::key;
use crate::program::{Head, Op, TEXT_BYTES_MAX};
use crate::tables::Shared;
use smallvec::SmallVec;
use tidings_filter::{Comparison, Constant, Expr, Operand, Path, Test};

/// The order in which a program's operations run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Number,
    Affix,
    Lookup,
    Scan,
    /// Cheap, but mostly the very key that the term was found by, and so known to hold.
    Equality,
    Branches,
    Costly,
}

impl Editor<'_> {
    /// The program holds on to the fields and shared conditions that it names.
    pub(super) fn compile(&mut self, filter: &Expr) -> Vec<u8> {
        let mut program = Vec::with_capacity(128);
        self.compile_all(filter, false, &mut program);
        program
    }

    fn compile_all(&mut self, expr: &Expr, negated: bool, out: &mut Vec<u8>) {
        let start = out.len();
        let mut pieces = SmallVec::<[_; 8]>::new();
        for (part, negated) in parts(expr, negated, true) {
            let piece_start = out.len() - start;
            let turn = self.compile_part(part, negated, out);
            pieces.push((turn, piece_start..out.len() - start));
        }
        // Sorting by the bytes too makes `a AND b` the same program as `b AND a`.
        let unsorted = out.split_off(start);
        pieces.sort_unstable_by_key(|(turn, range)| (*turn, &unsorted[range.clone()]));
        pieces.into_iter().for_each(|(_, range)| out.extend_from_slice(&unsorted[range]));
    }

    fn compile_part(&mut self, expr: &Expr, negated: bool, out: &mut Vec<u8>) -> Turn {
        match expr {
            Expr::And(_) | Expr::Or(_) => {
                enclose(Op::Or, out, |out| {
                    for (branch, negated) in parts(expr, negated, false) {
                        enclose(Op::Branch, out, |out| self.compile_all(branch, negated, out));
                    }
                });
                Turn::Branches
            }
            Expr::Test(Operand::Field(path), test) => self.compile_test(path, test, negated, out),
            _ => {
                let circle = Circle::of(expr).filter(|_| !negated);
                if let Some(circle) = &circle {
                    let argument = self.acquire_field(circle.latitude, Some(circle.longitude));
                    Head { op: Op::Near, negated, argument }.write(out);
                    let [x, y, z] = circle.centre.unit_vector();
                    let reach = key::chord(circle.radius_m).powi(2);
                    out.extend(
                        [x, y, z, reach].into_iter().flat_map(|value| (value as f32).to_le_bytes()),
                    );
                }
                let mut fields = Vec::new();
                expr.body_paths(&mut |path| fields.push(self.acquire_field(path, None)));
                let argument = self.acquire_shared(Shared::Plain { expr: expr.clone(), fields });
                Head { op: Op::Shared, negated, argument }.write(out);
                if circle.is_some() { Turn::Scan } else { Turn::Costly }
            }
        }
    }

    fn compile_test(&mut self, path: &Path, test: &Test, negated: bool, out: &mut Vec<u8>) -> Turn {
        let field = self.acquire_field(path, None);
        if let Some((op, bounds)) = inline_numbers(test) {
            Head { op, negated, argument: field }.write(out);
            out.extend(bounds.iter().flat_map(|bound| bound.to_le_bytes()));
            return Turn::Number;
        }
        if let Some((op, text, turn)) =
            inline_text(test).filter(|(_, text, _)| text.len() <= TEXT_BYTES_MAX)
        {
            Head { op, negated, argument: field }.write(out);
            out.push(text.len() as u8);
            out.extend_from_slice(text.as_bytes());
            return turn;
        }
        let argument = self.acquire_shared(Shared::Test { field, test: test.clone() });
        Head { op: Op::Shared, negated, argument }.write(out);
        if matches!(test, Test::Like(_) | Test::Matches(_)) { Turn::Costly } else { Turn::Lookup }
    }
}

/// Writes an operation whose argument is the length of what `inside` writes after it.
fn enclose(op: Op, out: &mut Vec<u8>, inside: impl FnOnce(&mut Vec<u8>)) {
    let mut body = Vec::new();
    inside(&mut body);
    Head { op, negated: false, argument: body.len() as u32 }.write(out);
    out.append(&mut body);
}

/// Only for bounds that doubles compare exactly with.
fn inline_numbers(test: &Test) -> Option<(Op, SmallVec<[f64; 2]>)> {
    let small = |constant: &Constant| match constant {
        Constant::Number(number) if number.is_small() => Some(number.to_f64()),
        _ => None,
    };
    let (op, bound) = match test {
        Test::Between(low, high) => return Some((Op::Between, [small(low)?, small(high)?].into())),
        Test::Compare(Comparison::Equal, bound) => (Op::Equals, small(bound)?),
        Test::Compare(Comparison::AtLeast, bound) => (Op::AtLeast, small(bound)?),
        Test::Compare(Comparison::Greater, bound) => (Op::AtLeast, small(bound)?.next_up()),
        Test::Compare(Comparison::AtMost, bound) => (Op::AtMost, small(bound)?),
        Test::Compare(Comparison::Less, bound) => (Op::AtMost, small(bound)?.next_down()),
        _ => return None,
    };
    Some((op, SmallVec::from_slice(&[bound])))
}

fn inline_text(test: &Test) -> Option<(Op, &str, Turn)> {
    Some(match test {
        Test::Compare(Comparison::Equal, Constant::Text(text)) => (Op::Is, text, Turn::Equality),
        Test::StartsWith(text) => (Op::StartsWith, text, Turn::Affix),
        Test::EndsWith(text) => (Op::EndsWith, text, Turn::Affix),
        Test::Contains(text) => (Op::Contains, text, Turn::Scan),
        _ => return None,
    })
}
