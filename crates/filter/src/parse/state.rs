//! `STATE('topic')`, which starts a path at a topic's current value.

use super::lexer::{Kind, brief};
use super::{Parser, Result};
use crate::limits::STATES_MAX;
use crate::{Root, SyntaxError};
use tidings_event::topic;

const HINT: &str = "write it as in STATE('alarm').mode = 'armed'";

impl Parser<'_> {
    pub(super) fn is_at_state(&self) -> bool {
        self.peek(0).is("STATE") && self.peek(1).is("(")
    }

    /// After `ANY`, `state (…)` with a condition in the parentheses is a field of that name.
    pub(super) fn is_at_list_called_state(&self) -> bool {
        let is_argument = self.peek(3).is(")") && !self.peek(2).is_any(&["true", "false"]);
        self.is_at_state() && !is_argument
    }

    pub(super) fn state_root(&mut self) -> Result<Root> {
        self.take();
        self.take();
        if self.peek(0).kind != Kind::Text {
            return Err(self.expected("a topic in quotes", HINT));
        }
        let token = self.take();
        self.expect(")", HINT)?;
        let topic = token.unquoted();
        if let Some((message, hint)) = topic_fault(&topic) {
            return Err(SyntaxError::new(token.span(), message, hint));
        }
        if !self.states.contains(&topic) {
            if self.states.len() == STATES_MAX {
                let message =
                    format!("the filter reads more than the limit of {STATES_MAX} states");
                let hint = "keep values that belong together in one state, as its fields";
                return Err(SyntaxError::new(token.span(), message, hint));
            }
            self.states.push(topic.clone());
        }
        Ok(Root::State(topic))
    }
}

/// The message and the hint, if no value could be set on the topic.
fn topic_fault(topic: &str) -> Option<(String, String)> {
    let fault = topic::check(topic).err()?.to_string();
    let wildcard = topic.split('/').find(|level| matches!(*level, "*" | "**"));
    Some(if let Some(level) = wildcard {
        (
            format!("STATE reads one topic, and `{}` has the wildcard `{level}`", brief(topic)),
            format!("name each topic in a STATE of its own, or write `~{level}` for a literal one"),
        )
    } else if topic.starts_with('$') {
        let message = "topics that start with `$` are the server's own, and have no state";
        (message.into(), "name a topic that a value can be set on".into())
    } else {
        let (message, hint) = fault.rsplit_once("; ").unwrap_or((&fault, "shorten it"));
        (message.into(), hint.into())
    })
}
