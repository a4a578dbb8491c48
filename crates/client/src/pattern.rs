//! What goes beside a pattern: its options, and its keys.

use crate::Error;
use crate::protocol::duration_text;
use serde_json::{Map, Value};
use std::time::Duration;

/// One value of a pattern's `BY`. Keys compare as text, so `7` and `"7"` are the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key(pub(crate) Value);

impl Key {
    /// A value, or for several fields a list or an object like a firing's `key`.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        let key = serde_json::from_str(json).map(Self);
        key.map_err(|fault| Error::Settings(format!("the key is not JSON: {fault}")))
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<i64> for Key {
    fn from(number: i64) -> Self {
        Self(number.into())
    }
}

/// The options of a pattern. With a plain filter, the server refuses them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct PatternOptions(pub(crate) Map<String, Value>);

impl PatternOptions {
    /// None is set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes a JSON object with the options of the HTTP API.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        let options = serde_json::from_str(json).map(Self);
        options
            .map_err(|fault| Error::Settings(format!("the options are not a JSON object: {fault}")))
    }

    /// Sends `tidings.resolved` when a `FOR`, an `OVER` or a `SILENCE` that has fired stops being so.
    pub fn resolved(self) -> Self {
        self.with("resolved", true)
    }

    /// Sends such a firing again so often, for as long as it is so.
    pub fn repeat(self, interval: Duration) -> Self {
        self.with("repeat", duration_text(interval))
    }

    /// Arms a `SILENCE` or an `EVERY` for these keys from the start.
    pub fn expect(self, keys: impl IntoIterator<Item = impl Into<Key>>) -> Self {
        self.with("expect", Value::from_iter(keys.into_iter().map(|key| key.into().0)))
    }

    /// Goes by the time in this field or attribute, such as `@time`, and not by that of arrival.
    pub fn time(self, field: &str) -> Self {
        self.with("time", field)
    }

    /// With [`Self::time`], how late or out of order an event may be. The default is 10 s.
    pub fn tolerance(self, tolerance: Duration) -> Self {
        self.with("tolerance", duration_text(tolerance))
    }

    /// The most keys to hold anything for. The default is 2,000,000.
    pub fn max_keys(self, count: u64) -> Self {
        self.with("max_keys", count)
    }

    fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }
}
