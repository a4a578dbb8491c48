//! What filters mean.

use crate::support::{
    Values, assert_round_trip, case_lines, check_all, event_from_file, truth, truth_with,
};
use tidings_event::EventBuf;
use tidings_filter::{Truth, parse};

#[test]
fn the_traps_of_other_matchers_are_avoided() {
    check_all(include_str!("../cases/filters.jsonl").lines(), |line| {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let field = |name: &str| case[name].as_str().unwrap();
        let outcome = match parse(field("where")) {
            Err(_) => "invalid",
            Ok(expr) => {
                assert_round_trip(&expr);
                match truth(&expr, &event_from_file(field("body"))) {
                    Truth::True => "match",
                    Truth::False | Truth::Unknown => "no_match",
                }
            }
        };
        (outcome == field("expect")).then_some(()).ok_or(format!("{}: {outcome}", field("name")))
    });
}

#[test]
fn each_form_and_rule_has_its_truth() {
    let (mut event, mut states) = (EventBuf::default(), Values::default());
    check_all(case_lines(include_str!("../cases/meaning.txt")), |line| {
        let (word, rest) = line.split_once(' ').unwrap();
        match word {
            "event" => event = event_from_file(rest),
            "state" => states.set_line(rest),
            "body" | "form" => {
                event = EventBuf { body: rest.into(), ..EventBuf::default() };
                if word == "form" {
                    let form = "application/x-www-form-urlencoded";
                    event.attributes.set_text("datacontenttype", form);
                }
            }
            expected => {
                let expr = parse(rest).map_err(|fault| format!("{line}\n  {fault}"))?;
                assert_round_trip(&expr);
                let found = format!("{:?}", truth_with(&expr, &event, &states)).to_lowercase();
                if found != expected {
                    return Err(format!("{line}\n  is {found}"));
                }
            }
        }
        Ok(())
    });
}

#[test]
fn an_empty_filter_matches_everything() {
    for source in ["", " \r\n", "\u{feff}"] {
        assert_eq!(truth(&parse(source).unwrap(), &EventBuf::default()), Truth::True);
    }
}

#[test]
fn an_event_from_a_file_has_no_invented_attributes() {
    let expr = parse("EXISTS @id OR EXISTS @time OR EXISTS @topic OR EXISTS @level[0]").unwrap();
    assert_eq!(truth(&expr, &event_from_file("{}")), Truth::False);
}

#[test]
fn bytes_have_no_fields_and_pass_filters_that_need_none() {
    let event = EventBuf { topic: "a".into(), body: vec![0xFF, 0, 1], ..EventBuf::default() };
    assert_eq!(truth(&parse("@topic = 'a' AND NOT EXISTS @body").unwrap(), &event), Truth::True);
}

#[test]
fn a_state_is_read_by_its_stated_type() {
    for (content_type, body, filter) in [
        ("application/x-www-form-urlencoded", &b"a=1&a=x+y"[..], "STATE('s').a[1] = 'x y'"),
        ("text/plain", br#"{"a":1}"#, "STATE('s') LIKE '{%' AND NOT EXISTS STATE('s').a"),
        ("text/plain; charset=iso-8859-1", b"Zo\xEB", "STATE('s') = 'Zoë'"),
        ("application/json", b"\xEF\xBB\xBF{\"a\":\"b\"}", "STATE('s').a = 'b'"),
        ("application/json", b"null", "EXISTS STATE('s') AND STATE('s') IS NULL"),
        ("image/png", b"\x89PNG\0", "EXISTS STATE('s') AND STATE('s') IS NULL"),
    ] {
        let mut value = EventBuf { body: body.into(), ..EventBuf::default() };
        value.attributes.set_text("datacontenttype", content_type);
        let mut states = Values::default();
        states.set("s", value);
        let found = truth_with(&parse(filter).unwrap(), &EventBuf::default(), &states);
        assert_eq!(found, Truth::True, "{filter}");
    }
}
