//! What each form means, as `docs/patterns.md` says it: from a key's whole history to all of a node's
//! occurrences, by search. It has no timers and keeps no partial matches.

use crate::model::{Aggregate, Filter, Form, Link, Node, Test};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

/// A second, and a place within it: each event's in the history, and then the timers'.
pub type Moment = (i64, usize);
pub const TIMERS: usize = usize::MAX;

#[derive(Debug, Clone)]
pub struct Occurrence {
    pub at: Moment,
    /// Places in the history.
    pub causes: BTreeSet<usize>,
    /// For a form that lasts, what stopped it being so.
    pub end: Option<Box<Occurrence>>,
}

fn occurrence(at: Moment, causes: impl IntoIterator<Item = usize>) -> Occurrence {
    Occurrence { at, causes: causes.into_iter().collect(), end: None }
}

fn joined<'a>(at: Moment, parts: impl IntoIterator<Item = &'a Occurrence>) -> Occurrence {
    occurrence(at, parts.into_iter().flat_map(|part| part.causes.iter().copied()))
}

fn deadline(from: Moment, seconds: i64) -> Moment {
    (from.0 + seconds, TIMERS)
}

/// From whether something is so at each of some moments, to the stretches for which it is.
fn stretches(samples: Vec<(bool, Occurrence)>) -> Vec<Occurrence> {
    let rises = (0..samples.len()).filter(|&at| samples[at].0 && (at == 0 || !samples[at - 1].0));
    let stretch = |at: usize| {
        let end = samples[at..].iter().find(|(is_so, _)| !is_so);
        Occurrence { end: end.map(|(_, end)| Box::new(end.clone())), ..samples[at].1.clone() }
    };
    rises.map(stretch).collect()
}

pub fn key_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// A stretch in which nobody could reach the pattern.
#[derive(Debug, Clone, Default)]
pub struct Downtime {
    /// The deadlines that passed in it.
    pub missed: Range<i64>,
    pub end: i64,
}

impl Downtime {
    /// The deadline of an absence, which gets a fresh window if it was missed.
    fn excused(&self, due: Moment, window: i64) -> Moment {
        if self.missed.contains(&due.0) { (self.end + window, TIMERS) } else { due }
    }

    /// The moments that `next` leads to from this second. Those that were missed come as one.
    pub fn beats(&self, from: i64, next: impl Fn(i64) -> i64) -> impl Iterator<Item = Moment> {
        let after = move |last: &Moment| Some(self.excused((next(last.0), TIMERS), 0));
        std::iter::successors(Some((from, TIMERS)), after).skip(1)
    }
}

/// A history, as one key sees it from one place in a pattern.
#[derive(Debug, Clone)]
pub struct Sight<'a> {
    /// In the order of their times.
    pub history: &'a [(i64, &'a Value)],
    pub start: i64,
    pub until: i64,
    pub downtime: &'a Downtime,
    pub key: Option<&'a str>,
    pub is_expected: bool,
    /// The nearest `BY`, and each `WHERE` around.
    pub by: Option<&'static str>,
    pub only: Vec<&'a Filter>,
}

impl<'a> Sight<'a> {
    pub fn within(&self, node: &'a Node) -> Self {
        let only = self.only.iter().copied().chain(&node.only).collect();
        Self { by: node.by.or(self.by), only, ..self.clone() }
    }

    /// The events that it sees and that pass.
    fn events(&self, passes: impl Fn(&Value) -> bool) -> Vec<Occurrence> {
        let is_seen = |body: &Value| {
            self.by.and_then(|field| key_text(&body[field])).as_deref() == self.key
                && self.only.iter().all(|filter| filter.truth(body) == Some(true))
        };
        let history = self.history.iter().enumerate();
        let seen = history.filter(|(_, (_, body))| is_seen(body) && passes(body));
        seen.map(|(place, (time, _))| occurrence((*time, place), [place])).collect()
    }

    fn last_body(&self, of: &Occurrence) -> &Value {
        of.causes.last().map_or(&Value::Null, |place| self.history[*place].1)
    }

    fn value(&self, of: &Occurrence) -> Option<f64> {
        self.last_body(of)["v"].as_f64()
    }

