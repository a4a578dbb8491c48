//! What a durable subscription is: as its owner gives it, as it is stored, and as the queue obeys it.

use crate::access::gate::Gated;
use crate::access::{GrantFields, Identity, Principal, Reads};
use crate::catalogue::check_notes;
use crate::patterns::{Brief, Course};
use crate::tables::Owned;
use crate::{Core, Error, PatternOptions, Selection, units};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidings_event::topic;
use tidings_filter::{Path, Root};

/// With a dead-letter topic and no limit of its own.
const DELIVERIES_MAX: u32 = 5;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubscriptionFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<String>,
    /// Never stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_keys: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack_timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_deliveries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
}

/// Within a priority.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Arrival,
    Deadline,
}

/// The fields that a queue goes by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Rules {
    /// The topic that it republishes on.
    pub to: Option<String>,
    pub ack_timeout_us: i64,
    pub deliveries_max: u32,
    pub dead_letter: Option<String>,
    pub key: Path,
    pub order: Order,
    pub lease_us: Option<i64>,
}

fn key_path(text: &str) -> Result<Path, Error> {
    tidings_filter::parse_field(text).ok_or_else(|| {
        Error::Request(format!(
            "`key` must name one field or attribute, such as `customer.id` or `@subject`, not {}",
            units::quoted(text)
        ))
    })
}

fn destination(to: &str) -> Result<String, Error> {
    let Some(name) = to.strip_prefix("topic:") else {
        return Err(Error::Request(format!(
            "`to` must be a topic, as in `topic:alerts/unpaid`, not {}; this version sends nowhere else",
            units::quoted(to)
        )));
    };
    Ok(topic::check(name).map(|()| name.into())?)
}

impl SubscriptionFields {
    pub const ACK_TIMEOUT: &str = "30s";
    /// Fields of the published interface that this version doesn't have.
    pub const LACKING: [&str; 7] =
        ["secret", "template", "subject", "headers", "digest", "throttle", "quiet"];

    /// Whether this can be a `key`.
    pub fn is_key(text: &str) -> bool {
        key_path(text).is_ok()
    }

    /// Refuses what no broker would take.
    pub fn check(&self) -> Result<(), Error> {
        self.selection().and(self.rules()).map(drop)
    }

    pub(super) fn selection(&self) -> Result<Selection, Error> {
        let (topic, filter) = (self.topic.as_deref(), self.filter.as_deref());
        Selection::default().with_options(topic, filter, self.dialect.as_deref(), self.options())
    }

    pub(super) fn gated(&self, owner: &Principal) -> Result<Gated, Error> {
        let selection = self.selection()?;
        if owner.owner().is_empty() {
            return Ok(Gated { selection, grants: Vec::new(), refusal: None });
        }
        let mut reads = Reads::default();
        reads.add_field(self.key.as_deref());
        Ok(owner.gate(selection, reads))
    }

    fn options(&self) -> PatternOptions {
        PatternOptions {
            resolved: self.resolved,
            repeat: self.repeat.clone(),
            expect: self.expect.clone(),
            time: self.time.clone(),
            tolerance: self.tolerance.clone(),
            max_keys: self.max_keys,
        }
    }

    pub(super) fn selects_as(&self, other: &Self) -> bool {
        let is_same_topic =
            self.topic.as_deref().unwrap_or("**") == other.topic.as_deref().unwrap_or("**");
        let is_same_pattern = || {
            let [own, other] = [self, other].map(|it| it.selection().ok()?.rule().cloned());
            own.zip(other).is_some_and(|(own, other)| own.pattern == other.pattern)
        };
        is_same_topic
            && self.time == other.time
            && ((&self.filter, &self.dialect) == (&other.filter, &other.dialect)
                || is_same_pattern())
    }

    pub(super) fn rules(&self) -> Result<Rules, Error> {
        check_notes(&self.description, &self.managed_by)?;
        self.dead_letter.as_deref().map_or(Ok(()), topic::check)?;
        if self.max_deliveries == Some(0) {
            return Err(Error::Request("`max_deliveries` must be at least 1".into()));
        }
        let usual_max = if self.dead_letter.is_some() { DELIVERIES_MAX } else { u32::MAX };
        let usual_key =
            || Ok(Path { root: Root::Attribute("partitionkey".into()), steps: Vec::new() });
        Ok(Rules {
            to: self.to.as_deref().map(destination).transpose()?,
            ack_timeout_us: units::duration_us(
                "ack_timeout",
                self.ack_timeout.as_deref().unwrap_or(Self::ACK_TIMEOUT),
            )?,
            deliveries_max: self.max_deliveries.unwrap_or(usual_max),
            dead_letter: self.dead_letter.clone(),
            key: self.key.as_deref().map_or_else(usual_key, key_path)?,
            order: self.order.unwrap_or_default(),
            lease_us: self
                .lease
                .as_deref()
                .map(|text| units::duration_us("lease", text))
                .transpose()?,
        })
    }

    /// As they are shown.
    pub(super) fn filled(mut self) -> Self {
        self.topic.get_or_insert_with(|| "**".into());
        self.ack_timeout.get_or_insert_with(|| Self::ACK_TIMEOUT.into());
        self
    }
}

/// A subscription's row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Definition {
    /// Names it in queues and receipts. No id is used twice.
    pub id: u64,
    pub created_us: i64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// The events from this sequence on are still to be looked through. Until they have been,
    /// nothing is handed out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<u64>,
    /// About the first sequence that its present filter was tried on, or that the firings of its
    /// present course can have.
    pub since: u64,
    /// When its lease is next looked at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_due_us: Option<i64>,
    /// Where its pattern started, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub course: Option<Box<Course>>,
    /// Who last put it, unless that was the operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Identity>,
    /// Those of its owner's under which it has had a pattern.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<GrantFields>,
    /// Its firings before this sequence were made under grants that its owner has lost.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub withheld_before: u64,
    pub fields: SubscriptionFields,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Definition {
    /// Its selection, as its owner's grants now narrow it.
    pub fn gated(&self, core: &Core) -> Result<Gated, Error> {
        self.fields.gated(&core.access.owner(self.owner.as_ref()))
    }

    /// Whether the row has yet to be brought in line with its owner, whose gate is `gated`.
    pub fn lags(&self, owner: &Principal, gated: &Gated) -> bool {
        let has_pattern = gated.selection.rule().is_some();
        self.owner.is_some()
            && (self.clone().regrant(owner, has_pattern, &gated.grants, 0)
                || has_pattern && self.course.is_none() && !gated.grants.is_empty())
    }

    /// `selection` is that of its fields.
    pub fn brief(&self, name: &Owned, selection: &Selection) -> Option<Brief> {
        let (course, rule) = (Course::clone(self.course.as_ref()?), selection.rule()?.clone());
        let Self { id, created_us, .. } = *self;
        Some(Brief {
            id,
            name: name.clone(),
            created_us,
            course,
            selection: selection.clone(),
            rule,
        })
    }
}

/// What a queue has come to. It is written with each mark that settles events.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// By lane, a sequence before which nothing is pending.
    pub floors: [u64; super::row::LANES],
    pub acknowledged: u64,
    pub given_up: u64,
    pub expired: u64,
    pub missed: u64,
    /// How many of the last two its consumers have been told of, by gaps.
    pub told: (u64, u64),
    /// Those that were no longer within the grants, and how many of them have been told of.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub withheld: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub told_withheld: u64,
    /// When it last had a consumer or an acknowledgement.
    pub used_us: i64,
}
