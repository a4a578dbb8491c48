//! What a subscriber asks for.

use crate::{Error, feedback};
use std::sync::Arc;
use tidings_event::TopicPattern;
use tidings_event::topic::Level;
use tidings_filter::{Constant, Dialect, Expr, Query};
use tidings_pattern::{Options, Rule};
use tidings_store::Sieve;

#[derive(Debug, Clone)]
pub struct Selection {
    pub(crate) topic: TopicPattern,
    /// With a pattern, no event passes this.
    pub(crate) filter: Arc<Expr>,
    /// A pattern, and its text.
    pattern: Option<(Arc<Rule>, Arc<str>)>,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            topic: TopicPattern::everything(),
            filter: Arc::new(Expr::everything()),
            pattern: None,
        }
    }
}

impl Selection {
    /// Replaces the parts that are given.
    pub fn with(
        self,
        topic: Option<&str>,
        filter: Option<&str>,
        dialect: Option<&str>,
    ) -> Result<Self, Error> {
        self.with_options(topic, filter, dialect, Options::default())
    }

    /// As [`Self::with`]. A new pattern has only the options that come with it.
    pub fn with_options(
        mut self,
        topic: Option<&str>,
        filter: Option<&str>,
        dialect: Option<&str>,
        options: Options,
    ) -> Result<Self, Error> {
        let dialect = dialect.map_or(Ok(Dialect::default()), str::parse).map_err(Error::Request)?;
        if let Some(topic) = topic {
            self.topic = TopicPattern::parse(topic)?;
            feedback::check_pattern(&self.topic)?;
        }
        let query =
            filter.map(|text| dialect.parse(text).map(|query| (query, text))).transpose()?;
        let (pattern, options, text) = match (query, self.pattern.take()) {
            (Some((Query::Pattern(pattern), text)), _) => (pattern, options, text.into()),
            (None, Some((old, text))) => (old.pattern.clone(), options.or(&old.options), text),
            (query, _) => {
                if let Some((Query::Filter(filter), _)) = query {
                    self.filter = Arc::new(filter);
                }
                return options.check_unused().map(|()| self).map_err(Error::Request);
            }
        };
        let rule = Rule::new(pattern, options).map_err(Error::Request)?;
        rule.check_topic(&self.topic).map_err(Error::Request)?;
        Ok(Self {
            filter: Arc::new(Expr::nothing()),
            pattern: Some((Arc::new(rule), text)),
            ..self
        })
    }

    pub(crate) fn rule(&self) -> Option<&Arc<Rule>> {
        self.pattern.as_ref().map(|(rule, _)| rule)
    }

    /// Its pattern as it was written, or nothing.
    pub(crate) fn text(&self) -> &str {
        self.pattern.as_ref().map_or("", |(_, text)| text)
    }

    /// What every event that it selects has, as far as the log can tell segments apart by it.
    pub(crate) fn sieve(&self) -> Sieve {
        let conditions = self.filter.conditions();
        let topic_prefix = Some(self.fixed_prefix().0).filter(|prefix| !prefix.is_empty());
        Sieve { topic_prefix, attributes: conditions.iter().filter_map(given_attribute).collect() }
    }

    /// Whether its topic can be `prefix`, or lie below it.
    pub(crate) fn may_select_under(&self, prefix: &str) -> bool {
        let mut levels = self.topic.levels();
        for given in prefix.split('/') {
            match levels.next() {
                Some(Level::Exactly(text)) if text == given => {}
                Some(Level::Exactly(_)) | None => return false,
                Some(Level::One) => {}
                Some(Level::Any) => break,
            }
        }
        true
    }

    /// The levels before the first wildcard, and whether there is one.
    pub(crate) fn fixed_prefix(&self) -> (String, bool) {
        let fixed = self.topic.levels().map_while(|level| match level {
            Level::Exactly(text) => Some(text),
            _ => None,
        });
        let fixed: Vec<&str> = fixed.collect();
        (fixed.join("/"), fixed.len() < self.topic.levels().count())
    }
}

/// If a condition holds only where the publisher gave an attribute one of a few texts, those.
fn given_attribute(condition: &Expr) -> Option<(String, Vec<String>)> {
    let (name, constants) = condition.attribute_values()?;
    // The broker fills some in, and those are not in the event's record.
    let given = |constant: &Constant| match (name, constant) {
        ("topic" | "time" | "specversion" | "datacontenttype", _) => None,
        ("type", Constant::Text(text)) if &**text == tidings_event::DEFAULT_TYPE => None,
        ("source", Constant::Text(text)) if text.starts_with("/tidings/") => None,
        (_, Constant::Text(text)) => Some(text.to_string()),
        _ => None,
    };
    Some((name.to_string(), constants.iter().map(given).collect::<Option<_>>()?))
}
