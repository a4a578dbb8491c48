//! Random patterns, options and histories. Times are whole seconds and windows are short, so many
//! events share an instant with each other and with a deadline.

use crate::model::{Aggregate, Filter, Form, Link, Node, Test};
use fastrand::Rng;
use serde_json::{Value, json};

/// The values of keys, as text. No event has the last.
pub const KEYS: [&str; 3] = ["1", "2", "3"];

#[derive(Debug)]
pub struct Trial {
    pub pattern: Node,
    pub tells_resolved: bool,
    pub repeat: Option<i64>,
    pub expected: Vec<&'static str>,
    /// With one, the pattern goes by the field `at`.
    pub tolerance: Option<i64>,
    pub start: i64,
    /// Each with its time of arrival.
    pub events: Vec<(i64, Value)>,
    /// The event that ends a downtime, which began at the one before.
    pub first_after_downtime: Option<usize>,
    pub until: i64,
}

impl Trial {
    pub fn options(&self) -> Value {
        json!({
            "resolved": self.tells_resolved,
            "repeat": self.repeat.map(|repeat| format!("{repeat}s")),
            "expect": self.expected,
            "time": self.tolerance.map(|_| "at"),
            "tolerance": self.tolerance.map(|tolerance| format!("{tolerance}s")),
        })
    }
}

pub fn trial(rng: &mut Rng) -> Trial {
    let (is_keyed, depth) = (rng.u8(..4) > 0, rng.u8(1..=3));
    let mut maker = Maker { rng, is_keyed, names: 0 };
    let mut pattern = maker.pattern(depth);
    pattern.by = is_keyed.then_some("k");
    if is_keyed && maker.one_in(10) {
        maker.is_keyed = false;
        pattern = node(Form::Or(vec![pattern, maker.pattern(1)]));
    }
    let has_alerts = has_alerts(&pattern);
    let can_expect = starts_with_a_key(&pattern, false, |form| matches!(form, Form::Silence(..)));
    let must_expect = starts_with_a_key(&pattern, false, |form| matches!(form, Form::Every(_)));
    let expects = must_expect || can_expect && rng.bool();
    let tolerance = (rng.u8(..3) == 0).then(|| rng.i64(0..4));
    // Times before 1970 are stored with their sign.
    let start = pick(rng, [-7, 1_767_225_600]);
    let mut now = start;
    let (count, busy) = (rng.usize(5..50), rng.usize(4..8));
    let first_after_downtime = (rng.u8(..3) == 0).then(|| rng.usize(1..count));
    let events = (0..count).map(|at| {
        now += if Some(at) == first_after_downtime { rng.i64(0..15) } else { 0 };
        now += [7, 2, 1, 1, 0, 0, 0, 0][rng.usize(..=busy)] * i64::from(rng.u8(..4) > 0);
        (now, body(rng, now, tolerance.unwrap_or(0)))
    });
    Trial {
        events: events.collect(),
        pattern,
        tells_resolved: has_alerts && rng.u8(..4) > 0,
        repeat: (has_alerts && rng.bool()).then(|| rng.i64(1..5)),
        expected: if expects { KEYS[rng.usize(..3)..].into() } else { Vec::new() },
        tolerance,
        start,
        first_after_downtime,
        until: now + rng.i64(0..25),
    }
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

fn body(rng: &mut Rng, now: i64, tolerance: i64) -> Value {
    let mut body = json!({});
    for (field, value) in [
        ("kind", json!(pick(rng, ["a", "b", "c"]))),
        ("site", json!(pick(rng, ["x", "x", "x", "y"]))),
        ("v", pick(rng, [json!(0), json!(1), json!(1.0), json!(2), json!(3)])),
        ("k", pick(rng, [json!(1), json!(1), json!("1"), json!(2)])),
        ("j", pick(rng, [json!(1), json!("1"), json!("2")])),
        ("at", json!(now + rng.i64(-tolerance - 1..=tolerance + 1) * rng.i64(0..2))),
    ] {
        match rng.u8(..30) {
            0 => {}
            1 => body[field] = Value::Null,
            2 if field == "k" => body[field] = json!([1]),
            _ => body[field] = value,
        }
    }
    body
}

fn has_alerts(node: &Node) -> bool {
    match &node.form {
        Form::Or(parts) => parts.iter().any(has_alerts),
        _ => node.lasts(),
    }
}

fn starts_with_a_key(node: &Node, is_keyed: bool, is_sought: fn(&Form) -> bool) -> bool {
    let is_keyed = is_keyed || node.by.is_some();
    is_keyed && is_sought(&node.form)
        || node.parts().into_iter().any(|part| starts_with_a_key(part, is_keyed, is_sought))
}

fn node(form: Form) -> Node {
    Node { form, by: None, only: None, name: None }
}

struct Maker<'a> {
    rng: &'a mut Rng,
    is_keyed: bool,
    names: usize,
}

