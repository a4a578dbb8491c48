//! Topics, and the patterns that subscriptions select them by.
//!
//! A topic has no empty level and no level that is a wildcard. Other protocols allow both, so such
//! a level is spelled with a leading `~`: `~` for the empty level, `~*` for a literal `*`. Inside
//! Tidings those are ordinary levels.

use crate::Invalid;
use crate::limits::{TOPIC_BYTES_MAX, TOPIC_LEVELS_MAX};
use std::fmt;

/// Checks a topic that a client publishes to.
pub fn check(topic: &str) -> Result<(), Invalid> {
    check_shape(topic)?;
    if topic.starts_with('$') {
        return Err(Invalid::Topic(format!(
            "topics that start with `$` are the server's own; publish to another than `{topic}`"
        )));
    }
    match topic.split('/').find(|level| matches!(*level, "*" | "**")) {
        Some(level) => Err(Invalid::Topic(format!(
            "the topic `{topic}` has the wildcard `{level}`, which only subscriptions may use; \
             write `~{level}` for a literal one"
        ))),
        None => Ok(()),
    }
}

fn check_shape(text: &str) -> Result<(), Invalid> {
    let fault = if text.is_empty() {
        "the topic is empty; name one, such as `orders/new`".to_owned()
    } else if text.len() > TOPIC_BYTES_MAX {
        format!("the topic has {} bytes, over the limit of {TOPIC_BYTES_MAX}", text.len())
    } else if let Some(control) = text.chars().find(|c| c.is_control()) {
        format!("the topic {text:?} has the control character {control:?}; remove it")
    } else if text.split('/').count() > TOPIC_LEVELS_MAX {
        format!("the topic has more levels than the limit of {TOPIC_LEVELS_MAX}")
    } else if text.split('/').any(str::is_empty) {
        format!(
            "the topic `{text}` has an empty level; remove the spare `/`, or write the level as `~`"
        )
    } else {
        return Ok(());
    };
    Err(Invalid::Topic(fault))
}

/// One level of a [`TopicPattern`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level<'a> {
    Exactly(&'a str),
    /// `*`
    One,
    /// `**`
    Any,
}

/// A topic in which the level `*` is any one level, and `**` is any number of them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TopicPattern(Box<str>);

impl TopicPattern {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        check_shape(text)?;
        Ok(Self(text.into()))
    }

    /// `**`: every topic but the server's own.
    pub fn everything() -> Self {
        Self("**".into())
    }

    pub fn levels(&self) -> impl Iterator<Item = Level<'_>> {
        self.0.split('/').map(|level| match level {
            "*" => Level::One,
            "**" => Level::Any,
            _ => Level::Exactly(level),
        })
    }

    /// The plain definition, which the index is held to. An event read from a file may have no
    /// topic: that is the empty string, which has no levels.
    pub fn matches(&self, topic: &str) -> bool {
        if topic.starts_with('$') && !matches!(self.levels().next(), Some(Level::Exactly(_))) {
            return false;
        }
        let levels: Vec<&str> = levels(topic).collect();
        // `reached[n]`: the pattern so far can stand for the first `n` levels.
        let mut reached = vec![false; levels.len() + 1];
        reached[0] = true;
        for wanted in self.levels() {
            reached = (0..=levels.len())
                .map(|n| match wanted {
                    Level::Any => reached[..=n].contains(&true),
                    Level::One => n > 0 && reached[n - 1],
                    Level::Exactly(level) => n > 0 && reached[n - 1] && levels[n - 1] == level,
                })
                .collect();
        }
        reached[levels.len()]
    }
}

impl fmt::Display for TopicPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The levels of a topic. The empty topic has none.
pub fn levels(topic: &str) -> impl Iterator<Item = &str> {
    topic.split_terminator('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_select_topics() {
        for (pattern, topic, expected) in [
            ("a/b", "a/b", true),
            ("a/b", "a/b/c", false),
            ("a/*", "a/b", true),
            ("a/*", "a", false),
            ("a/**", "a", true),
            ("a/**/z", "a/z", true),
            ("a/**/z", "a/b/z/z", true),
            ("a/**/z", "a/z/b", false),
            ("a*", "ab", false),
            ("**", "", true),
            ("*", "", false),
            ("**", "$sys/x", false),
            ("*/x", "$sys/x", false),
            ("$sys/**", "$sys/x", true),
            ("a/*", "a/$b", true),
        ] {
            let matched = TopicPattern::parse(pattern).unwrap().matches(topic);
            assert_eq!(matched, expected, "{pattern} on {topic}");
        }
    }

    #[test]
    fn a_bad_topic_is_refused_with_its_cause() {
        for (topic, cause) in [
            ("", "is empty"),
            ("a//b", "empty level"),
            ("a/", "empty level"),
            ("a/*", "wildcard"),
            ("$sys", "server's own"),
            ("a\nb", "control character"),
            (&"x".repeat(1025), "limit of 1024"),
            (&["x"; 65].join("/"), "limit of 64"),
        ] {
            let message = check(topic).unwrap_err().to_string();
            assert!(message.contains(cause), "{topic:?}: {message}");
        }
        assert_eq!(check("Zürich/~/~*/a b"), Ok(()));
    }
}
