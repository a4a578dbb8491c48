//! When a durable subscription's events go out.

use crate::SubscriptionSettings;
use crate::protocol::duration_text;
use serde_json::{Value, json};
use std::time::Duration;

/// How events are gathered into one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Digest(Value);

impl Digest {
    /// One that goes so long after its first event.
    pub fn after(time: Duration) -> Self {
        Self(json!({"every": duration_text(time)}))
    }

    /// One that goes by a cron line, such as `0 9 * * MON`, in a zone such as `Europe/Berlin`.
    pub fn at(cron: &str, zone: &str) -> Self {
        Self(json!({"every": cron, "zone": zone}))
    }

    /// One that goes once it has so many events, however long that takes.
    pub fn of(count: u32) -> Self {
        Self(json!({"max": count}))
    }

    /// Has it go early, once it has so many events.
    pub fn max(mut self, count: u32) -> Self {
        self.0["max"] = count.into();
        self
    }

    /// Keeps one for each value of these fields or attributes.
    pub fn by(mut self, fields: &[&str]) -> Self {
        self.0["by"] = fields.into();
        self
    }
}

/// The hours of each day in which only urgent events are delivered.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct QuietHours(Value);

impl QuietHours {
    /// Between two times such as `22:00` and `07:00`, in a zone such as `Europe/Berlin`.
    pub fn new(from: &str, to: &str, zone: &str) -> Self {
        Self(json!({"from": from, "to": to, "zone": zone}))
    }

    /// The lowest priority that passes: `normal`, `high`, `urgent` or `none`.
    pub fn pass(mut self, priority: &str) -> Self {
        self.0["pass"] = priority.into();
        self
    }
}

impl SubscriptionSettings {
    /// Gathers its events into digests.
    pub fn digest(self, digest: Digest) -> Self {
        self.with("digest", digest.0)
    }

    /// Lets one event of each key through, and drops the rest for so long.
    pub fn throttle(self, every: Duration, by: &[&str]) -> Self {
        self.with("throttle", json!({"every": duration_text(every), "by": by}))
    }

    /// Drops the events whose key it has seen within this time.
    pub fn dedupe(self, within: Duration, by: &[&str]) -> Self {
        self.with("dedupe", json!({"within": duration_text(within), "by": by}))
    }

    /// Of the events that wait, keeps only the latest of each key.
    pub fn latest(self, by: &[&str]) -> Self {
        self.with("latest", json!({"by": by}))
    }

    /// Holds its deliveries during these hours.
    pub fn quiet(self, hours: QuietHours) -> Self {
        self.with("quiet", hours.0)
    }
}
