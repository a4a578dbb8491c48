//! What follows a value and makes it a condition: `> 5`, `IN (…)`, `LIKE '…'` and the like.

use super::{Selector, build, like, names};
use crate::parse::{Parsed, Placed, Result, Value, as_time_beside, comparison};
use crate::{Constant, Expr, Operand, Set, SyntaxError, Test};

impl Selector<'_, '_> {
    pub(super) fn predicate(&mut self) -> Result<Parsed> {
        let (start, left) = (self.input.peek(0).start, self.arithmetic(0)?);
        let token = self.input.peek(0);
        let (expr, negated) = if let Some((comparison, negated)) = comparison(token) {
            self.input.take();
            let right = self.arithmetic(0)?;
            (self.build_comparison(left, comparison, right), negated)
        } else if self.input.eat("IS") {
            (self.is_null(left), false)
        } else if token.is_any(&["NOT", "BETWEEN", "IN", "LIKE"]) {
            let negated = self.input.eat("NOT");
            (self.worded_test(left), negated)
        } else {
            return Ok(left);
        };
        expr.map(|expr| self.input.finish(if negated { !expr } else { expr }, start))
    }

    fn worded_test(&mut self, left: Parsed) -> Result<Expr> {
        if self.input.eat("BETWEEN") {
            self.between(left)
        } else if self.input.eat("IN") {
            self.list(left)
        } else if self.input.eat("LIKE") {
            self.like(left)
        } else {
            let hint = "write <> for not equal, or IS NOT NULL";
            Err(self.input.expected("IN, BETWEEN or LIKE after NOT", hint))
        }
    }

    fn between(&mut self, value: Parsed) -> Result<Expr> {
        let low = self.arithmetic(0)?;
        self.input.expect("AND", "write it as in x BETWEEN 1 AND 5")?;
        let high = self.arithmetic(0)?;
        self.build_between([value, low, high])
    }

    fn is_null(&mut self, left: Parsed) -> Result<Expr> {
        let negated = self.input.eat("NOT");
        self.input.expect("NULL", "IS only tests for NULL; compare anything else with = or <>")?;
        let left = self.subject(left, "IS NULL", |_| true)?;
        Ok(match left.operand {
            _ if names::is_delivery_mode(&left.operand) => build::always(negated),
            Operand::Field(path) if negated => Expr::IsNotNull(path),
            Operand::Field(path) => Expr::IsNull(path),
            _ => build::always(negated),
        })
    }

    fn list(&mut self, left: Parsed) -> Result<Expr> {
        const EXAMPLE: &str = "x IN ('a', 'b'), and for numbers x = 1 OR x = 2";
        let hint = format!("write it as in {EXAMPLE}");
        let left = self.subject(left, "IN", |_| false)?;
        self.input.expect("(", &hint)?;
        let mut constants = Vec::new();
        while constants.is_empty() || self.input.eat(",") {
            let token = self.input.quoted("a string", EXAMPLE)?;
            let operand = Operand::Constant(Constant::Text(token.unquoted()));
            let mut item = Placed { operand, span: token.span(), height: 0 };
            as_time_beside(&left.operand, &mut item);
            if let Operand::Constant(constant) = item.operand {
                constants.push(constant);
            }
        }
        self.input.expect(")", &hint)?;
        Ok(build::test(left.operand, Test::In(Set::new(constants))))
    }

    fn like(&mut self, left: Parsed) -> Result<Expr> {
        let left = self.subject(left, "LIKE", |constant| matches!(constant, Constant::Text(_)))?;
        let (pattern, escape) = self.input.like_pattern()?;
        let like = like::compile(&pattern.unquoted(), escape)
            .map_err(|message| SyntaxError::new(pattern.span(), message, "shorten it"))?;
        Ok(build::test(left.operand, Test::Like(Box::new(like))))
    }

    /// What stands before `word`: a name, or a literal that it `takes`.
    fn subject(&self, left: Parsed, word: &str, takes: fn(&Constant) -> bool) -> Result<Value> {
        let span = match left {
            Parsed::Condition(_, span) => span,
            Parsed::Value(value) => match &value.operand {
                Operand::Field(_) => return Ok(value),
                Operand::Constant(constant) if takes(constant) => return Ok(value),
                _ => value.span,
            },
        };
        let message = format!("{word} tests a name, and {} is not one", self.input.text(&span));
        Err(SyntaxError::new(span, message, "write a header's name with no quotes and no dashes"))
    }
}
