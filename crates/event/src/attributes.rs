//! The attributes of an envelope, packed into bytes: for each, its kind, its name and its value.

use crate::limits::{ATTRIBUTES_BYTES_MAX, ATTRIBUTES_MAX};
use crate::wire::{put_bytes, take_bytes, take_text};
use crate::{Invalid, time};

/// Names that are not a publisher's to set: they are written from other parts of the event.
const RESERVED: [&str; 7] =
    ["specversion", "data", "topic", "position", "receipt", "publisher", "publishertenant"];
/// CloudEvents requires these to be strings, and not empty.
const STRINGS: [&str; 7] =
    ["id", "source", "type", "time", "subject", "datacontenttype", "dataschema"];

/// How a value is written in JSON. Filters ignore this: to them, no attribute has a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttributeKind {
    /// In quotes.
    Text = 0,
    /// A number, `true` or `false`.
    Literal = 1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attribute<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub kind: AttributeKind,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a str> {
        let mut rest = self.0;
        while rest.split_off_first().is_some() {
            let (found, value) = (take_bytes(&mut rest)?, take_bytes(&mut rest)?);
            if found == name.as_bytes() {
                return std::str::from_utf8(value).ok();
            }
        }
        None
    }

    pub fn iter(&self) -> impl Iterator<Item = Attribute<'a>> + use<'a> {
        let mut rest = self.0;
        std::iter::from_fn(move || take(&mut rest))
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if self.0.len() > ATTRIBUTES_BYTES_MAX {
            return Err(Invalid::too_many_bytes("the event's envelope", ATTRIBUTES_BYTES_MAX));
        }
        let mut rest = self.0;
        let mut count = 0;
        while !rest.is_empty() {
            let earlier = Self(&self.0[..self.0.len() - rest.len()]);
            let attribute = take(&mut rest).ok_or(Invalid::Frame("an attribute is malformed"))?;
            attribute.check()?;
            if earlier.get(attribute.name).is_some() {
                return Err(attribute.fault("is given twice; keep one"));
            }
            count += 1;
            if count > ATTRIBUTES_MAX {
                let (what, limit) = ("the event's envelope", ATTRIBUTES_MAX);
                return Err(Invalid::TooLarge { what, limit, unit: "attributes" });
            }
        }
        Ok(())
    }
}

fn take<'a>(input: &mut &'a [u8]) -> Option<Attribute<'a>> {
    let kind = match input.split_off_first()? {
        0 => AttributeKind::Text,
        1 => AttributeKind::Literal,
        _ => return None,
    };
    Some(Attribute { name: take_text(input)?, value: take_text(input)?, kind })
}

impl Attribute<'_> {
    pub fn check(&self) -> Result<(), Invalid> {
        let Self { name, value, kind } = *self;
        let fault = if name.is_empty()
            || !name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
        {
            "must be named with only the letters a to z and digits, as CloudEvents requires"
        } else if RESERVED.contains(&name) {
            "is set by the server; leave it out"
        } else if STRINGS.contains(&name) && (kind != AttributeKind::Text || value.is_empty()) {
            "must be a string that is not empty"
        } else if name == "time" && !is_rfc3339(value) {
            "must be an RFC 3339 time, such as 2026-01-01T00:00:00Z"
        } else if kind == AttributeKind::Literal && !crate::json::is_number_or_boolean(value) {
            "must be a string, a number or a boolean"
        } else {
            return Ok(());
        };
        Err(self.fault(fault))
    }

    fn fault(&self, fault: &str) -> Invalid {
        let name: String = self.name.chars().take(64).collect();
        Invalid::Event(format!("the attribute `{}` {fault}", name.escape_debug()))
    }
}

/// Stricter than what filters read as a time, since subscribers' libraries must read it too.
fn is_rfc3339(value: &str) -> bool {
    matches!(value.as_bytes().get(13..17), Some([b':', _, _, b':']))
        && !value.ends_with(']')
        && time::parse_instant(value).is_some()
}

/// Attributes being put together.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AttributesBuf(Vec<u8>);

impl From<Attributes<'_>> for AttributesBuf {
    fn from(attributes: Attributes<'_>) -> Self {
        Self(attributes.0.into())
    }
}

impl AttributesBuf {
    /// Adds an attribute, in place of any earlier one of that name.
    pub fn set(&mut self, name: &str, value: &str, kind: AttributeKind) {
        self.remove(name);
        self.add(name, value, kind);
    }

    /// As [`Self::set_text`], of one that it doesn't have.
    pub fn add_text(&mut self, name: &str, value: &str) {
        self.add(name, value, AttributeKind::Text);
    }

    #[inline]
    fn add(&mut self, name: &str, value: &str, kind: AttributeKind) {
        self.0.push(kind as u8);
        put_bytes(&mut self.0, name.as_bytes());
        put_bytes(&mut self.0, value.as_bytes());
    }

    pub fn set_text(&mut self, name: &str, value: &str) {
        self.set(name, value, AttributeKind::Text);
    }

    pub fn remove(&mut self, name: &str) {
        if self.as_attributes().get(name).is_some() {
            let old = std::mem::take(&mut self.0);
            for kept in Attributes(&old).iter().filter(|attribute| attribute.name != name) {
                self.add(kept.name, kept.value, kept.kind);
            }
        }
    }

    pub fn as_attributes(&self) -> Attributes<'_> {
        Attributes(&self.0)
    }

    pub fn copy_from(&mut self, attributes: Attributes<'_>) {
        attributes.0.clone_into(&mut self.0);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
