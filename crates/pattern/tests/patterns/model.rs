//! Patterns as the tests know them, and their text. Nothing here comes from the parser. Times are in
//! seconds.

use fastrand::Rng;
use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Node {
    pub form: Form,
    pub by: Option<&'static str>,
    pub only: Option<Filter>,
    pub name: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Form {
    /// With a name, `v` must also be at least that step's.
    Event(Filter, Option<String>),
    Or(Vec<Node>),
    Sequence {
        first: Box<Node>,
        links: Vec<(Link, Node)>,
        window: i64,
        is_either_side: bool,
    },
    With(Vec<Node>, i64),
    Times {
        step: Box<Node>,
        count: usize,
        is_distinct: bool,
        window: i64,
    },
    /// Of an [`Self::Event`], or of a form that lasts.
    For(Box<Node>, i64),
    Over(Test, i64),
    Silence(Option<Box<Node>>, i64),
    Changed,
    Every(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Then,
    Without,
}

#[derive(Debug, Clone)]
pub enum Filter {
    Is(&'static str, &'static str),
    Above(i64),
    Not(Box<Filter>),
    Either(Box<[Filter; 2]>),
}

/// One aggregate, or the ratio of two, against a bound.
#[derive(Debug, Clone)]
pub struct Test {
    pub aggregates: Vec<Aggregate>,
    pub is_above: bool,
    pub bound: f64,
}

#[derive(Debug, Clone)]
pub enum Aggregate {
    Count(Option<Filter>),
    /// `SUM`, `AVG`, `MIN` or `MAX` of `v`.
    Of(&'static str),
}

impl Filter {
    /// `None` is unknown.
    pub fn truth(&self, body: &Value) -> Option<bool> {
        match self {
            Self::Is(field, text) => Some(body[field].as_str()? == *text),
            Self::Above(bound) => Some(body["v"].as_f64()? > *bound as f64),
            Self::Not(inner) => inner.truth(body).map(|holds| !holds),
            Self::Either(parts) => match parts.each_ref().map(|part| part.truth(body)) {
                [Some(true), _] | [_, Some(true)] => Some(true),
                [first, second] => first.and(second),
            },
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Is(field, text) => format!("{field} = '{text}'"),
            Self::Above(bound) => format!("v > {bound}"),
            Self::Not(inner) => format!("NOT ({})", inner.text()),
            Self::Either(parts) => format!("({} OR {})", parts[0].text(), parts[1].text()),
        }
    }
}

impl Aggregate {
    pub fn text(&self) -> String {
        match self {
            Self::Count(filter) => {
                format!("COUNT({})", filter.as_ref().map(Filter::text).unwrap_or_default())
            }
            Self::Of(function) => format!("{function}(v)"),
        }
    }
}

impl Node {
    pub fn parts(&self) -> Vec<&Self> {
        match &self.form {
            Form::Or(parts) | Form::With(parts, _) => parts.iter().collect(),
            Form::Sequence { first, links, .. } => {
                [&**first].into_iter().chain(links.iter().map(|(_, step)| step)).collect()
            }
            Form::Times { step, .. } | Form::For(step, _) | Form::Silence(Some(step), _) => {
                vec![step]
            }
            _ => Vec::new(),
        }
    }

    pub fn lasts(&self) -> bool {
        matches!(self.form, Form::For(..) | Form::Over(..) | Form::Silence(..))
    }

    /// `rng` chooses among the spellings.
    pub fn text(&self, rng: &mut Rng) -> String {
        let mut text = match &self.form {
            Form::Event(filter, None) => filter.text(),
            Form::Event(filter, Some(name)) => format!("{} AND v >= {name}.v", filter.text()),
            Form::Or(parts) => {
                // After a bare filter, a pattern needs its parentheses.
                let has_filter = parts.iter().any(|part| matches!(part.form, Form::Event(..)));
                let text = |it: &Self| if has_filter { it.step(rng) } else { it.first_step(rng) };
                parts.iter().map(text).collect::<Vec<_>>().join(" OR ")
            }
            Form::Sequence { first, links, window, is_either_side } => {
                let mut text = first.first_step(rng);
                for (link, step) in links {
                    text += &format!(" {link:?} {}", step.step(rng));
                }
                let side = if *is_either_side { " EITHER SIDE" } else { "" };
                format!("{text} WITHIN {window}s{side}")
            }
            Form::With(steps, window) => {
                let others = steps[1..].iter().map(|step| format!(" WITH {}", step.step(rng)));
                let others: String = others.collect();
                format!("{}{others} within {}ms", steps[0].first_step(rng), window * 1000)
            }
            Form::Times { step, count, is_distinct, window } => {
                let distinct = if *is_distinct { " DISTINCT v" } else { "" };
                format!("{} TIMES {count}{distinct} WITHIN {window}s", step.first_step(rng))
            }
            Form::For(state, duration) => format!("{} FOR {duration}s", state.first_step(rng)),
            Form::Over(Test { aggregates, is_above, bound }, window) => {
                let value = aggregates.iter().map(Aggregate::text).collect::<Vec<_>>().join(" / ");
                format!("({value} {} {bound}) OVER {window}s", if *is_above { '>' } else { '<' })
            }
            Form::Silence(step, duration) => {
                let step = step.as_ref().map(|step| step.step(rng)).unwrap_or_default();
                format!("SILENCE {step} FOR {duration}s")
            }
            Form::Changed => "CHANGED v".into(),
            Form::Every(interval) => format!("EVERY {interval}s"),
        };
        text.extend(self.by.map(|field| format!(" BY {field}")));
        text.extend(self.only.as_ref().map(|filter| format!(" WHERE {}", filter.text())));
        text
    }

    fn named(&self, text: String) -> String {
        self.name.iter().fold(text, |text, name| format!("{text} AS {name}"))
    }

    fn step(&self, rng: &mut Rng) -> String {
        self.named(format!("({})", self.text(rng)))
    }

    /// Where the parentheses can be left out.
    fn first_step(&self, rng: &mut Rng) -> String {
        let is_bare = self.by.is_none() && self.only.is_none() && rng.bool();
        match self.form {
            Form::Event(..) | Form::Or(_) => self.step(rng),
            _ if is_bare => self.named(self.text(rng)),
            _ => self.step(rng),
        }
    }
}
