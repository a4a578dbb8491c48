//! Headers and user properties as attributes, and back.
//!
//! An attribute's name has only `a` to `z` and digits, and is there once. So a header's name is folded
//! to that, and [`NAMES`] says how it was spelled. That has no values, so a grant that hides an
//! attribute hides it whole.

use super::spelling::REPLIES;
use std::borrow::Cow;
use std::collections::BTreeMap;
use tidings_broker::{EXPIRY, REPEATABLE, takes_feedback};
use tidings_event::limits::ATTRIBUTES_MAX;
use tidings_event::{Attribute, AttributeKind, Attributes, AttributesBuf, Invalid, topic};

pub const CONTENT_TYPE: &str = "datacontenttype";
pub const CORRELATION: &str = "correlationid";
/// A topic, as the broker spells it.
pub const REPLY_TO: &str = "replyto";
/// Stands for a client that doesn't want its own events.
pub const NO_ECHO: &str = "noecho";
/// Of an MQTT publish: its QoS if that is below 2, that it was retained, that its body is said to be
/// text, and in base64 correlation data that is not.
pub const QOS: &str = "mqttqos";
pub const RETAIN: &str = "mqttretain";
pub const IS_TEXT: &str = "mqttutf8";
pub const CORRELATION_BYTES: &str = "mqttcorrelation";
/// A JSON object, of each header's own name by its attribute's.
const NAMES: &str = "headernames";

/// An event that has all of these, and no [`NAMES`], goes out with a `specversion`.
const REQUIRED: [&str; 3] = ["id", "source", "type"];
const VERSION: (&str, &str) = ("specversion", "1.0");

/// Whether an attribute never comes from a header, or goes out as one, by its name alone.
fn is_special(name: &str) -> bool {
    matches!(
        name,
        CONTENT_TYPE
            | REPLY_TO
            | NO_ECHO
            | QOS
            | RETAIN
            | IS_TEXT
            | CORRELATION_BYTES
            | NAMES
            | REPEATABLE
            | "receipt"
            | "deliveries"
    )
}

/// Makes one event's attributes after another.
#[derive(Debug, Default)]
pub struct Builder {
    attributes: AttributesBuf,
    names: BTreeMap<String, String>,
    headers: usize,
    has_version: bool,
}

impl Builder {
    #[inline]
    pub fn clear(&mut self) {
        self.attributes.clear();
        if self.headers > 0 {
            (self.names, self.headers, self.has_version) = Default::default();
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.attributes.as_attributes().get(name).is_some()
    }

    /// Adds an attribute that the protocol has a place for, before any headers.
    #[inline]
    pub fn set(&mut self, name: &str, value: &str) {
        self.attributes.add_text(name, value);
    }

    /// Has an attribute go out as a header of this name.
    pub fn spell(&mut self, attribute: &str, name: &str) {
        self.headers += 1;
        self.names.insert(attribute.into(), name.into());
    }

    pub fn add(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        self.headers += 1;
        if self.headers > ATTRIBUTES_MAX {
            return Err(Invalid::TooLarge {
                what: "the message",
                limit: ATTRIBUTES_MAX,
                unit: "headers",
            });
        } else if (name, value) == VERSION && !std::mem::replace(&mut self.has_version, true) {
            return Ok(());
        }
        self.add_folded(name, value);
        Ok(())
    }

    /// As [`Self::add`], for a protocol that has places of its own for a correlation and an expiry. A
    /// header that is named like their attributes would otherwise come out only in those places.
    pub fn add_beside_own(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        if matches!(name, CORRELATION | EXPIRY) && !self.has(name) {
            self.spell(name, name);
        }
        self.add(name, value)
    }

    fn add_folded(&mut self, name: &str, value: &str) {
        let lower = name.to_ascii_lowercase();
        let mut folded = lower.strip_prefix("ce-").unwrap_or(&lower).to_owned();
        folded.retain(|c| c.is_ascii_alphanumeric());
        let kind = AttributeKind::Text;
        if is_special(&folded) || (Attribute { name: &folded, value, kind }).check().is_err() {
            folded.insert(0, 'x');
        }
        let (stem, mut number) = (folded.len(), 1);
        while self.has(&folded) {
            number += 1;
            folded.replace_range(stem.., itoa::Buffer::new().format(number));
        }
        self.attributes.add_text(&folded, value);
        if folded != name {
            self.names.insert(folded, name.into());
        }
    }

    #[inline]
    pub fn finish(&mut self) -> Attributes<'_> {
        if self.headers > 0 {
            self.note_names();
        }
        self.attributes.as_attributes()
    }

    fn note_names(&mut self) {
        let is_whole = REQUIRED.iter().all(|name| self.has(name));
        // Only in a CloudEvent do these say that two messages are one.
        if self.has("id") && self.has("source") && !self.has_version && !self.has("xspecversion") {
            self.attributes.add_text(REPEATABLE, "true");
        }
        if self.has_version && !(is_whole && self.names.is_empty()) {
            self.add_folded(VERSION.0, VERSION.1);
        }
        if !self.names.is_empty() || is_whole && !self.has_version {
            self.attributes.add_text(NAMES, &serde_json::json!(self.names).to_string());
        }
    }
}