    /// In the order of their moments.
    pub fn occurrences(&self, node: &'a Node) -> Vec<Occurrence> {
        let inner = self.within(node);
        let mut found = match &node.form {
            Form::Event(filter, _) => inner.events(|body| filter.truth(body) == Some(true)),
            Form::Or(parts) => parts.iter().flat_map(|part| inner.occurrences(part)).collect(),
            Form::Sequence { first, links, window, is_either_side } => {
                inner.sequence(first, links, *window, *is_either_side)
            }
            Form::With(steps, window) => inner.with(steps, *window),
            Form::Times { step, count, is_distinct, window } => {
                inner.times(step, *count, *is_distinct, *window)
            }
            Form::For(state, duration) => inner.lasting(state, *duration),
            Form::Over(test, window) => inner.over(test, *window),
            Form::Silence(step, duration) => inner.silence(step.as_deref(), *duration),
            Form::Changed => {
                let events = inner.events(|body| !body["v"].is_null());
                let changes =
                    events.windows(2).filter(|it| self.value(&it[0]) != self.value(&it[1]));
                changes.map(|pair| joined(pair[1].at, pair)).collect()
            }
            Form::Every(interval) => {
                let next = |time: i64| time - time.rem_euclid(*interval) + interval;
                let beats = self.downtime.beats(self.start, next);
                let beats = beats.take_while(|at| self.is_expected && at.0 <= self.until);
                beats.map(|at| occurrence(at, [])).collect()
            }
        };
        found.sort_by_key(|found| found.at);
        found
    }

    fn sequence(
        &self,
        first: &'a Node,
        links: &'a [(Link, Node)],
        window: i64,
        is_either_side: bool,
    ) -> Vec<Occurrence> {
        let all: Vec<_> = links.iter().map(|(_, step)| self.occurrences(step)).collect();
        let attempt = |start: &Occurrence| {
            let (mut taken, mut end) = (vec![start], deadline(start.at, window));
            let mut named = HashMap::from([(&first.name, self.value(start))]);
            let mut guards: Vec<&Occurrence> = Vec::new();
            // The place of the first link that has no THEN at or after it.
            let absence =
                links.iter().rposition(|(link, _)| *link == Link::Then).map_or(0, |at| at + 1);
            for (place, ((link, step), candidates)) in links.iter().zip(&all).enumerate() {
                let fits = |candidate: &&Occurrence| match &step.form {
                    Form::Event(_, name @ Some(_)) => {
                        self.value(candidate).zip(named[name]).is_some_and(|(own, its)| own >= its)
                    }
                    _ => true,
                };
                let last = taken[taken.len() - 1].at;
                if place == absence && last < end {
                    end = self.downtime.excused(end, window);
                }
                let is_later = |it: &&Occurrence| last < it.at && it.at <= end;
                let is_before = |it: &&Occurrence| it.at < last && last <= deadline(it.at, window);
                let mut fitting = candidates.iter().filter(fits);
                if *link == Link::Without {
                    guards.extend(
                        fitting.filter(|it| is_later(it) || is_either_side && is_before(it)),
                    );
                    continue;
                }
                let next = fitting.find(is_later)?;
                if guards.drain(..).any(|guard| guard.at < next.at) {
                    return None;
                }
                named.insert(&step.name, self.value(next));
                taken.push(next);
            }
            let at = if absence < links.len() { end } else { taken[taken.len() - 1].at };
            guards.is_empty().then(|| joined(at, taken))
        };
        self.occurrences(first).iter().filter_map(attempt).collect()
    }

    fn with(&self, steps: &'a [Node], window: i64) -> Vec<Occurrence> {
        let all: Vec<_> = steps.iter().map(|step| self.occurrences(step)).collect();
        let mut found: Vec<Occurrence> = Vec::new();
        for now in all.iter().flatten().map(|it| it.at).collect::<BTreeSet<_>>() {
            let afresh = found.last().map(|last| last.at);
            let counts = |it: &&Occurrence| {
                Some(it.at) > afresh && it.at <= now && now <= deadline(it.at, window)
            };
            let latest: Option<Vec<_>> = all.iter().map(|step| step.iter().rfind(counts)).collect();
            found.extend(latest.map(|latest| joined(now, latest)));
        }
        found
    }

