//! Kinds of value, and groups of flags, that several commands take.

use serde::Serialize;
use std::time::Duration;
use tidings_client::{Error, Priority};
use tidings_event::time::parse_duration;
use tidings_event::{EventBuf, body};

/// What a command can say of the one event that it sends.
#[derive(Debug, clap::Args)]
#[group(id = "envelope")]
pub struct Envelope {
    /// The body's media type [default: judged by its looks]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,

    /// An attribute for the event, such as type=order.created; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = attribute)]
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

fn attribute(text: &str) -> Result<(String, String), &'static str> {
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
    let mut fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(flags)?)?;
    fields.retain(|_, value| !value.is_null());
    Ok(from_json(&serde_json::to_string(&fields)?)?)
}
