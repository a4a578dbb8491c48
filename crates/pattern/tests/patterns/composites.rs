//! The events that firings become.

use crate::support::{Driver, SECOND_US, Told, rule};
use serde_json::{Value, json};
use tidings_event::limits::DEPTH_MAX;
use tidings_event::{AttributesBuf, Event};
use tidings_pattern::TRAIL;
use tidings_pattern::limits::{COMPOSITE_BYTES, COMPOSITE_BYTES_MAX};

fn only_firing(mut driver: Driver) -> Told {
    driver.flush();
    assert_eq!(driver.told.len(), 1);
    driver.told.remove(0)
}

/// Of each cause, whether it has its body. It must be marked if not.
fn bodies(told: &Told) -> Vec<bool> {
    let has_body = |event: &Value| {
        assert_eq!(event["truncated"] == true, event["data"].is_null());
        !event["data"].is_null()
    };
    told.data["events"].as_array().unwrap().iter().map(has_body).collect()
}

#[test]
fn a_firing_has_whole_events_and_the_topic_of_the_last() {
    let pattern = "(@topic = 'orders/new') THEN (@topic = 'orders/paid') WITHIN 15m BY id";
    let mut driver = Driver::new(pattern, &Value::Null);
    driver.publish_on(0, "orders/new", r#"{"id": 7, "unnamed": [1]}"#);
    driver.restart();
    driver.publish_on(SECOND_US, "orders/paid", r#"{"id": 7}"#);
    let told = only_firing(driver);
    assert_eq!((&*told.topic, told.get("subscription")), ("orders/paid", Some("watcher")));
    assert_eq!(
        Vec::from_iter(told.attributes.keys().copied()),
        ["id", "subscription", "time", "type"]
    );
    let first = &told.data["events"][0];
    assert_eq!((&first["specversion"], &first["topic"]), (&json!("1.0"), &json!("orders/new")));
    assert_eq!(first["time"], "1970-01-01T00:00:00.000000Z");
    assert_eq!(first["data"], json!({"id": 7, "unnamed": [1]}));
}

#[test]
fn with_no_cause_it_has_the_usual_topic_and_an_id_of_its_subscription() {
    let [first, again, other] = [1, 1, 2].map(|seed| {
        let mut driver = Driver::start(rule("EVERY 1s", &Value::Null).unwrap(), seed, 0);
        driver.advance(SECOND_US + 1);
        only_firing(driver)
    });
    assert_eq!((&*first.topic, &first.data), ("tidings/clock", &json!({"key": {}, "events": []})));
    assert_eq!(first, again);
    assert_ne!(first.id(), other.id());
}

#[test]
fn causes_past_the_size_limit_lose_their_bodies() {
    let mut driver = Driver::new("(true) TIMES 4 WITHIN 1m", &Value::Null);
    let large = format!(r#""{}""#, "x".repeat(COMPOSITE_BYTES * 2 / 5));
    [&*large, &large, &large, "1"].into_iter().for_each(|body| driver.publish(0, body));
    let told = only_firing(driver);
    assert_eq!(
        (told.get("truncated"), bodies(&told)),
        (Some("true"), vec![true, true, false, true])
    );
}

#[test]
fn bodies_are_lost_once_the_composer_has_no_room() {
    let mut driver = Driver::new("(true) TIMES 2 WITHIN 1m", &Value::Null);
    driver.composer.room_bytes = 5;
    (0..2).for_each(|_| driver.publish(0, "[1]"));
    assert_eq!(bodies(&only_firing(driver)), [true, false]);
}

#[test]
fn a_body_that_would_make_it_too_deep_is_lost() {
    for (levels, truncated) in [(DEPTH_MAX - 3, None), (DEPTH_MAX - 2, Some("true"))] {
        let mut driver = Driver::new("(true) FOR 0s", &Value::Null);
        driver.publish(0, &("[".repeat(levels) + &"]".repeat(levels)));
        assert_eq!(only_firing(driver).get("truncated"), truncated, "{levels}");
    }
}

#[test]
fn causes_that_are_too_large_even_without_bodies_are_left_out() {
    const EVENTS: usize = 600;
    let mut driver = Driver::new(&format!("(true) TIMES {EVENTS} WITHIN 1m"), &Value::Null);
    let mut attributes = AttributesBuf::default();
    attributes.set_text("subject", &"x".repeat(30_000));
    let event = Event { attributes: attributes.as_attributes(), ..Event::new("t", b"") };
    (0..EVENTS).for_each(|_| drop(driver.show(0, event)));
    let firings = driver.run.take_firings();
    let composite = driver.composer.compose(&firings[0]);
    assert_eq!(composite.attributes.get("truncated"), Some("true"));
    assert!(
        composite.body.len().abs_diff(COMPOSITE_BYTES_MAX) < 31_000
            && composite.body.ends_with(b"}]}")
    );
}

#[test]
fn it_has_the_trail_of_its_last_cause() {
    let mut driver = Driver::new("(true) TIMES 2 WITHIN 1m", &Value::Null);
    for trail in ["first", "second"] {
        let mut attributes = AttributesBuf::default();
        attributes.set_text(TRAIL, trail);
        driver.show(0, Event { attributes: attributes.as_attributes(), ..Event::new("t", b"") });
    }
    let firings = driver.run.take_firings();
    assert_eq!(driver.composer.compose(&firings[0]).attributes.get(TRAIL), Some("second"));
}