    fn times(
        &self,
        step: &'a Node,
        count: usize,
        is_distinct: bool,
        window: i64,
    ) -> Vec<Occurrence> {
        let mut all = self.occurrences(step);
        all.retain(|it| !is_distinct || self.value(it).is_some());
        let (mut found, mut afresh) = (Vec::new(), 0);
        for (last, Occurrence { at: now, .. }) in all.iter().enumerate() {
            let is_replaced = |at: usize| {
                is_distinct
                    && (at + 1..=last).any(|it| self.value(&all[it]) == self.value(&all[at]))
            };
            let counts = |at: &usize| *now <= deadline(all[*at].at, window) && !is_replaced(*at);
            let counted: Vec<_> = (afresh..=last).filter(counts).map(|at| &all[at]).collect();
            if counted.len() == count {
                found.push(joined(*now, counted));
                afresh = last + 1;
            }
        }
        found
    }

    fn lasting(&self, state: &'a Node, duration: i64) -> Vec<Occurrence> {
        let stretches = match &state.form {
            Form::Event(filter, _) => {
                let known = self.within(state).events(|body| filter.truth(body).is_some());
                let sample = |it| (filter.truth(self.last_body(&it)) == Some(true), it);
                stretches(known.into_iter().map(sample).collect())
            }
            _ => self.occurrences(state),
        };
        let outlast = |stretch: Occurrence| {
            let at = if duration == 0 { stretch.at } else { deadline(stretch.at, duration) };
            let is_long = stretch.end.as_ref().is_none_or(|end| end.at > at);
            is_long.then_some(Occurrence { at, ..stretch })
        };
        stretches.into_iter().filter_map(outlast).collect()
    }

    fn silence(&self, step: Option<&'a Node>, duration: i64) -> Vec<Occurrence> {
        let mut heard = step.map_or_else(|| self.events(|_| true), |step| self.occurrences(step));
        if self.is_expected {
            heard.insert(0, occurrence((self.start, 0), []));
        }
        let silence = |(place, last): (usize, &Occurrence)| {
            let at = self.downtime.excused(deadline(last.at, duration), duration);
            let next = heard.get(place + 1);
            let end = next.cloned().map(Box::new);
            next.is_none_or(|next| next.at > at).then(|| Occurrence { end, ..joined(at, [last]) })
        };
        heard.iter().enumerate().filter_map(silence).collect()
    }

    fn taken_by(&self, test: &Test) -> Vec<Occurrence> {
        self.events(|body| test.aggregates.iter().any(|one| share(one, body).is_some()))
    }

    /// Each aggregate, of the window that ends at `now`.
    pub fn measure(&self, test: &Test, window: i64, now: Moment) -> Vec<Option<f64>> {
        let mut events = self.taken_by(test);
        events.retain(|it| it.at <= now && now < deadline(it.at, window));
        let measure = |aggregate: &Aggregate| {
            let values = events.iter().filter_map(|it| share(aggregate, self.last_body(it)));
            let (count, sum) = (values.clone().count(), values.clone().fold(0.0, |a, b| a + b));
            match aggregate {
                Aggregate::Of("AVG") => (count > 0).then(|| sum / count as f64),
                Aggregate::Of("MIN") => values.reduce(f64::min),
                Aggregate::Of("MAX") => values.reduce(f64::max),
                _ => Some(sum),
            }
        };
        test.aggregates.iter().map(measure).collect()
    }

    fn over(&self, test: &Test, window: i64) -> Vec<Occurrence> {
        let events = self.taken_by(test);
        let sample = |now: Moment| {
            let value = match self.measure(test, window, now)[..] {
                [Some(only)] => Some(only),
                [Some(first), Some(second)] if second != 0.0 => Some(first / second),
                _ => None,
            };
            let passes =
                |value| if test.is_above { value > test.bound } else { value < test.bound };
            let is_true = value.is_some_and(passes);
            let latest = events.iter().rev().filter(|it| it.at <= now);
            let inside = latest.clone().filter(|it| now < deadline(it.at, window));
            let count = if is_true { inside.count().clamp(1, 32) } else { 1 };
            (is_true, joined(now, latest.take(count)))
        };
        let changes = events.iter().flat_map(|it| [it.at, deadline(it.at, window)]);
        stretches(changes.collect::<BTreeSet<_>>().into_iter().map(sample).collect())
    }
}

/// What an event gives an aggregate, if that takes it.
fn share(aggregate: &Aggregate, body: &Value) -> Option<f64> {
    match aggregate {
        Aggregate::Count(filter) => {
            filter.as_ref().is_none_or(|filter| filter.truth(body) == Some(true)).then_some(1.0)
        }
        Aggregate::Of(_) => body["v"].as_f64(),
    }
}
