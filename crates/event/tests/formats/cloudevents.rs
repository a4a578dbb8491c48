//! Structured CloudEvents, written and read back.

use crate::support::{event, mutate, origin, random_json, stamp};
use fastrand::Rng;
use serde_json::{Value as Json, json};
use tidings_event::cloudevents::{
    Writer, check_required, read, read_any, read_batch, strip_delivery,
};
use tidings_event::{AttributeKind, EventBuf, View};

fn write(event: &EventBuf) -> String {
    let mut out = Vec::new();
    Writer::default().write(&event.as_event(), &stamp(&origin()), &mut out);
    String::from_utf8(out).unwrap()
}

/// What a server makes of a structured event that is published to it.
fn accept(text: &str) -> Result<EventBuf, tidings_event::Invalid> {
    let mut event = EventBuf::default();
    read(text, &mut event)?;
    check_required(&event)?;
    strip_delivery(&mut event);
    event.as_event().check().map(|()| event)
}

#[test]
fn the_stamp_fills_in_what_the_publisher_left_out_for_subscribers_and_filters_alike() {
    let (event, origin) = (event(None, "{\n \"a\": 1.50\n}"), origin());
    let line = concat!(
        r#"{"specversion":"1.0","id":"i-7","source":"/here","type":"tidings.message","#,
        r#""time":"2026-01-01T00:00:00.000001Z","topic":"t","position":"p.300","#,
        r#""datacontenttype":"application/json","data":{"a":1.50}}"#
    );
    assert_eq!(write(&event), line);
    let (written, view): (Json, _) = (
        serde_json::from_str(line).unwrap(),
        View::new(event.as_event(), Some(stamp(&origin)), None),
    );
    for name in ["specversion", "id", "source", "type", "time", "topic", "datacontenttype"] {
        assert_eq!(view.attribute(name), written[name].as_str());
    }
}

#[test]
fn each_kind_of_body_has_its_member_and_comes_back_byte_for_byte() {
    let cases: [(Option<&str>, &[u8], Json); 9] = [
        (Some("application/json"), b"null", json!({"data": null})),
        (Some("application/json"), b"\"a\"", json!({"data": "a"})),
        (None, b"21.5", json!({"data": "21.5"})),
        (None, b"<a>\r\n</a>", json!({"data": "<a>\r\n</a>"})),
        (Some("text/csv"), b"\"a\",b\n", json!({"data": "\"a\",b\n"})),
        (Some("text/plain; charset=latin1"), b"\xE9", json!({"data_base64": "6Q=="})),
        (Some("image/png"), b"abc", json!({"data_base64": "YWJj"})),
        (None, b"\xFF\x00", json!({"data_base64": "/wA="})),
        (None, b"", json!({})),
    ];
    for (content_type, body, expected) in cases {
        let line = write(&event(content_type, body));
        let mut members: Json = serde_json::from_str(&line).unwrap();
        members.as_object_mut().unwrap().retain(|key, _| key == "data" || key == "data_base64");
        assert_eq!(members, expected);
        assert_eq!(accept(&line).unwrap().body, body, "{line}");
    }
}

#[test]
fn whatever_is_accepted_is_written_as_one_line_of_json_that_reads_back_the_same() {
    let mut accepted = 0;
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let content_type = random.choice([None, Some("application/json"), Some("text/plain")]);
        let mut original = event(content_type.unwrap(), random_json(random, 2));
        original.attributes.set_text("subject", "a \"b\"\n\\é");
        original.attributes.set("count", "-5", AttributeKind::Literal);
        let line = write(&original);
        let again = EventBuf { topic: "t".into(), ..accept(&line).unwrap() };
        assert_eq!(write(&again), line);

        if let Ok(mutant) = accept(&mutate(random, &line, "\"\\{}[],:0nu \né")) {
            let line = write(&mutant);
            assert!(serde_json::from_str::<&serde_json::value::RawValue>(&line).is_ok(), "{line}");
            assert!(!line.contains(['\n', '\r']), "{line}");
            accepted += 1;
        }
    }
    assert!(accepted > 100);
}

#[test]
fn a_faulty_envelope_is_refused_with_its_cause() {
    let with = |rest: &str| format!(r#"{{"specversion":"1.0","id":"1","source":"s",{rest}}}"#);
    for (text, cause) in [
        ("[]".into(), "must be a JSON object"),
        (with(r#""type":null"#), "no `type`"),
        (with(r#""type":"t","specversion":"0.3""#), "1.0"),
        (with(r#""type":"t","data":1,"data_base64":"AA==""#), "not both"),
        (with(r#""type":"t","data_base64":"*""#), "base64"),
        (with(r#""type":"t","ext":{}"#), "`ext` must be a string, a number or a boolean"),
        (with(r#""type":"t","my-ext":1"#), "`my-ext` must be named"),
        (with(r#""type":"t","#), "a comma comes last"),
    ] {
        let message = accept(&text).unwrap_err().to_string();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn only_a_top_level_specversion_makes_a_cloudevent() {
    for (text, expected) in [
        (r#"{"data":1,"specversion":"1.0"}"#, true),
        (r#"{"\u0073pecversion":"1.0"}"#, true),
        (r#"{"a":{"specversion":"1.0"}}"#, false),
        (r#"{"a":"specversion"}"#, false),
        (r#"["specversion"]"#, false),
    ] {
        assert_eq!(read_any(text, &mut EventBuf::default()), Ok(expected), "{text}");
    }
}

#[test]
fn an_envelope_and_a_batch_take_nothing_from_the_depth_of_a_body() {
    let nest = |n| format!(r#"{{"data":{}{},"specversion":"1.0"}}"#, "[".repeat(n), "]".repeat(n));
    assert_eq!(read_any(&nest(128), &mut EventBuf::default()), Ok(true));
    assert_eq!(read_any(&nest(129), &mut EventBuf::default()).unwrap_err().code(), "too_deep");
    assert_eq!(read_batch(&format!("[{}]", nest(128)), |_| Ok(())), Ok(()));
    assert_eq!(read_batch(&format!("[{}]", nest(129)), |_| Ok(())).unwrap_err().code(), "too_deep");
}

#[test]
fn a_batch_gives_its_events_in_order_and_names_a_faulty_one() {
    let mut bodies = Vec::new();
    let fault = read_batch(r#" [{"data":1} , {"data":2},3]"#, |event| {
        bodies.push(event.body.clone());
        Ok(())
    });
    assert_eq!(bodies, [b"1", b"2"]);
    assert!(fault.unwrap_err().to_string().starts_with("event 3: "));
    for text in ["{}", "[{},]", "[{}", "[] x", ""] {
        assert!(read_batch(text, |_| Ok(())).is_err(), "{text}");
    }
}
