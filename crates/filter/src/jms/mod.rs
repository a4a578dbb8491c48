//! The parser of the `jms` dialect: JMS message selectors, whose names are attributes.
//!
//! It gives only trees that the `tidings` dialect can spell too, so a selector prints as a filter.
//! This file reads the logic. As in that dialect, a `(` may open a condition or a value.

mod build;
mod lexer;
mod like;
mod names;
mod number;
mod operand;
mod predicate;

use crate::error::nearest;
use crate::limits::DEPTH_MAX;
use crate::parse::{Kind, Parsed, Parser, Result, comparison, too_deep, with_tokens};
use crate::{Comparison, Constant, Expr, Operand, SyntaxError, Test};

/// Parses a selector. One that is blank matches everything.
pub(crate) fn parse(source: &str) -> std::result::Result<Expr, SyntaxError> {
    with_tokens(source, lexer::tokens, |input| Selector { input, depth: 0, doubled: None }.whole())
}

struct Selector<'p, 'a> {
    input: &'p mut Parser<'a>,
    depth: usize,
    /// Where the last comparison of two conditions starts. Its tree has each of them twice.
    doubled: Option<usize>,
}

impl Selector<'_, '_> {
    fn whole(&mut self) -> Result<Expr> {
        if self.input.peek(0).kind == Kind::End {
            return Ok(Expr::everything());
        }
        let parsed = self.or()?;
        match self.input.peek(0).kind {
            Kind::End => self.condition(parsed),
            _ => Err(self.unexpected()),
        }
    }

    /// Runs `inner` one level down.
    fn nested(&mut self, inner: fn(&mut Self) -> Result<Parsed>) -> Result<Parsed> {
        if self.depth >= DEPTH_MAX {
            return Err(too_deep(self.input.peek(0).span()));
        }
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        parsed
    }

    fn or(&mut self) -> Result<Parsed> {
        self.chain("OR", Self::and, Expr::Or)
    }

    fn and(&mut self) -> Result<Parsed> {
        self.chain("AND", Self::not, Expr::And)
    }

    fn chain(
        &mut self,
        word: &str,
        part: fn(&mut Self) -> Result<Parsed>,
        join: fn(Vec<Expr>) -> Expr,
    ) -> Result<Parsed> {
        let start = self.input.peek(0).start;
        let first = part(self)?;
        if !self.input.peek(0).is(word) {
            return Ok(first);
        }
        let mut parts = vec![self.condition(first)?];
        while self.input.eat(word) {
            parts.push(part(self).and_then(|next| self.condition(next))?);
        }
        Ok(self.input.finish(join(parts), start))
    }

    fn not(&mut self) -> Result<Parsed> {
        let start = self.input.peek(0).start;
        if !self.input.eat("NOT") {
            return self.predicate();
        }
        // `NOT (…)` is one level, which its parenthesis counts.
        let inner = if self.input.peek(0).is("(") { self.not() } else { self.nested(Self::not) };
        inner.and_then(|inner| Ok(self.input.finish(!self.condition(inner)?, start)))
    }

    fn parenthesized(&mut self) -> Result<Parsed> {
        let opening = self.input.take();
        let mut inner = self.nested(Self::or)?;
        if self.input.peek(0).kind == Kind::End {
            return Err(SyntaxError::new(opening.span(), "this `(` is never closed", "add a `)`"));
        }
        if !self.input.eat(")") {
            return Err(self.unexpected());
        }
        match &mut inner {
            Parsed::Value(value) => value.span = self.input.span_from(opening.start),
            Parsed::Condition(_, span) => *span = self.input.span_from(opening.start),
        }
        Ok(inner)
    }

    /// A name by itself is a condition too, and so are `TRUE` and `FALSE`.
    fn condition(&self, parsed: Parsed) -> Result<Expr> {
        let value = match parsed {
            Parsed::Condition(expr, _) => return Ok(*expr),
            Parsed::Value(value) => *value,
        };
        match value.operand {
            Operand::Constant(Constant::Bool(holds)) => Ok(build::always(holds)),
            Operand::Field(_) if !names::is_delivery_mode(&value.operand) => {
                let is_true = Test::Compare(Comparison::Equal, Constant::Bool(true));
                Ok(Expr::Test(value.operand, is_true))
            }
            _ => {
                let message =
                    format!("{} is a value, not a condition", self.input.text(&value.span));
                let hint = "compare it, as in weight > 2500 or color = 'blue'";
                Err(SyntaxError::new(value.span, message, hint))
            }
        }
    }

    fn unexpected(&self) -> Box<SyntaxError> {
        let token = self.input.peek(0);
        let hint = match nearest(token.text, ["AND", "OR", "BETWEEN", "LIKE"].into_iter()) {
            _ if token.is(")") => "remove it, or add its `(`".into(),
            _ if comparison(token).is_some() => {
                "comparisons don't chain: write x BETWEEN 1 AND 5, or join two with AND".into()
            }
            Some(word) if !token.is(word) => format!("did you mean {word}?"),
            _ if token.is("(") => "a selector has no functions".into(),
            _ => String::from(
                "the tests are comparisons, BETWEEN, IN, LIKE and IS NULL, joined by AND or OR",
            ),
        };
        self.input.expected("AND, OR or the end", &hint)
    }
}
