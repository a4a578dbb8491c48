//! The parser of patterns: alternatives, steps and their names, `BY` and `WHERE`.
//!
//! A `(` may open a filter or a pattern. A look at the tokens up to its `)` tells which, so nothing
//! is read twice and each fault is reported in the terms of what was meant.

mod aggregate;
mod check;
mod forms;

use super::lexer::{Kind, Token, brief};
use super::{Parser, Result};
use crate::limits::{KEY_FIELDS_MAX, PATTERN_DEPTH_MAX, WATCHES_MAX};
use crate::pattern::{Aggregate, Form, Node, NodeId, Pattern, Reading, Watch, WatchId};
use crate::{Expr, Path, Root, SyntaxError};
use std::ops::Range;

/// The words that make a pattern of the step before them.
pub(super) const FORM_WORDS: [&str; 6] = ["THEN", "WITHOUT", "WITH", "TIMES", "FOR", "OVER"];

/// A pattern, as far as it has been read.
#[derive(Default)]
pub(super) struct Draft {
    nodes: Vec<Node>,
    /// By node, how many patterns deep it is.
    heights: Vec<usize>,
    watches: Vec<Watch>,
    names: Vec<(Box<str>, Range<WatchId>)>,
    /// While a step's filter is read: the watches of the earlier steps that it may refer to.
    reachable: Option<Vec<Range<WatchId>>>,
    /// While the test of an `OVER` is read.
    aggregates: Option<Vec<Aggregate>>,
    depth: usize,
}

fn both(first: Expr, second: &Expr) -> Expr {
    Expr::all(first.into_conditions().into_iter().chain(second.clone().into_conditions()))
}

