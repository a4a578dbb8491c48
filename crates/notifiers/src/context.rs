//! An event as a template sees it.

use minijinja::Value;
use tidings_broker::Message;
use tidings_event::body::{self, Document, Format, Node};
use tidings_event::{AttributeKind, Event, Number, Publisher, Stamp, View};

/// Calls `take` with each attribute that the event has as a CloudEvent, and whether that is no text.
pub(crate) fn each_attribute(
    event: &Event<'_>,
    stamp: &Stamp<'_>,
    mut take: impl FnMut(&str, &str, bool),
) {
    const STAMPED: [&str; 7] =
        ["specversion", "id", "source", "type", "time", "topic", "datacontenttype"];
    let view = View::new(*event, Some(*stamp), None);
    let stamped = || STAMPED.into_iter().chain(Publisher::ATTRIBUTES);
    for name in stamped() {
        view.attribute(name).into_iter().for_each(|value| take(name, value, false));
    }
    if !stamp.origin.position_prefix.is_empty() {
        take("position", &format!("{}{}", stamp.origin.position_prefix, stamp.sequence), false);
    }
    for own in event.attributes.iter().filter(|own| stamped().all(|name| name != own.name)) {
        take(own.name, own.value, own.kind == AttributeKind::Literal);
    }
}

fn number(number: Number) -> Value {
    number.to_string().parse::<i128>().map_or_else(|_| number.to_f64().into(), Value::from)
}

fn value(node: Node<'_>) -> Value {
    match node.value() {
        body::Value::Null => Value::from(()),
        body::Value::Bool(holds) => holds.into(),
        body::Value::Number(exact) => number(exact),
        body::Value::Text(text) | body::Value::Untyped(text) => text.into(),
        body::Value::Array => node.children().map(value).collect::<Vec<_>>().into(),
        body::Value::Object => Value::from_pairs(node.members().map(|(key, it)| (key, value(it)))),
    }
}

fn of_json(event: &Event<'_>) -> Value {
    Document::default().read(event, None).map_or(Value::UNDEFINED, |body| value(body.root()))
}

fn of_text(json: &[u8]) -> Value {
    of_json(&Event { implied_json: true, ..Event::new("", json) })
}

/// Its attributes, its `data`, and its body's `fields`, which XML and forms have too.
pub(crate) fn of(message: &Message<'_>) -> Value {
    let ((event, stamp), mut all) = (&message.events[0], Vec::new());
    each_attribute(event, stamp, |name, text, is_literal| {
        all.push((
            Value::from(name),
            if is_literal { of_text(text.as_bytes()) } else { text.into() },
        ));
    });
    let (format, text) = body::classify(event);
    let data = match (format, text) {
        (Format::Json, _) => of_json(event),
        (_, text) => text.map_or(Value::UNDEFINED, |text| Value::from(&*text)),
    };
    let fields = match format {
        Format::Json => data.clone(),
        _ => of_text(&body::pick(event, &[&[]])),
    };
    all.extend([("data".into(), data), ("fields".into(), fields)]);
    Value::from_pairs(all)
}

/// A template is written for a subscription's own events, and would make nonsense of a gap.
pub(crate) fn is_gap(message: &Message<'_>) -> bool {
    message.is_composed && message.events[0].0.attributes.get("type") == Some("tidings.gap")
}
