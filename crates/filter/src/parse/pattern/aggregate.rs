//! The test of an `OVER`, and the aggregates in it.

use super::super::{Parser, Placed, Result, Value};
use crate::pattern::{Aggregate, Form, Function, Reading};
use crate::{Expr, Operand, Path, Root, SyntaxError};

const FUNCTIONS: [(&str, Function); 5] = [
    ("COUNT", Function::Count),
    ("SUM", Function::Sum),
    ("AVG", Function::Average),
    ("MIN", Function::Minimum),
    ("MAX", Function::Maximum),
];
const HINT: &str = "write it as in (COUNT(status >= 500) / COUNT() > 0.05) OVER 1m";

impl Parser<'_> {
    pub(super) fn over(&mut self) -> Result<Form> {
        let (opening, first_watch) = (self.take().span(), self.draft.watches.len());
        self.draft.aggregates = Some(Vec::new());
        let test = self.step_filter()?;
        let aggregates = self.draft.aggregates.take().unwrap_or_default();
        let mut stray = None;
        test.each_path(&mut |path| {
            stray = stray.or((!matches!(path.root, Root::Aggregate(_))).then_some(path));
        });
        if stray.is_some() || aggregates.is_empty() {
            let message = match stray {
                Some(path) => format!("{path} is outside any aggregate, where it has no one value"),
                None => "the test of an OVER has no aggregate".into(),
            };
            let hint = "use COUNT, SUM, AVG, MIN or MAX, and choose events with a trailing WHERE";
            return Err(SyntaxError::new(self.span_from(opening.start), message, hint));
        }
        self.close_filter(opening, first_watch)?;
        self.take();
        Ok(Form::Over { test, aggregates, window_us: self.duration("OVER", 1000)? })
    }

    /// An aggregate, if one is next.
    pub(in crate::parse) fn aggregate(&mut self) -> Result<Option<Value>> {
        let name = self.peek(0);
        let Some(&(_, function)) = FUNCTIONS.iter().find(|(word, _)| name.is(word)) else {
            return Ok(None);
        };
        let Some(mut aggregates) = self.draft.aggregates.take() else {
            let message =
                format!("{} can only be used in the test of an OVER, in parentheses", name.named());
            return Err(SyntaxError::new(name.span(), message, HINT));
        };
        self.at += 2;
        if self.peek(0).is("DISTINCT") && self.is_field_start(self.peek(1)) {
            let hint = "to count different values, write (A) TIMES 5 DISTINCT user WITHIN 1m";
            return Err(SyntaxError::new(
                self.peek(0).span(),
                "an aggregate takes no DISTINCT",
                hint,
            ));
        } else if function != Function::Count {
            let amount = self.nested(Self::value)?;
            let amount = self.check_number(amount, "it takes a field, or arithmetic on fields")?;
            self.add_watch(Expr::everything(), Some(Reading::Amount(amount.operand)))?;
        } else if self.eat("*") || self.peek(0).is(")") {
            self.add_watch(Expr::everything(), None)?;
        } else {
            let filter = self.nested(Self::step_filter)?;
            self.add_watch(filter, None)?;
        }
        self.expect(")", HINT)?;
        let span = self.span_from(name.start);
        let root = Root::Aggregate(aggregates.len());
        aggregates.push(Aggregate { function, text: self.one_line(&span) });
        self.draft.aggregates = Some(aggregates);
        let operand = Operand::Field(Path { root, steps: Vec::new() });
        Ok(Some(Box::new(Placed { operand, span, height: 0 })))
    }
}