impl Parser<'_> {
    pub(super) fn whole_pattern(&mut self) -> Result<Pattern> {
        self.pattern()?;
        if self.peek(0).kind != Kind::End {
            return Err(self.unexpected_after_pattern());
        }
        let Draft { nodes, watches, names, .. } = std::mem::take(&mut self.draft);
        let pattern = Pattern { nodes, watches, names };
        check::whole(&pattern).map(|()| pattern)
    }

    /// Whether what is ahead, up to the `)` that closes it or the end, is a pattern.
    pub(super) fn is_at_pattern(&self) -> bool {
        let mut depth = 0_usize;
        for at in self.at..self.tokens.len() - 1 {
            let (token, next) = (self.tokens[at], self.tokens[at + 1]);
            let is_first = at == self.at || self.tokens[at - 1].is_any(&["(", "OR", "||"]);
            if token.is(")") && depth == 0 {
                return false;
            }
            depth = depth + usize::from(token.is("(")) - usize::from(token.is(")"));
            let ends_step = token.is(")") && (next.is_any(&FORM_WORDS) || next.is("AS"));
            if ends_step || is_first && self.is_leading_word(at) {
                return true;
            }
            // A step with a key of its own, as one of several alternatives.
            let has_field = self.is_field_start(next) && !next.is_any(&["AND", "OR", "IN", "IS"]);
            if depth > 0 && !is_first && token.is("BY") && has_field && !self.is_field_name_at(at) {
                return true;
            }
        }
        false
    }

    fn is_field_start(&self, token: Token<'_>) -> bool {
        matches!(token.kind, Kind::Word | Kind::Name) || token.is("@")
    }

    /// Whether the token at `at` is `SILENCE`, `CHANGED` or `EVERY`, and not a field of that name.
    fn is_leading_word(&self, at: usize) -> bool {
        let (token, next) = (self.token_at(at), self.token_at(at + 1));
        if token.is("SILENCE") {
            next.is_any(&["(", "FOR", "BY"]) || next.kind == Kind::Quantity
        } else if token.is("CHANGED") {
            (self.is_field_start(next) || next.is("(")) && !self.is_field_name_at(at)
        } else {
            token.is("EVERY") && matches!(next.kind, Kind::Text | Kind::Quantity | Kind::Number)
        }
    }

    /// Alternatives, with any `BY` and `WHERE`.
    fn pattern(&mut self) -> Result<NodeId> {
        let (start, first_watch, mut parts) =
            (self.peek(0).start, self.draft.watches.len(), vec![]);
        loop {
            let (own_watch, opening) = (self.draft.watches.len(), self.peek(0));
            parts.push(self.form()?);
            self.check_alternative(&parts, opening)?;
            let key = self.by()?;
            let is_last = !self.eat("OR") && !self.eat("||");
            // The last `BY` is also for the alternatives that have none.
            self.give_key(if is_last { first_watch } else { own_watch }, key)?;
            if is_last {
                break;
            }
        }
        let id = match parts[..] {
            [only] => only,
            _ => self.add_node(Form::Or(parts), first_watch, start)?,
        };
        self.choose_events(first_watch).map(|()| id)
    }

    /// Refuses `(A) OR (B) FOR 5m`, which reads as if the form were of both filters.
    fn check_alternative(&self, parts: &[NodeId], opening: Token<'_>) -> Result<()> {
        let [.., before, last] = parts[..] else { return Ok(()) };
        let (before, last) = (&self.draft.nodes[before], &self.draft.nodes[last]);
        let is_bare =
            before.form == Form::Event && self.draft.watches[before.watches.start].key.is_empty();
        if is_bare
            && last.form != Form::Event
            && opening.is("(")
            && last.span.start == opening.start
        {
            return Err(SyntaxError::new(
                before.span.start..last.span.end,
                "it is not clear whether the filter before OR is part of the pattern after it",
                "write (A OR B) FOR 5m if it is, and (A) OR ((B) FOR 5m) if it is to fire by itself",
            ));
        }
        Ok(())
    }

    /// Any `WHERE`, for the watches from this one on. A `BY` may come after it.
    fn choose_events(&mut self, first_watch: WatchId) -> Result<()> {
        if self.eat("WHERE") {
            // Here the name of a step is only a field.
            let names = std::mem::take(&mut self.draft.names);
            let parsed = self.or()?;
            let filter = self.condition(parsed)?;
            self.draft.names = names;
            for watch in &mut self.draft.watches[first_watch..] {
                watch.filter = both(std::mem::replace(&mut watch.filter, Expr::nothing()), &filter);
            }
            let key = self.by()?;
            self.give_key(first_watch, key)?;
        }
        Ok(())
    }

    /// The fields of a `BY` and where it is, if one is next.
    fn by(&mut self) -> Result<Option<(Vec<Path>, Range<usize>)>> {
        const HINT: &str = "name the fields of the key, as in BY customer.id, @source";
        let (start, mut key) = (self.peek(0).start, Vec::new());
        if !self.eat("BY") {
            return Ok(None);
        }
        let in_parentheses = self.eat("(");
        while key.is_empty() || self.eat(",") {
            key.push(self.own_field(HINT)?);
        }
        if in_parentheses {
            self.expect(")", HINT)?;
        }
        let span = self.span_from(start);
        if key.len() > KEY_FIELDS_MAX {
            let message = format!("the key has more than the limit of {KEY_FIELDS_MAX} fields");
            return Err(SyntaxError::new(span, message, "leave out those that the rest decide"));
        } else if let Some(at) = (1..key.len()).find(|at| key[..*at].contains(&key[*at])) {
            let message = format!("the key has {} twice", key[at]);
            return Err(SyntaxError::new(span, message, "keep one"));
        }
        Ok(Some((key, span)))
    }

    /// A field or attribute of the event at hand.
    fn own_field(&mut self, hint: &str) -> Result<Path> {
        let (start, names) = (self.peek(0).start, std::mem::take(&mut self.draft.names));
        let path = self.path(hint)?;
        self.draft.names = names;
        match path.root {
            Root::State(_) => Err(SyntaxError::new(
                self.span_from(start),
                "this must be a field of the event, and not of a state",
                hint,
            )),
            _ => Ok(path),
        }
    }

    /// Gives a key to those of the watches from this one on that have none.
    fn give_key(&mut self, first: WatchId, key: Option<(Vec<Path>, Range<usize>)>) -> Result<()> {
        let Some((key, span)) = key else { return Ok(()) };
        let keyless = self.draft.watches[first..].iter_mut().filter(|watch| watch.key.is_empty());
        if keyless.map(|watch| watch.key.clone_from(&key)).count() > 0 {
            return Ok(());
        }
        Err(SyntaxError::new(
            span,
            "this BY would do nothing, since each step has a key of its own",
            "a pattern has one key; to group its firings by another, send them to a topic with `to`, \
             and put a second pattern on that",
        ))
    }

    /// A filter or a pattern in parentheses. A filter may refer to the `earlier` steps.
    fn step(&mut self, earlier: &[NodeId]) -> Result<NodeId> {
        let (opening, first_watch) = (self.peek(0).span(), self.draft.watches.len());
        let hint = match self.peek(0).is("NOT") {
            true => "for an event that doesn't come, write (A) WITHOUT (B) WITHIN 1m",
            false => "put each step in parentheses, as in (kind = 'a') THEN (kind = 'b')",
        };
        self.expect("(", hint)?;
        let id = if self.is_at_pattern() {
            if self.draft.depth == PATTERN_DEPTH_MAX {
                return Err(too_deep(opening));
            }
            self.draft.depth += 1;
            let id = self.pattern()?;
            self.draft.depth -= 1;
            self.close(opening, Self::unexpected_after_pattern).map(|()| id)?
        } else {
            let nodes = &self.draft.nodes;
            self.draft.reachable =
                Some(earlier.iter().map(|id| nodes[*id].watches.clone()).collect());
            let filter = self.step_filter()?;
            self.draft.reachable = None;
            let (related, alone): (Vec<_>, Vec<_>) =
                filter.into_conditions().into_iter().partition(Expr::reads_earlier);
            self.add_watch(Expr::all(alone), None)?;
            self.draft.watches[first_watch].relation =
                (!related.is_empty()).then(|| Expr::all(related));
            self.close_filter(opening.clone(), first_watch)?;
            self.add_node(Form::Event, first_watch, opening.start)?
        };
        self.name_step(id).map(|()| id)
    }

    fn step_filter(&mut self) -> Result<Expr> {
        let parsed = self.or()?;
        self.condition(parsed).map(|filter| *filter)
    }

    /// What may follow a step's filter: its own `BY` and `WHERE`, and the `)`.
    fn close_filter(&mut self, opening: Range<usize>, first_watch: WatchId) -> Result<()> {
        let key = self.by()?;
        self.give_key(first_watch, key)?;
        self.choose_events(first_watch)?;
        self.close(opening, Self::unexpected_after_condition)
    }

    fn close(&mut self, opening: Range<usize>, fault: fn(&Self) -> Box<SyntaxError>) -> Result<()> {
        match self.peek(0).kind {
            _ if self.eat(")") => Ok(()),
            Kind::End => Err(SyntaxError::new(opening, "this `(` is never closed", "add a `)`")),
            _ => Err(fault(self)),
        }
    }

    /// Any `AS name`.
    fn name_step(&mut self, id: NodeId) -> Result<()> {
        if !self.eat("AS") {
            return Ok(());
        }
        let token = self.peek(0);
        let is_reserved = token.is_any(&FORM_WORDS)
            || token.is_any(&["WITHIN", "BY", "WHERE", "true", "false", "null", "NOT"]);
        if token.kind != Kind::Word || is_reserved {
            return Err(
                self.expected("a name after AS", "write it as in (kind = 'order') AS order")
            );
        } else if self.draft.names.iter().any(|(name, _)| **name == *token.text) {
            let message = format!("another step is called {}", token.named());
            return Err(SyntaxError::new(token.span(), message, "give each its own name"));
        }
        self.take();
        self.draft.names.push((token.text.into(), self.draft.nodes[id].watches.clone()));
        Ok(())
    }

    /// Takes the name of a step and the `.` after it, if they are next.
    pub(super) fn earlier_step(&mut self) -> Result<Option<Box<str>>> {
        let token = self.peek(0);
        let named = self.draft.names.iter().find(|(name, _)| **name == *token.text);
        let Some((name, watches)) = named.filter(|_| self.peek(1).is(".")).cloned() else {
            return Ok(None);
        };
        if !self.draft.reachable.iter().flatten().any(|step| step.contains(&watches.start)) {
            return Err(SyntaxError::new(
                token.span(),
                format!("the step {} can't be referred to here", token.named()),
                format!(
                    "only a plain filter after THEN or WITHOUT can refer to the steps that led to it; \
                     for a field of this name, write `{}`",
                    brief(&name)
                ),
            ));
        }
        self.at += 2;
        Ok(Some(name))
    }

    fn add_watch(&mut self, filter: Expr, reading: Option<Reading>) -> Result<()> {
        if self.draft.watches.len() == WATCHES_MAX {
            return Err(SyntaxError::new(
                self.tokens[self.at - 1].span(),
                format!("the pattern has more than the limit of {WATCHES_MAX} filters"),
                "split it among several subscriptions",
            ));
        }
        self.draft.watches.push(Watch { filter, relation: None, key: Vec::new(), reading });
        Ok(())
    }

    /// Adds the node that began at `start` with the watch `first`, and ends here.
    fn add_node(&mut self, form: Form, first: WatchId, start: usize) -> Result<NodeId> {
        let (span, watches) = (self.span_from(start), first..self.draft.watches.len());
        // Parentheses don't tell, since forms can follow one another with none.
        let before = self.draft.nodes.iter().zip(&self.draft.heights);
        let inside = before.filter(|(node, _)| node.watches.start >= first);
        let height = inside.map(|(_, height)| *height).max().unwrap_or(0)
            + usize::from(!matches!(form, Form::Event | Form::Condition));
        if height > PATTERN_DEPTH_MAX {
            return Err(too_deep(span));
        }
        self.draft.heights.push(height);
        let text = self.one_line(&span);
        self.draft.nodes.push(Node { form, watches, span, text });
        Ok(self.draft.nodes.len() - 1)
    }

    /// A part of the pattern, as subscribers are shown it.
    fn one_line(&self, span: &Range<usize>) -> String {
        const CHARS_MAX: usize = 200;
        let written = &self.source[span.clone()];
        let mut text: String = written.chars().take(CHARS_MAX).collect();
        text.extend((text.len() < written.len()).then_some('…'));
        let lines = text.split(char::is_control).map(str::trim).filter(|line| !line.is_empty());
        lines.collect::<Vec<_>>().join(" ")
    }

    fn unexpected_after_pattern(&self) -> Box<SyntaxError> {
        let token = self.peek(0);
        let hint = if token.is_any(&["AND", "&&"]) {
            "for both patterns write (A) WITH (B) WITHIN 1m, and to choose events add WHERE"
        } else if token.is("WITHIN") {
            "WITHIN comes once, after the last step and before BY"
        } else if token.is("EITHER") {
            "EITHER SIDE comes right after the window of a WITHOUT"
        } else if token.is_any(&FORM_WORDS) {
            "put the pattern before it in parentheses, or move BY to the end"
        } else if token.is("-") {
            "put a name that has a hyphen in backticks, as in BY `user-id`"
        } else if token.is("IN") {
            "a zone goes with a cron line, as in EVERY '0 0 * * *' IN 'Europe/Berlin'"
        } else if token.is(")") {
            "remove it, or add its `(`"
        } else {
            "a pattern ends with BY and WHERE, as in (a > 1) FOR 5m BY host WHERE kind = 'cpu'"
        };
        self.expected("BY, WHERE, OR or the end of the pattern", hint)
    }
}

fn too_deep(span: Range<usize>) -> Box<SyntaxError> {
    let message =
        format!("patterns are nested deeper than the limit of {PATTERN_DEPTH_MAX} levels");
    SyntaxError::new(span, message, "split it among subscriptions that are joined with `to`")
}
