//! From parsed values to the tree: constants are folded and moved to the right, and what could never
//! be true for its types alone is refused, since it is surely a slip.

use super::{Parser, Placed, Result, Value, too_deep};
use crate::eval::{self, Scalar};
use crate::limits::DEPTH_MAX;
use crate::{Arithmetic, Comparison, Constant, Expr, Operand, Relation, Set, SyntaxError, Test};
use std::ops::Range;
use tidings_event::time::parse_instant;

/// The types that an operand could have, as bits.
type Types = u8;
const BOOL: Types = 1;
const NUMBER: Types = 2;
const TEXT: Types = 4;
const TIME: Types = 8;
const DURATION: Types = 16;

fn types(operand: &Operand) -> Types {
    match operand {
        Operand::Field(_) => BOOL | NUMBER | TEXT | TIME,
        Operand::Constant(Constant::Bool(_)) => BOOL,
        Operand::Constant(Constant::Number(_)) | Operand::Distance(_) => NUMBER,
        Operand::Constant(Constant::Text(_)) => TEXT,
        Operand::Constant(Constant::Time(_)) => TIME,
        Operand::Constant(Constant::Duration(_)) => DURATION,
        Operand::Negate(inner) => types(inner) & (NUMBER | DURATION),
        Operand::Arithmetic(operator, parts) => {
            let (left, right) = (types(&parts[0]), types(&parts[1]));
            let rules: &[(Types, Types, Types)] = match operator {
                Arithmetic::Add => &[
                    (TIME, DURATION, TIME),
                    (DURATION, TIME, TIME),
                    (DURATION, DURATION, DURATION),
                ],
                Arithmetic::Subtract => &[
                    (TIME, DURATION, TIME),
                    (TIME, TIME, DURATION),
                    (DURATION, DURATION, DURATION),
                ],
                Arithmetic::Multiply => {
                    &[(DURATION, NUMBER, DURATION), (NUMBER, DURATION, DURATION)]
                }
                Arithmetic::Divide => &[(DURATION, NUMBER, DURATION)],
                Arithmetic::Remainder | Arithmetic::BitAnd => &[],
            };
            let applying = rules.iter().filter(|(a, b, _)| left & a != 0 && right & b != 0);
            applying.fold(left & right & NUMBER, |all, (_, _, result)| all | result)
        }
    }
}

fn has_field(operand: &Operand) -> bool {
    let mut found = false;
    operand.paths(&mut |_| found = true);
    found
}

/// Beside `@time`, text that is a time is one.
pub(crate) fn as_time_beside(other: &Operand, value: &mut Placed) {
    if let (true, Operand::Constant(Constant::Text(text))) = (other.is_event_time(), &value.operand)
        && let Some(time) = parse_instant(text)
    {
        value.operand = Operand::Constant(Constant::Time(time));
    }
}

