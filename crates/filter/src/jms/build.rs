//! From parsed values to the tree. A test that needs no event is decided here.

use super::{Selector, names};
use crate::eval::Scalar;
use crate::parse::{Parsed, Result, Value, as_time_beside};
use crate::{Comparison, Expr, Operand, Relation, SyntaxError, Test, Truth};
use std::ops::Range;

pub(super) fn always(holds: bool) -> Expr {
    if holds { Expr::everything() } else { Expr::nothing() }
}

/// Literals have types, and in JMS a comparison of two types is false.
pub(super) fn test(operand: Operand, test: Test) -> Expr {
    let passes = |value: Scalar<'_>| test.check(value) == Truth::True;
    match &operand {
        Operand::Constant(constant) => always(passes(constant.into())),
        _ if names::is_delivery_mode(&operand) => {
            names::delivery_mode(|mode| passes(Scalar::Text(mode)))
        }
        _ => Expr::Test(operand, test),
    }
}

fn span(parsed: &Parsed) -> &Range<usize> {
    match parsed {
        Parsed::Condition(_, span) => span,
        Parsed::Value(value) => &value.span,
    }
}

fn is_computed(value: &Value) -> bool {
    !matches!(value.operand, Operand::Field(_) | Operand::Constant(_))
}

fn relation(mut left: Value, comparison: Comparison, mut right: Value) -> Result<Expr> {
    as_time_beside(&left.operand, &mut right);
    as_time_beside(&right.operand, &mut left);
    Ok(match (left.operand, right.operand) {
        (left, Operand::Constant(constant)) => test(left, Test::Compare(comparison, constant)),
        (Operand::Constant(constant), right) => {
            test(right, Test::Compare(comparison.mirrored(), constant))
        }
        (one, other) if names::is_delivery_mode(&one) || names::is_delivery_mode(&other) => {
            return Err(SyntaxError::new(
                left.span.start..right.span.end,
                "JMSDeliveryMode can't be compared with another name",
                "compare it with 'PERSISTENT' or 'NON_PERSISTENT'",
            ));
        }
        (left, right) => Expr::Relate(left, Relation::Compare(comparison), right),
    })
}

impl Selector<'_, '_> {
    pub(super) fn build_comparison(
        &mut self,
        left: Parsed,
        comparison: Comparison,
        right: Parsed,
    ) -> Result<Expr> {
        let (left, right, hint) = match (left, right) {
            (left, right) if comparison != Comparison::Equal => {
                (left, right, "strings and booleans are compared only with = and <>")
            }
            (Parsed::Value(left), Parsed::Value(right)) => {
                if !is_computed(&left) && !is_computed(&right) {
                    return relation(left, comparison, right);
                }
                let hint = "the other side is a calculation; write a name without its dashes";
                (Parsed::Value(left), Parsed::Value(right), hint)
            }
            (left, right) => return self.build_equivalence(left, right),
        };
        relation(self.as_number(left, hint)?, comparison, self.as_number(right, hint)?)
    }

    /// `=` between conditions.
    fn build_equivalence(&mut self, left: Parsed, right: Parsed) -> Result<Expr> {
        let whole = span(&left).start..span(&right).end;
        let (left, right) = match (self.condition(left)?, self.condition(right)?) {
            (other, known) | (known, other) if known == always(true) => return Ok(other),
            (other, known) | (known, other) if known == always(false) => return Ok(!other),
            both => both,
        };
        // One within another would double the tree at each level.
        if self.doubled.replace(whole.start).is_some_and(|last| last >= whole.start) {
            let message = "a comparison of two conditions can't have another inside it";
            return Err(SyntaxError::new(whole, message, "write it with AND, OR and NOT"));
        }
        let neither = Expr::And(vec![!left.clone(), !right.clone()]);
        Ok(Expr::Or(vec![Expr::And(vec![left, right]), neither]))
    }

    pub(super) fn build_between(&self, parts: [Parsed; 3]) -> Result<Expr> {
        let [value, low, high] = parts.map(|part| self.as_number(part, "BETWEEN is for numbers"));
        Ok(match [value?.operand, low?.operand, high?.operand] {
            [value, Operand::Constant(low), Operand::Constant(high)] => {
                test(value, Test::Between(low, high))
            }
            operands => Expr::Between(Box::new(operands)),
        })
    }
}
