//! Values: literals, names and arithmetic.

use super::{Selector, names, number};
use crate::parse::{Kind, Parsed, Placed, Result, Value};
use crate::{Arithmetic, Constant, Operand, SyntaxError};

/// JMS has no `%`, but its brokers do.
const OPERATORS: [Arithmetic; 5] = [
    Arithmetic::Add,
    Arithmetic::Subtract,
    Arithmetic::Multiply,
    Arithmetic::Divide,
    Arithmetic::Remainder,
];
const KEYWORDS: [&str; 8] = ["NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"];

impl Selector<'_, '_> {
    /// Reads on while the operators bind tighter than `above`.
    pub(super) fn arithmetic(&mut self, above: u8) -> Result<Parsed> {
        let mut left = self.primary()?;
        while let Some(operator) = self.operator(above) {
            let right = self.arithmetic(operator.syntax().1)?;
            left = self.calculate(left, operator, right)?;
        }
        Ok(left)
    }

    fn operator(&mut self, above: u8) -> Option<Arithmetic> {
        OPERATORS.into_iter().find(|one| one.syntax().1 > above && self.input.eat(one.syntax().0))
    }

    fn calculate(&self, left: Parsed, operator: Arithmetic, right: Parsed) -> Result<Parsed> {
        const HINT: &str = "arithmetic is for numbers";
        let (left, right) = (self.as_number(left, HINT)?, self.as_number(right, HINT)?);
        let is_constant = |value: &Value| matches!(value.operand, Operand::Constant(_));
        let has_no_name = is_constant(&left) && is_constant(&right);
        let result = self.input.build_arithmetic(*left, operator, *right)?;
        if has_no_name && !is_constant(&result) {
            let message = format!("{} has no value", self.input.text(&result.span));
            let hint = "it divides by zero, or is too large a number";
            return Err(SyntaxError::new(result.span, message, hint));
        }
        Ok(Parsed::Value(result))
    }

    /// Refuses what could never be a number.
    pub(super) fn as_number(&self, parsed: Parsed, hint: &str) -> Result<Value> {
        let span = match parsed {
            Parsed::Condition(_, span) => span,
            Parsed::Value(value) => match &value.operand {
                Operand::Constant(Constant::Text(_) | Constant::Bool(_)) => value.span,
                operand if names::is_delivery_mode(operand) => value.span,
                _ => return Ok(value),
            },
        };
        let message = format!("{} is not a number", self.input.text(&span));
        Err(SyntaxError::new(span, message, hint))
    }

    fn primary(&mut self) -> Result<Parsed> {
        match self.input.peek(0).text {
            "(" => self.parenthesized(),
            "-" | "+" => self.signed(),
            _ => self.literal_or_name(),
        }
    }

    fn signed(&mut self) -> Result<Parsed> {
        let sign = self.input.take();
        let inner = self.nested(Self::primary)?;
        let mut inner = self.as_number(inner, "a sign goes before a number")?;
        inner.span = self.input.span_from(sign.start);
        if sign.is("-") { self.input.build_negation(*inner) } else { Ok(inner) }.map(Parsed::Value)
    }

    fn literal_or_name(&mut self) -> Result<Parsed> {
        let token = self.input.peek(0);
        let expected = |hint| Err(self.input.expected("a value", hint));
        let operand = match token.kind {
            Kind::Text => Operand::Constant(Constant::Text(token.unquoted())),
            Kind::Number => {
                let number = number::value(token.text).ok_or_else(|| {
                    let hint = "write it as in 57, 57L, 0x39 or 5.7E1, within the range of a \
                                double; after a leading 0 the digits are octal";
                    SyntaxError::new(
                        token.span(),
                        format!("{} is not a number", token.named()),
                        hint,
                    )
                })?;
                Operand::Constant(Constant::Number(number))
            }
            Kind::Word if token.is_any(&["TRUE", "FALSE"]) => {
                Operand::Constant(Constant::Bool(token.is("TRUE")))
            }
            Kind::Word if token.is("NULL") => return expected("write x IS NULL or x IS NOT NULL"),
            Kind::Word if token.is_any(&KEYWORDS) => {
                return expected("add one; for a header with a keyword's name, put _ after it");
            }
            Kind::Word => names::operand(token)?,
            _ => return expected("add a name, a number or a 'text'"),
        };
        self.input.take();
        Ok(Parsed::Value(Box::new(Placed { operand, span: token.span(), height: 0 })))
    }
}