impl Maker<'_> {
    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn filter(&mut self) -> Filter {
        match self.rng.u8(..10) {
            0..5 => Filter::Is("kind", pick(self.rng, ["a", "b", "c"])),
            5..8 => Filter::Above(self.rng.i64(0..3)),
            8 => Filter::Not(Box::new(self.filter())),
            _ => Filter::Either(Box::new([self.filter(), self.filter()])),
        }
    }

    fn dressed(&mut self, form: Form) -> Node {
        let by = (self.is_keyed && self.one_in(8)).then_some("j");
        Node { by, only: self.one_in(10).then_some(Filter::Is("site", "x")), ..node(form) }
    }

    fn step(&mut self, depth: u8) -> Node {
        if depth > 0 && !self.one_in(3) {
            return self.pattern(depth);
        }
        let filter = self.filter();
        self.dressed(Form::Event(filter, None))
    }

    fn pattern(&mut self, depth: u8) -> Node {
        let (below, window) = (depth - 1, self.rng.i64(0..8));
        let form = match self.rng.u8(..16) {
            0..5 => self.sequence(below, window),
            5..7 => Form::With((0..self.rng.u8(2..4)).map(|_| self.step(below)).collect(), window),
            7..9 => {
                let (count, is_distinct) = (self.rng.usize(1..4), self.rng.bool());
                Form::Times { step: Box::new(self.step(below)), count, is_distinct, window }
            }
            9..13 => self.lasting(below),
            13 => Form::Changed,
            14 if self.rng.bool() => Form::Every(1 + window),
            _ => {
                // Filters alone would make one filter, which happens once for an event.
                let mut parts = vec![self.pattern(below.max(1)), self.step(below)];
                self.rng.shuffle(&mut parts);
                Form::Or(parts)
            }
        };
        self.dressed(form)
    }

    fn lasting(&mut self, below: u8) -> Form {
        let duration = self.rng.i64(1..5);
        match self.rng.u8(..3) {
            0 => {
                let is_nested = below > 0 && !self.one_in(4);
                let state = if is_nested { node(self.lasting(below - 1)) } else { self.step(0) };
                Form::For(Box::new(state), duration - 1)
            }
            1 => Form::Silence((!self.one_in(5)).then(|| Box::new(self.step(below))), duration),
            _ => {
                let aggregates = (0..self.rng.u8(1..3)).map(|_| match self.rng.u8(..4) {
                    0 => Aggregate::Count(None),
                    1 => Aggregate::Count(Some(self.filter())),
                    _ => Aggregate::Of(pick(self.rng, ["SUM", "AVG", "MIN", "MAX"])),
                });
                let aggregates = aggregates.collect();
                let (is_above, bound) = (!self.one_in(3), pick(self.rng, [0.5, 1.0, 1.5, 2.0]));
                Form::Over(Test { aggregates, is_above, bound }, duration)
            }
        }
    }

    fn sequence(&mut self, below: u8, window: i64) -> Form {
        let (mut first, mut names) = (self.step(below), Vec::new());
        self.name(&mut first, &mut names);
        let mut links = Vec::new();
        for _ in 0..pick(self.rng, [1, 1, 2, 2, 3]) {
            let (link, mut step) = (pick(self.rng, [Link::Then, Link::Without]), self.step(below));
            if let Form::Event(_, earlier) = &mut step.form {
                *earlier = self.rng.choice(&names).cloned();
            }
            if link == Link::Then {
                self.name(&mut step, &mut names);
            }
            links.push((link, step));
        }
        let is_either_side =
            links.iter().all(|(link, _)| *link == Link::Without) && self.rng.bool();
        Form::Sequence { first: Box::new(first), links, window, is_either_side }
    }

    fn name(&mut self, step: &mut Node, names: &mut Vec<String>) {
        if self.one_in(3) {
            self.names += 1;
            step.name = Some(format!("s{}", self.names));
            names.extend(step.name.clone());
        }
    }
}
