//! What a subscriber asks for.

use crate::{Error, feedback};
use std::sync::Arc;
use tidings_event::TopicPattern;
use tidings_event::topic::Level;
use tidings_filter::{Comparison, Constant, Dialect, Expr, Operand, Path, Root, Test};
use tidings_store::Sieve;

#[derive(Debug, Clone)]
pub struct Selection {
    pub(crate) pattern: TopicPattern,
    pub(crate) filter: Arc<Expr>,
}

impl Default for Selection {
    fn default() -> Self {
        Self { pattern: TopicPattern::everything(), filter: Arc::new(Expr::everything()) }
    }
}

impl Selection {
    /// Replaces the parts that are given.
    pub fn with(
        mut self,
        topic: Option<&str>,
        filter: Option<&str>,
        dialect: Option<&str>,
    ) -> Result<Self, Error> {
        let dialect = dialect.map_or(Ok(Dialect::default()), str::parse).map_err(Error::Request)?;
        if let Some(topic) = topic {
            self.pattern = TopicPattern::parse(topic)?;
            feedback::check_pattern(&self.pattern)?;
        }
        if let Some(filter) = filter {
            self.filter = Arc::new(dialect.parse(filter)?);
        }
        Ok(self)
    }

    /// What every event that it selects has, as far as the log can tell segments apart by it.
    pub(crate) fn sieve(&self) -> Sieve {
        let conditions = match &*self.filter {
            Expr::And(parts) => &parts[..],
            single => std::slice::from_ref(single),
        };
        let topic_prefix = Some(self.fixed_prefix().0).filter(|prefix| !prefix.is_empty());
        Sieve { topic_prefix, attributes: conditions.iter().filter_map(given_attribute).collect() }
    }

    /// Whether its topic can be `prefix`, or lie below it.
    pub(crate) fn may_select_under(&self, prefix: &str) -> bool {
        let mut levels = self.pattern.levels();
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
        let fixed = self.pattern.levels().map_while(|level| match level {
            Level::Exactly(text) => Some(text),
            _ => None,
        });
        let fixed: Vec<&str> = fixed.collect();
        (fixed.join("/"), fixed.len() < self.pattern.levels().count())
    }
}

/// If a condition holds only where the publisher gave an attribute one of a few texts, those.
fn given_attribute(condition: &Expr) -> Option<(String, Vec<String>)> {
    let Expr::Test(Operand::Field(Path { root: Root::Attribute(name), .. }), test) = condition
    else {
        return None;
    };
    let constants = match test {
        Test::Compare(Comparison::Equal, constant) => std::slice::from_ref(constant),
        Test::In(set) => set.constants(),
        _ => return None,
    };
    // The broker fills some in, and those are not in the event's record.
    let given = |constant: &Constant| match (&**name, constant) {
        ("topic" | "time" | "specversion" | "datacontenttype", _) => None,
        ("type", Constant::Text(text)) if &**text == tidings_event::DEFAULT_TYPE => None,
        ("source", Constant::Text(text)) if text.starts_with("/tidings/") => None,
        (_, Constant::Text(text)) => Some(text.to_string()),
        _ => None,
    };
    Some((name.to_string(), constants.iter().map(given).collect::<Option<_>>()?))
}