/// What an event's attributes say to these protocols, from one pass over them.
#[derive(Debug, Default)]
pub struct Envelope<'a> {
    attributes: Attributes<'a>,
    pub content_type: Option<&'a str>,
    pub no_echo: Option<&'a str>,
    pub qos: Option<u8>,
    pub kind: Option<&'a str>,
    pub correlation: Option<&'a str>,
    pub correlation_bytes: Option<&'a str>,
    pub is_retained: bool,
    pub is_text: bool,
    pub has_headers: bool,
    reply_to: Option<&'a str>,
    receipt: Option<&'a str>,
    names: Option<&'a str>,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn of(attributes: Attributes<'a>) -> Self {
        let mut envelope = Self { attributes, ..Self::default() };
        for Attribute { name, value, .. } in attributes.iter() {
            match name {
                QOS => envelope.qos = value.parse().ok(),
                CONTENT_TYPE => envelope.content_type = Some(value),
                NO_ECHO => envelope.no_echo = Some(value),
                REPLY_TO => envelope.reply_to = Some(value),
                NAMES => envelope.names = Some(value),
                RETAIN => envelope.is_retained = true,
                IS_TEXT => envelope.is_text = true,
                CORRELATION_BYTES => envelope.correlation_bytes = Some(value),
                CORRELATION => (envelope.correlation, envelope.has_headers) = (Some(value), true),
                "type" => (envelope.kind, envelope.has_headers) = (Some(value), true),
                "receipt" => envelope.receipt = Some(value),
                _ => envelope.has_headers |= !is_special(name),
            }
        }
        envelope
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.attributes.get(name)
    }

    /// The topic on which the event's publisher wants answers.
    #[inline]
    pub fn reply_to(&self) -> Option<Cow<'a, str>> {
        let is_topic = |it: &&str| topic::check(it).is_ok();
        match self.receipt.filter(|receipt| takes_feedback(receipt)) {
            Some(receipt) => Some(format!("{REPLIES}/{receipt}").into()),
            None => self.reply_to.filter(is_topic).map(Cow::Borrowed),
        }
    }

    pub fn expires_us(&self) -> Option<i64> {
        Some(tidings_event::time::parse_instant(self.get(EXPIRY)?)?.as_microsecond())
    }

    /// Gives `each` every attribute that is a header, and the content type: its name, the header's
    /// own if it has one, and its value.
    pub fn headers(&self, mut each: impl FnMut(&str, Option<&str>, &str)) {
        let names: BTreeMap<String, String> =
            self.names.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        if self.names.is_none() && REQUIRED.iter().all(|name| self.get(name).is_some()) {
            each(VERSION.0, None, VERSION.1);
        }
        for Attribute { name, value, .. } in self.attributes.iter() {
            if name == CONTENT_TYPE || !is_special(name) {
                each(name, names.get(name).map(String::as_str), value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Pairs = Vec<(String, String)>;

    /// The attributes' names, and the headers that come back.
    fn through(headers: &[(&str, &str)]) -> (Vec<String>, Pairs) {
        let (mut builder, mut back) = (Builder::default(), Pairs::new());
        headers.iter().for_each(|(name, value)| builder.add(name, value).unwrap());
        let attributes = builder.finish();
        tidings_event::Event { attributes, ..Default::default() }.check().unwrap();
        Envelope::of(attributes)
            .headers(|name, own, value| back.push((own.unwrap_or(name).into(), value.into())));
        (attributes.iter().map(|it| it.name.into()).collect(), back)
    }

    #[test]
    fn a_name_is_folded_and_one_that_is_taken_or_reserved_moves_aside() {
        let headers = [
            ("X-Trace", "1"),
            ("ce-type", "t"),
            ("tag", "a"),
            ("tag", "b"),
            ("topic", "c"),
            ("time", "now"),
            ("色", ""),
        ];
        assert_eq!(
            through(&headers).0,
            ["xtrace", "type", "tag", "tag2", "xtopic", "xtime", "x", NAMES]
        );
        assert_eq!(through(&[VERSION, ("id", "1"), ("source", "s"), ("type", "t")]).0, REQUIRED);
    }

    #[test]
    fn any_headers_come_back_as_they_were() {
        let names = [
            "a",
            "A",
            "a2",
            "a-2",
            "id",
            "source",
            "type",
            "time",
            "xtime",
            "",
            "receipt",
            NAMES,
            QOS,
            "specversion",
            "xspecversion",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let count = random.usize(..7);
            let pair =
                |_| (random.choice(names).unwrap(), random.choice(["", "v", "1.0"]).unwrap());
            let headers: Vec<_> = (0..count).map(pair).collect();
            let mut given: Pairs =
                headers.iter().map(|(a, b)| ((*a).into(), (*b).into())).collect();
            let mut back = through(&headers).1;
            // Only the version may move.
            [&mut given, &mut back]
                .into_iter()
                .for_each(|all| all.sort_by_key(|it| (&*it.0, &*it.1) != VERSION));
            assert_eq!(back, given);
        }
    }
}
