//! Why a pattern could not take an event.

use crate::Rule;
use crate::limits::{ATTEMPTS_MAX, KEY_BYTES_MAX, RELATED_ATTEMPTS_MAX, RUN_BYTES_MAX};
use tidings_event::time::{SignedDuration, format_duration};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Snag {
    Late,
    Early,
    Untimed,
    Keys,
    LongKey,
    Attempts,
    Memory,
}

/// Events by [`Snag`].
pub(crate) type Snags = [u64; Snag::ALL.len()];

impl Snag {
    pub(crate) const ALL: [Self; 7] = [
        Self::Late,
        Self::Early,
        Self::Untimed,
        Self::Keys,
        Self::LongKey,
        Self::Attempts,
        Self::Memory,
    ];

    /// The stable name that subscribers see.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Late => "late",
            Self::Early => "early",
            Self::Untimed => "untimed",
            Self::Keys | Self::LongKey | Self::Attempts | Self::Memory => "limit",
        }
    }

    /// The cause and the mend.
    pub fn detail(self, rule: &Rule) -> String {
        let tolerance = format_duration(SignedDuration::from_micros(rule.tolerance_us));
        let time = rule.options.time.as_deref().unwrap_or_default();
        match self {
            Self::Late => format!(
                "they came more than {tolerance} after their {time}; raise `tolerance` to wait longer"
            ),
            Self::Early => format!(
                "their {time} was more than {tolerance} ahead; mend the publisher's clock, or raise `tolerance`"
            ),
            Self::Untimed => {
                format!("their {time} is missing, or is neither an RFC 3339 time nor Unix time")
            }
            Self::Keys => format!(
                "the pattern has the limit of {} keys, and takes no new ones; forget some, or raise `max_keys`",
                rule.keys_max
            ),
            Self::LongKey => format!("their key is over the limit of {KEY_BYTES_MAX} bytes"),
            Self::Attempts => format!(
                "their key has the limit of {ATTEMPTS_MAX} partial matches, or {RELATED_ATTEMPTS_MAX} \
                 where a step refers to another; shorten the window, or add a BY"
            ),
            Self::Memory => format!(
                "the pattern holds the limit of {} GiB, and starts nothing new; shorten its window, or \
                 split it among subscriptions",
                RUN_BYTES_MAX >> 30
            ),
        }
    }
}
