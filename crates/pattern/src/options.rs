//! What a subscription can say of its pattern, beside the pattern itself.

use serde_json::Value;

/// As the subscriber wrote them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Options {
    pub resolved: Option<bool>,
    pub repeat: Option<String>,
    pub expect: Option<Vec<Value>>,
    /// The field that has an event's time of occurrence.
    pub time: Option<String>,
    pub tolerance: Option<String>,
    pub max_keys: Option<u64>,
}

impl Options {
    /// Takes from `base` those that are not given.
    pub fn or(self, base: &Self) -> Self {
        let base = base.clone();
        Self {
            resolved: self.resolved.or(base.resolved),
            repeat: self.repeat.or(base.repeat),
            expect: self.expect.or(base.expect),
            time: self.time.or(base.time),
            tolerance: self.tolerance.or(base.tolerance),
            max_keys: self.max_keys.or(base.max_keys),
        }
    }

    /// Refuses any that asks for something, since they are to go with a plain filter.
    pub fn check_unused(&self) -> Result<(), String> {
        let given = [
            ("resolved", self.resolved == Some(true)),
            ("repeat", self.repeat.is_some()),
            ("expect", self.expect.is_some()),
            ("time", self.time.is_some()),
            ("tolerance", self.tolerance.is_some()),
            ("max_keys", self.max_keys.is_some()),
        ];
        given.iter().find(|(_, is_given)| *is_given).map_or(Ok(()), |(name, _)| {
            Err(format!(
                "`{name}` is for a pattern, and this is a filter on single events; leave it out, or \
                 write a pattern such as (temp > 30) FOR 5m"
            ))
        })
    }
}
