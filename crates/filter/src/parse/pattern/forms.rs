//! Each form of pattern, from its first word to its window.

use super::super::lexer::Kind;
use super::super::{Parser, Result};
use super::FORM_WORDS;
use crate::limits::{INTERVAL_MIN_US, TIMES_MAX, WINDOW_MAX_US};
use crate::pattern::{Form, NodeId, Reading, Schedule, Sequence, Stage};
use crate::{Expr, SyntaxError};
use jiff::tz::TimeZone;
use tidings_event::time::parse_duration;

impl Parser<'_> {
    /// One alternative. Each form that follows takes all before it as its first step.
    pub(super) fn form(&mut self) -> Result<NodeId> {
        let (start, first_watch) = (self.peek(0).start, self.draft.watches.len());
        let mut id = self.first_form()?;
        while self.peek(0).is_any(&FORM_WORDS) {
            let form = if self.eat("TIMES") {
                self.times(id)?
            } else if self.peek(0).is("WITH") {
                self.with(id)?
            } else if self.peek(0).is_any(&["THEN", "WITHOUT"]) {
                self.sequence(id)?
            } else {
                self.lasting(id)?
            };
            id = self.add_node(form, first_watch, start)?;
            self.name_step(id)?;
        }
        Ok(id)
    }

    fn first_form(&mut self) -> Result<NodeId> {
        let (start, first_watch) = (self.peek(0).start, self.draft.watches.len());
        let form = if !self.is_leading_word(self.at) {
            match self.word_after_step() {
                Some(word) if word.eq_ignore_ascii_case("OVER") => self.over()?,
                Some(word) if word.eq_ignore_ascii_case("FOR") => self.lasting_condition()?,
                _ => return self.step(&[]),
            }
        } else if self.eat("SILENCE") {
            self.silence()?
        } else if self.eat("CHANGED") {
            self.changed()?
        } else {
            self.take();
            self.add_watch(Expr::nothing(), None)?;
            Form::Every(self.schedule()?)
        };
        let id = self.add_node(form, first_watch, start)?;
        self.name_step(id).map(|()| id)
    }

    /// What follows the parentheses that open here, if they hold no pattern.
    fn word_after_step(&mut self) -> Option<&str> {
        self.eat("(").then_some(())?;
        let is_pattern = self.is_at_pattern();
        self.at -= 1;
        let mut depth = 0;
        let mut pairs = self.tokens[self.at..].windows(2);
        let closing = pairs.find(|pair| {
            depth += i32::from(pair[0].is("(")) - i32::from(pair[0].is(")"));
            depth == 0
        });
        closing.filter(|_| !is_pattern).map(|pair| pair[1].text)
    }

    fn sequence(&mut self, first: NodeId) -> Result<Form> {
        let (mut earlier, mut stages) = (vec![first], Vec::<Stage>::new());
        while self.peek(0).is_any(&["THEN", "WITHOUT"]) {
            let (is_then, step) = (self.take().is("THEN"), self.step(&earlier)?);
            let mut stage = stages.pop_if(|last| last.next.is_none()).unwrap_or_default();
            if is_then {
                stage.next = Some(step);
                earlier.push(step);
            } else {
                stage.unless.push(step);
            }
            stages.push(stage);
        }
        let (window_us, start) = (self.window()?, self.peek(0).start);
        let is_either_side = self.eat("EITHER");
        if is_either_side {
            self.expect("SIDE", "write EITHER SIDE")?;
            if earlier.len() > 1 {
                return Err(SyntaxError::new(
                    self.span_from(start),
                    "EITHER SIDE is only for a WITHOUT that has no THEN",
                    "for two events in either order, write (A) WITH (B) WITHIN 1m",
                ));
            }
        }
        Ok(Form::Sequence(Sequence { first, stages, window_us, is_either_side }))
    }

    fn with(&mut self, first: NodeId) -> Result<Form> {
        let mut steps = vec![first];
        while self.eat("WITH") {
            steps.push(self.step(&[])?);
        }
        Ok(Form::With { steps, window_us: self.window()? })
    }

    fn times(&mut self, step: NodeId) -> Result<Form> {
        const HINT: &str = "write it as in (ok = false) TIMES 5 DISTINCT user WITHIN 1m";
        let token = self.peek(0);
        let Ok(count) = token.text.parse::<usize>() else {
            return Err(self.expected("a whole number after TIMES", HINT));
        };
        if count == 0 {
            let hint = "for an absence, use SILENCE or WITHOUT";
            return Err(SyntaxError::new(token.span(), "TIMES 0 could never fire", hint));
        } else if count > TIMES_MAX {
            let message = format!("the count is over the limit of {TIMES_MAX}");
            let hint = format!("for more, write (COUNT() >= {count}) OVER 1m");
            return Err(SyntaxError::new(token.span(), message, hint));
        }
        self.take();
        let distinct = self.eat("DISTINCT").then(|| self.own_field(HINT)).transpose()?;
        let node = &self.draft.nodes[step];
        if let (Form::Event, Some(path)) = (&node.form, &distinct) {
            self.draft.watches[node.watches.start].reading = Some(Reading::Identity(path.clone()));
        }
        Ok(Form::Times { step, count, distinct, window_us: self.window()? })
    }

    /// The filter of a `FOR`.
    fn lasting_condition(&mut self) -> Result<Form> {
        let (opening, first_watch) = (self.take().span(), self.draft.watches.len());
        let filter = self.step_filter()?;
        self.add_watch(filter.clone(), None)?;
        self.add_watch(!filter, None)?;
        self.close_filter(opening, first_watch).map(|()| Form::Condition)
    }

    /// `FOR`, or an `OVER` that is out of place.
    fn lasting(&mut self, state: NodeId) -> Result<Form> {
        let word = self.take();
        if word.is("OVER") {
            let hint = "write it as in (COUNT(status >= 500) > 10) OVER 1m, or use TIMES";
            let message = "OVER needs a test of aggregates before it, and not a pattern";
            return Err(SyntaxError::new(word.span(), message, hint));
        }
        Ok(Form::For { state, duration_us: self.duration("FOR", 0)? })
    }

    fn silence(&mut self) -> Result<Form> {
        let step = if self.peek(0).is("(") {
            self.step(&[])?
        } else {
            self.add_watch(Expr::everything(), None)?;
            let watch = self.draft.watches.len() - 1;
            let id = self.add_node(Form::Event, watch, self.tokens[self.at - 1].start)?;
            self.draft.nodes[id].text = "any event".into();
            id
        };
        self.expect("FOR", "write it as in SILENCE (kind = 'beat') FOR 30m BY sensor")?;
        Ok(Form::Silence { step, duration_us: self.duration("SILENCE", 1000)? })
    }

    fn changed(&mut self) -> Result<Form> {
        const HINT: &str = "name one field, as in CHANGED state BY device";
        let in_parentheses = self.eat("(");
        let path = self.own_field(HINT)?;
        if in_parentheses {
            self.expect(")", HINT)?;
        }
        self.add_watch(Expr::everything(), Some(Reading::Identity(path)))?;
        Ok(Form::Changed)
    }

    fn schedule(&mut self) -> Result<Schedule> {
        const HINT: &str = "give the minute, hour, day, month and weekday, as in '0 9 * * MON'";
        /// 2001 began then.
        const LONG_AGO_US: i64 = 978_307_200_000_000;
        let line = self.peek(0);
        if line.kind == Kind::Number && (self.peek(1).kind == Kind::Number || self.peek(1).is("*"))
        {
            return Err(self.expected(
                "a duration or a cron line",
                "put the line in quotes, as in EVERY '0 9 * * MON'",
            ));
        } else if line.kind != Kind::Text {
            return self.duration("EVERY", INTERVAL_MIN_US).map(Schedule::Interval);
        }
        self.take();
        let zone = if self.eat("IN") { self.zone()? } else { TimeZone::UTC };
        let schedule = Schedule::calendar(&line.unquoted(), zone).map_err(|cause| {
            let cause: String = cause.chars().take(160).filter(|c| !c.is_control()).collect();
            let cause = cause.trim_end_matches('.');
            SyntaxError::new(line.span(), format!("bad cron line: {cause}"), HINT)
        })?;
        match schedule.next_us(LONG_AGO_US) {
            Some(_) => Ok(schedule),
            None => Err(SyntaxError::new(
                line.span(),
                "this schedule could never fire, since there is no such date",
                HINT,
            )),
        }
    }

    fn zone(&mut self) -> Result<TimeZone> {
        const HINT: &str = "name it as the IANA does, as in IN 'Europe/Berlin'";
        let token = self.peek(0);
        if token.kind != Kind::Text {
            return Err(self.expected("a time zone in quotes", HINT));
        }
        self.take();
        TimeZone::get(&token.unquoted()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            SyntaxError::new(token.span(), format!("there is no time zone {}", token.named()), HINT)
        })
    }

    fn window(&mut self) -> Result<i64> {
        if self.eat("WITHIN") {
            return self.duration("WITHIN", 0);
        }
        let token = self.peek(0);
        if token.is_any(&FORM_WORDS) {
            let hint =
                "each form has its own window, as in ((A) WITH (B) WITHIN 1m) THEN (C) WITHIN 1h";
            return Err(self.expected("WITHIN", hint));
        } else if token.is_any(&["OR", "AND"]) {
            let hint =
                "join a step's conditions inside its parentheses, as in THEN (b = 1 OR c = 1)";
            return Err(self.expected("WITHIN", hint));
        }
        Err(SyntaxError::new(
            token.span(),
            format!(
                "expected WITHIN but found {}: with no window, the pattern's state would be unbounded",
                token.named()
            ),
            "say how long it waits, before any BY, as in WITHIN 15m",
        ))
    }

    pub(super) fn duration(&mut self, word: &str, least_us: i64) -> Result<i64> {
        let token = self.peek(0);
        let Some(duration) = parse_duration(token.text) else {
            let hint = "write it with its unit and no space or quotes, as in 30s, 15m, 2h or 1h30m";
            return Err(self.expected(&format!("a duration for {word}"), hint));
        };
        self.take();
        let message = match i64::try_from(duration.as_micros()).unwrap_or(i64::MAX) {
            micros if micros > WINDOW_MAX_US => "the duration is over the limit of 36500d".into(),
            micros if micros < least_us => format!("{word} needs at least {}ms", least_us / 1000),
            micros => return Ok(micros),
        };
        Err(SyntaxError::new(token.span(), message, "give another duration"))
    }
}
