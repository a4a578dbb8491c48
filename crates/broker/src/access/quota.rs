//! The kinds of quota, and how much of each a principal has.

use crate::{Error, units};
use serde_json::{Map, Value};

/// By name, a number, a size or `unlimited`.
pub type QuotaFields = Map<String, Value>;

const UNLIMITED: u64 = u64::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quota {
    /// Events a second.
    Rate,
    /// Of events, a second.
    Bytes,
    /// Hundredths of one core.
    Cpu,
    Connections,
    Subscriptions,
    FilterCost,
    Backlog,
}

impl Quota {
    pub const NAMES: [&str; 7] =
        ["rate", "bytes", "cpu", "connections", "subscriptions", "filter_cost", "backlog"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// By [`Quota`], where it has been set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Quotas([Option<u64>; 7]);

impl Quotas {
    /// Of a principal for which nothing says otherwise.
    pub const USUAL: Self = Self([
        Some(50_000),
        Some(32 << 20),
        Some(25),
        Some(1000),
        Some(1000),
        Some(50_000),
        Some(1_000_000),
    ]);

    pub fn read(fields: Option<&QuotaFields>) -> Result<Self, Error> {
        let mut quotas = Self::default();
        for (name, value) in fields.into_iter().flatten() {
            quotas.set(name, value)?;
        }
        Ok(quotas)
    }

    pub fn set(&mut self, name: &str, value: &Value) -> Result<(), Error> {
        let at = Quota::NAMES.iter().position(|known| *known == name).ok_or_else(|| {
            let (name, known) = (units::quoted(name), Quota::NAMES.join(", "));
            Error::Request(format!("there is no quota {name}; there are {known}"))
        })?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        // A rate of nothing would never end a wait.
        let least = u64::from(at <= Quota::Cpu as usize);
        self.0[at] = match (name, &*text) {
            _ if value.is_null() => None,
            (_, "unlimited") => Some(UNLIMITED),
            ("bytes", text) => Some(units::size_bytes(name, text)?),
            (_, text) => {
                let digits = if name == "cpu" { text.trim_end_matches('%') } else { text };
                Some(digits.parse().ok().filter(|count| *count >= least).ok_or_else(|| {
                    Error::Request(format!(
                        "the quota `{name}` must be a whole number from {least} up, or `unlimited`, not {}",
                        units::quoted(text)
                    ))
                })?)
            }
        };
        Ok(())
    }

    /// Takes from `other` those that it has not set.
    pub fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].or(other.0[at])))
    }

    /// Of each, the larger.
    pub(super) fn most(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].max(other.0[at])))
    }

    /// `None` if there is no limit.
    #[inline]
    pub fn get(&self, quota: Quota) -> Option<u64> {
        self.0[quota as usize].filter(|most| *most != UNLIMITED)
    }

    pub(super) fn fields(&self) -> QuotaFields {
        let shown = |(name, most): (&str, Option<u64>)| match most.filter(|it| *it != UNLIMITED) {
            None => (name.into(), "unlimited".into()),
            Some(bytes) if name == "bytes" => (name.into(), units::size_text(bytes).into()),
            Some(count) => (name.into(), count.into()),
        };
        Quota::NAMES.into_iter().zip(self.0).map(shown).collect()
    }
}
