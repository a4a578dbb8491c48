//! Kinds of value, and groups of flags, that several commands take.

use serde::Serialize;
use serde_json::Value;
use std::convert::Infallible;
use std::time::Duration;
use tidings_client::{Error, Key, Priority};
use tidings_event::time::parse_duration;
use tidings_event::{EventBuf, body};
use tidings_pattern::Options;

/// What a command can say of the one event that it sends.
#[derive(Debug, clap::Args)]
#[group(id = "envelope")]
pub struct Envelope {
    /// The body's media type [default: judged by its looks]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,

    /// An attribute for the event, such as type=order.created; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    attribute: Vec<(String, String)>,
}

impl Envelope {
    /// The attributes for an event with this body, which is checked if it looks like JSON.
    pub fn attributes(&self, body: &[u8]) -> anyhow::Result<Vec<(&str, &str)>> {
        let attributes: Vec<(&str, &str)> = (self.attribute.iter())
            .map(|(name, value)| (&**name, &**value))
            .chain(self.content_type.as_deref().map(|value| ("datacontenttype", value)))
            .collect();
        let mut event = EventBuf { body: body.into(), ..EventBuf::default() };
        attributes.iter().for_each(|(name, value)| event.attributes.set_text(name, value));
        body::check_untyped_depth(&event.as_event())?;
        Ok(attributes)
    }
}

/// The options of a pattern, named as the API's fields are.
#[derive(Debug, clap::Args, Serialize)]
#[group(id = "pattern")]
#[command(next_help_heading = "Patterns")]
pub struct PatternFlags {
    /// Also tell when a FOR, an OVER or a SILENCE that has fired stops being so
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    resolved: bool,

    /// Tell of such a firing again so often, for as long as it is so
    #[arg(long, value_name = "DURATION")]
    repeat: Option<String>,

    /// A key that a SILENCE or an EVERY is armed for from the start; may be repeated
    #[arg(long, value_name = "KEY", value_parser = key, allow_negative_numbers = true)]
    expect: Option<Vec<Value>>,

    /// Go by the time in this field or attribute, such as @time [default: the time of arrival]
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,

    /// With --time: how late or out of order an event may be [default: 10s]
    #[arg(long, value_name = "DURATION")]
    tolerance: Option<String>,

    /// The most keys to hold anything for [default: 2000000]
    #[arg(long, value_name = "N")]
    max_keys: Option<u64>,
}

impl PatternFlags {
    pub fn options(&self) -> Options {
        Options {
            resolved: self.resolved.then_some(true),
            repeat: self.repeat.clone(),
            expect: self.expect.clone(),
            time: self.time.clone(),
            tolerance: self.tolerance.clone(),
            max_keys: self.max_keys,
        }
    }
}

/// A pattern's key, as JSON or as bare text.
fn key(text: &str) -> Result<Value, Infallible> {
    Ok(tidings_pattern::Key::json_of_text(text))
}

pub fn client_key(text: &str) -> Result<Key, Error> {
    Key::from_json(&tidings_pattern::Key::json_of_text(text).to_string())
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = parse_duration(text).ok_or("write a duration such as 500ms, 30s, 2h or 7d")?;
    Ok(duration.unsigned_abs())
}

pub fn priority(text: &str) -> Result<Priority, &'static str> {
    match &*text.to_ascii_lowercase() {
        "low" => Ok(Priority::Low),
        "normal" => Ok(Priority::Normal),
        "high" => Ok(Priority::High),
        "urgent" => Ok(Priority::Urgent),
        _ => Err("a priority is low, normal, high or urgent"),
    }
}

/// Makes the client's settings of flags that are named as the API's fields are. The server judges
/// their values.
pub fn settings<T>(
    flags: &impl Serialize,
    from_json: fn(&str) -> Result<T, Error>,
) -> anyhow::Result<T> {
    Ok(from_json(&serde_json::to_string(&given(flags)?)?)?)
}

/// The flags that were given, by name.
pub fn given(flags: &impl Serialize) -> anyhow::Result<serde_json::Map<String, Value>> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(flags)?)?;
    fields.retain(|_, value| !value.is_null());
    Ok(fields)
}
