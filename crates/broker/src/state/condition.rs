//! What a value must be for a change to go ahead.

use crate::Error;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tags {
    Any,
    /// Without their quotes.
    OneOf(Vec<String>),
}

impl Tags {
    /// `current` is the tag of the value, if there is one.
    pub fn include(&self, current: Option<&str>) -> bool {
        current.is_some_and(|current| match self {
            Self::Any => true,
            Self::OneOf(tags) => tags.iter().any(|tag| tag == current),
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Condition {
    pub if_match: Option<Tags>,
    pub if_none_match: Option<Tags>,
}

impl Condition {
    pub fn check(&self, current: Option<&str>) -> Result<(), Error> {
        let holds = self.if_match.as_ref().is_none_or(|tags| tags.include(current))
            && self.if_none_match.as_ref().is_none_or(|tags| !tags.include(current));
        match current {
            _ if holds => Ok(()),
            Some(tag) => Err(Error::Precondition(format!(
                "the condition fails, since the value now has the tag \"{tag}\"; read it and try again"
            ))),
            None => Err(Error::Precondition("the condition fails, since there is no value".into())),
        }
    }
}