impl Parser<'_> {
    pub(crate) fn build_arithmetic(
        &self,
        left: Placed,
        operator: Arithmetic,
        right: Placed,
    ) -> Result<Value> {
        let (span, height) = (left.span.start..right.span.end, 1 + left.height.max(right.height));
        let folded = match (&left.operand, &right.operand) {
            (Operand::Constant(a), Operand::Constant(b)) => {
                eval::arithmetic(a.into(), operator, b.into())
            }
            _ => None,
        };
        let operand = Operand::Arithmetic(operator, Box::new([left.operand, right.operand]));
        self.checked(Placed { operand, span, height }, folded)
    }

    pub(crate) fn build_negation(&self, inner: Placed) -> Result<Value> {
        let folded = match &inner.operand {
            Operand::Constant(constant) => eval::negate(constant.into()),
            _ => None,
        };
        let operand = Operand::Negate(Box::new(inner.operand));
        self.checked(Placed { operand, span: inner.span, height: inner.height + 1 }, folded)
    }

    fn checked(&self, value: Placed, folded: Option<Scalar<'_>>) -> Result<Value> {
        if value.height > DEPTH_MAX {
            return Err(too_deep(value.span));
        }
        if types(&value.operand) == 0 {
            let message = format!("{} can't be computed", self.text(&value.span));
            let hint = "arithmetic is for numbers, and for times and durations as in @time + 5m";
            return Err(SyntaxError::new(value.span, message, hint));
        }
        Ok(Box::new(match folded.and_then(Scalar::to_constant) {
            Some(constant) => Placed { operand: Operand::Constant(constant), height: 0, ..value },
            None => value,
        }))
    }

    pub(super) fn check_number(&self, value: Value, hint: &str) -> Result<Value> {
        if types(&value.operand) & NUMBER == 0 {
            let message = format!("{} is not a number", self.text(&value.span));
            return Err(SyntaxError::new(value.span, message, hint));
        }
        Ok(value)
    }

    pub(super) fn no_field(&self, left: &Placed, span: Range<usize>) -> Box<SyntaxError> {
        let hint = match &left.operand {
            Operand::Constant(Constant::Text(name)) => {
                let name = super::brief(name);
                format!("quotes make a string: for the field, write {name} bare or as `{name}`")
            }
            Operand::Constant(Constant::Bool(_)) => {
                "a field called true or false needs backticks".into()
            }
            _ => "put a field on one side".into(),
        };
        SyntaxError::new(span, "this tests no field, only literals", hint)
    }

    /// Checks that two sides could ever be compared as one of the `allowed` types.
    fn check_sides(&self, left: &Placed, right: &Placed, allowed: Types) -> Result<()> {
        if types(&left.operand) & types(&right.operand) & allowed != 0 {
            return Ok(());
        }
        let either = |wanted| [left, right].iter().any(|side| types(&side.operand) == wanted);
        let (first, second) = (self.text(&left.span), self.text(&right.span));
        let hint = if first.contains('-') && !first.contains(' ') {
            "a dash subtracts: put a name that has one in backticks, as in detail.`instance-id`"
        } else if allowed == TEXT {
            "this test is for text in quotes; to look for a value in an array, use ="
        } else if either(DURATION) {
            "a duration goes with times, as in finished - started > 5m; else use a plain number"
        } else if either(BOOL) {
            "true and false go only with = and !=, beside a field"
        } else {
            "both sides need one type; write a time as TIME '2026-01-01T00:00:00Z'"
        };
        let span = left.span.start.min(right.span.start)..left.span.end.max(right.span.end);
        Err(SyntaxError::new(
            span,
            format!("{first} can't be compared with {second} in this way"),
            hint,
        ))
    }

    pub(super) fn build_relation(
        &self,
        mut left: Value,
        relation: Relation,
        mut right: Value,
    ) -> Result<Expr> {
        if !has_field(&left.operand) && !has_field(&right.operand) {
            return Err(self.no_field(&left, left.span.start..right.span.end));
        }
        self.check_for_bare_date(&right)?;
        let allowed = match relation {
            Relation::Compare(comparison) => {
                as_time_beside(&left.operand, &mut right);
                as_time_beside(&right.operand, &mut left);
                if comparison == Comparison::Equal { !0 } else { !BOOL }
            }
            _ => TEXT,
        };
        self.check_sides(&left, &right, allowed)?;
        let text = |constant| match constant {
            Constant::Text(text) => text,
            _ => Box::default(),
        };
        Ok(match (left.operand, relation, right.operand) {
            (left, _, Operand::Constant(constant)) => Expr::Test(
                left,
                match relation {
                    Relation::Compare(comparison) => Test::Compare(comparison, constant),
                    Relation::StartsWith => Test::StartsWith(text(constant)),
                    Relation::EndsWith => Test::EndsWith(text(constant)),
                    Relation::Contains => Test::Contains(text(constant)),
                },
            ),
            (Operand::Constant(constant), Relation::Compare(comparison), right) => {
                Expr::Test(right, Test::Compare(comparison.mirrored(), constant))
            }
            (left, _, right) => Expr::Relate(left, relation, right),
        })
    }

    /// `2026-01-01` is 2024, which nobody means.
    fn check_for_bare_date(&self, value: &Placed) -> Result<()> {
        let text = &self.source[value.span.clone()];
        let is_date = text.len() == 10 && parse_instant(&format!("{text}T00:00:00Z")).is_some();
        if !is_date {
            return Ok(());
        }
        let hint = format!("write TIME '{text}T00:00:00Z', or '{text}' to compare it as text");
        Err(SyntaxError::new(
            value.span.clone(),
            format!("{text} is a subtraction, not a date"),
            hint,
        ))
    }

    pub(super) fn build_between(
        &self,
        value: Value,
        mut low: Value,
        mut high: Value,
    ) -> Result<Expr> {
        if ![&value, &low, &high].iter().any(|part| has_field(&part.operand)) {
            return Err(self.no_field(&value, value.span.start..high.span.end));
        }
        for bound in [&mut low, &mut high] {
            self.check_for_bare_date(bound)?;
            as_time_beside(&value.operand, bound);
            self.check_sides(&value, bound, !BOOL)?;
        }
        Ok(match (low.operand, high.operand) {
            (Operand::Constant(low), Operand::Constant(high)) if low.same_type(&high) => {
                Expr::Test(value.operand, Test::Between(low, high))
            }
            (low, high) => Expr::Between(Box::new([value.operand, low, high])),
        })
    }

    pub(super) fn build_in(&self, left: Value, list: Vec<Value>) -> Result<Expr> {
        /// Each such item gets a copy of the left side.
        const COMPUTED_MAX: usize = 64;
        let (mut constants, mut parts) = (Vec::with_capacity(list.len()), Vec::new());
        // The left side may be large, so it is not walked again for each item.
        let (left_has_field, left_types) = (has_field(&left.operand), types(&left.operand));
        for mut item in list {
            if !left_has_field && !has_field(&item.operand) {
                return Err(self.no_field(&left, self.span_from(left.span.start)));
            }
            as_time_beside(&left.operand, &mut item);
            if left_types & types(&item.operand) == 0 {
                self.check_sides(&left, &item, !0)?;
            }
            match item.operand {
                Operand::Constant(constant) if left_has_field => constants.push(constant),
                _ if parts.len() == COMPUTED_MAX => {
                    let message =
                        format!("the list has more than the limit of {COMPUTED_MAX} fields");
                    return Err(SyntaxError::new(item.span, message, "put text in quotes"));
                }
                _ => parts.push(self.build_relation(
                    left.clone(),
                    Relation::Compare(Comparison::Equal),
                    item,
                )?),
            }
        }
        if !constants.is_empty() {
            parts.push(Expr::Test(left.operand, Test::In(Set::new(constants))));
        }
        Ok(if parts.len() == 1 { parts.swap_remove(0) } else { Expr::Or(parts) })
    }

    /// `LIKE`, `MATCHES` or `IN CIDR`.
    pub(super) fn build_text_test(&self, left: Value, test: Test) -> Result<Expr> {
        match left.operand {
            Operand::Field(_) => Ok(Expr::Test(left.operand, test)),
            Operand::Constant(_) => Err(self.no_field(&left, left.span.clone())),
            _ => {
                let message = format!("{} is computed, and never text", self.text(&left.span));
                Err(SyntaxError::new(left.span, message, "a name with a dash needs backticks"))
            }
        }
    }
}
