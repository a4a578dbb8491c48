//! The fields of durable subscriptions, channels and classes, as they are put. The server checks
//! them, and gives the defaults of those that are left out.

use crate::protocol::duration_text;
use crate::{Error, PatternOptions, Priority};
use serde_json::{Map, Value};
use std::time::Duration;

/// Declares a type that is a JSON object of fields, with what every such type has.
macro_rules! settings {
    ($(#[$comment:meta])* $name:ident) => {
        $(#[$comment])*
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        #[must_use]
        pub struct $name(pub(crate) Map<String, Value>);

        impl $name {
            /// Takes a JSON object with the fields of the HTTP API, including any that this
            /// client has no method for.
            pub fn from_json(json: &str) -> Result<Self, Error> {
                serde_json::from_str(json).map(Self).map_err(|fault| {
                    Error::Settings(format!("the settings are not a JSON object: {fault}"))
                })
            }

            /// Free text, for people.
            pub fn description(self, text: &str) -> Self {
                self.with("description", text)
            }

            fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
                self.0.insert(name.into(), value.into());
                self
            }
        }
    };
}

settings! {
    /// What a durable subscription takes, and how it hands it out.
    SubscriptionSettings
}

settings! {
    /// The quality of service of a channel, or of a template for channels.
    ChannelSettings
}

settings! {
    /// What is true of the clients that [name a class](crate::Server::class).
    ClassSettings
}

/// Which of a subscription's waiting events of one priority goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// The one that came first. This is the default.
    Arrival,
    /// The one that expires first.
    Deadline,
}

impl SubscriptionSettings {
    /// Every event on a topic, from now on. The level `*` is any one level, and `**` is any number.
    pub fn new(topic: &str) -> Self {
        Self::default().with("topic", topic)
    }

    /// Keeps only the events that pass a filter, such as `total > 100 AND region = 'eu'`. With a
    /// pattern, such as `(temp > 30) FOR 5m BY room`, its firings come instead.
    pub fn filter(self, filter: &str) -> Self {
        self.with("where", filter)
    }

    /// Sets the options of its pattern.
    pub fn options(mut self, options: PatternOptions) -> Self {
        self.0.extend(options.0);
        self
    }

    /// Has the server pass on what it gets, as in `topic:alerts/unpaid`. It then takes no consumer.
    pub fn to(self, destination: &str) -> Self {
        self.with("to", destination)
    }

    /// Names the filter's language. The default is `tidings`.
    pub fn dialect(self, dialect: &str) -> Self {
        self.with("dialect", dialect)
    }

    /// Where a new subscription starts: at `now`, at `earliest`, a duration ago (`10m`), at an
    /// RFC 3339 time, or after a position. One that exists ignores it.
    pub fn start(self, from: &str) -> Self {
        self.with("from", from)
    }

    /// An event that is not acknowledged in this time is handed out again. The default is 30 s.
    pub fn ack_timeout(self, timeout: Duration) -> Self {
        self.with("ack_timeout", duration_text(timeout))
    }

    /// Gives an event up after so many deliveries.
    pub fn max_deliveries(self, count: u32) -> Self {
        self.with("max_deliveries", count)
    }

    /// Publishes the events that are given up on this topic.
    pub fn dead_letter(self, topic: &str) -> Self {
        self.with("dead_letter", topic)
    }

    /// Keeps events in order among several consumers where this field or attribute is the same.
    pub fn key(self, field: &str) -> Self {
        self.with("key", field)
    }

    /// Sets the order of events within a priority.
    pub fn order(self, order: Order) -> Self {
        let name = match order {
            Order::Arrival => "arrival",
            Order::Deadline => "deadline",
        };
        self.with("order", name)
    }

    /// Removes the subscription once it has not been used for so long.
    pub fn lease(self, lease: Duration) -> Self {
        self.with("lease", duration_text(lease))
    }
}

impl ChannelSettings {
    /// A copy of a template: `persistent`, `volatile`, or one that was defined.
    pub fn new(template: &str) -> Self {
        Self::default().with("template", template)
    }

    /// How long a persistent channel keeps events.
    pub fn retention(self, retention: Duration) -> Self {
        self.with("retention", duration_text(retention))
    }

    /// How much a persistent channel keeps.
    pub fn max_size(self, bytes: u64) -> Self {
        self.with("max_size", bytes)
    }

    /// The priority of events that have none.
    pub fn priority(self, priority: Priority) -> Self {
        self.with("priority", priority.name())
    }

    /// The time to live of events that have none.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with("ttl", duration_text(ttl))
    }
}

impl ClassSettings {
    /// A class that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The priority of events that have none, and whose channel gives none.
    pub fn priority(self, priority: Priority) -> Self {
        self.with("priority", priority.name())
    }
}
