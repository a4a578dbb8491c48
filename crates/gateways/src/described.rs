//! An event that a JSON request describes: as `event`, a CloudEvent, or as a body and `attributes`.

use crate::fields::Fields;
use crate::problem::Problem;
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use tidings_event::{EventBuf, body, cloudevents};

/// Takes the fields that describe an event, but for its topic, which is left empty.
pub(crate) fn take_event(fields: &mut Fields<'_>) -> Result<EventBuf, Problem> {
    let mut event = EventBuf::default();
    if let Some(structured) = fields.raw("event").filter(|value| value.get() != "null") {
        for name in ["attributes", "data", "data_base64"] {
            if fields.has(name) {
                return Err(fields.refuse(format!("give `event` or `{name}`, not both")));
            }
            fields.discard(name);
        }
        cloudevents::read(structured.get(), &mut event)?;
        cloudevents::check_required(&event)?;
    } else {
        cloudevents::read(&plain_as_structured(fields)?, &mut event)?;
    }
    cloudevents::strip_delivery(&mut event);
    event.topic.clear();
    body::check_untyped_depth(&event.as_event())?;
    Ok(event)
}

/// Takes an event with its topic, as the last of a request's fields.
pub(crate) fn finish_with_event(fields: &mut Fields<'_>) -> Result<EventBuf, Problem> {
    let (topic, event) = (fields.text("topic")?, take_event(fields)?);
    fields.finish()?;
    Ok(EventBuf { topic: fields.require("topic", topic)?, ..event })
}

/// A plain body and its attributes are a structured event that may lack anything, and are read as one.
fn plain_as_structured(fields: &mut Fields<'_>) -> Result<String, Problem> {
    let mut members: BTreeMap<String, &RawValue> =
        fields.take("attributes", "an object")?.unwrap_or_default();
    for name in ["data", "data_base64"] {
        if members.contains_key(name) {
            return Err(fields.refuse(format!("`{name}` goes beside `attributes`, not in it")));
        }
        members.extend(fields.raw(name).map(|value| (name.into(), value)));
    }
    serde_json::to_string(&members).map_err(|fault| fields.refuse(fault.to_string()))
}
