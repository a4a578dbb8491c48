//! At each bound in `docs/limits.md` a run goes on, and says what it left out.

use crate::support::{Driver, SECOND_US, rule};
use serde_json::{Value, json};
use tidings_pattern::Snag;
use tidings_pattern::limits::*;

#[test]
fn a_key_that_is_too_long_is_counted() {
    let mut driver = Driver::new("(true) FOR 0s BY k", &Value::Null);
    let [longest, too_long] = [0, 1].map(|more| json!("x".repeat(KEY_BYTES_MAX + more)));
    for key in [&longest, &too_long] {
        driver.publish(0, &json!({"k": key}).to_string());
    }
    driver.flush();
    assert_eq!(Vec::from_iter(driver.told.iter().map(|told| &told.data["key"]["k"])), [&longest]);
    assert_eq!(driver.run.take_snags(), [(Snag::LongKey, 1)]);
    assert!(driver.run.rule().key(&longest).is_ok());
    assert!(driver.run.rule().key(&too_long).unwrap_err().contains("1024 bytes"));
}

#[test]
fn one_key_has_only_so_many_attempts() {
    for (pattern, most) in [
        ("(s = 1) THEN (s = 2) WITHIN 1h BY k", ATTEMPTS_MAX),
        ("(s = 1) AS a THEN (s = 2 AND k = a.k) WITHIN 1h BY k", RELATED_ATTEMPTS_MAX),
    ] {
        let mut driver = Driver::new(pattern, &Value::Null);
        (0..most + 3).for_each(|_| driver.publish(0, r#"{"s":1,"k":1}"#));
        driver.publish(0, r#"{"s":1,"k":2}"#);
        assert_eq!(driver.run.take_snags(), [(Snag::Attempts, 3)]);

        let key = driver.run.rule().key(&json!(1)).unwrap();
        let standing = driver.run.standing(&key, &mut driver.composer);
        assert_eq!(standing.waits.len(), SHOWN_MAX);
        assert!(standing.detail.ends_with(&format!("{most} partial matches in all")));

        driver.publish(0, r#"{"s":2,"k":1}"#);
        assert_eq!((driver.run.firings(), driver.run.totals().keys), (most, 1));
    }
}

/// An event is counted for each step that holds it, so sixty steps fill a run with little memory.
#[test]
fn a_full_run_starts_nothing_new_until_it_has_room() {
    let holders = vec!["(s = 'big')"; 60].join(" WITH ");
    let pattern = format!("{holders} WITH (s = 'never') WITHIN 10s OR CHANGED v BY k");
    let mut driver = Driver::new(&pattern, &Value::Null);
    let body = |fields: &str, bytes| format!(r#"{{{fields},"pad":"{}"}}"#, "x".repeat(bytes));
    driver.publish(0, r#"{"k":"old","v":1}"#);
    for key in 0..18 {
        driver.publish(0, &body(&format!(r#""s":"big","k":{key}"#), 1 << 20));
    }
    assert!(driver.run.size_bytes() > RUN_BYTES_MAX && !driver.run.has_snags());

    driver.publish(0, r#"{"k":"new","v":1}"#);
    assert_eq!(driver.run.take_snags(), [(Snag::Memory, 1)]);
    driver.publish(0, &body(r#""k":"old","v":2"#, SMALL_EVENT_BYTES));
    driver.advance(11 * SECOND_US);
    let [told] = &driver.told[..] else { panic!("{} firings", driver.told.len()) };
    let events = &told.data["events"];
    assert_eq!((&events[0]["data"]["v"], &events[1]["data"]), (&json!(1), &Value::Null));
    assert_eq!((told.get("truncated"), &events[1]["truncated"]), (Some("true"), &json!(true)));

    driver.publish(11 * SECOND_US, r#"{"k":"new","v":1}"#);
    assert_eq!((driver.run.totals().keys, driver.run.has_snags()), (2, false));
}

#[test]
fn a_busy_window_stays_small_and_is_only_a_little_early() {
    const EVENTS: i64 = 20_000;
    let pattern = format!("(COUNT() >= {EVENTS}) OVER 1s OR (COUNT() = 0) OVER 1s");
    let mut driver = Driver::new(&pattern, &Value::Null);
    (0..EVENTS).for_each(|at| driver.publish(at * 10, "{}"));
    assert!(driver.run.size_bytes() < 2 * WINDOW_INSTANTS_MAX * 2 * 24);
    driver.restart();
    driver.advance(5 * SECOND_US);

    let [full, empty] = &driver.told[..] else { panic!("{} firings", driver.told.len()) };
    let latest = EVENTS as usize - WINDOW_CAUSES_MAX..EVENTS as usize;
    assert_eq!((full.get("measured"), full.causes()), (Some("COUNT() = 20000"), latest.collect()));
    let early_us = (EVENTS - 1) * 10 + SECOND_US - empty.time_us;
    assert!((0..=SECOND_US / WINDOW_INSTANTS_MAX as i64).contains(&early_us), "{early_us}");
    assert_eq!(empty.causes(), [EVENTS as usize - 1]);
}

#[test]
fn the_last_of_the_most_filters_works() {
    let steps: Vec<_> = (0..64).map(|at| format!("(v = {at})")).collect();
    let mut driver = Driver::new(&format!("{} WITHIN 1m", steps.join(" THEN ")), &Value::Null);
    (0..64).for_each(|at| driver.publish(at, &format!(r#"{{"v":{at}}}"#)));
    driver.restart();
    assert_eq!(Vec::from_iter(driver.told.iter().map(|it| it.causes())), [Vec::from_iter(0..64)]);
}

#[test]
fn only_so_many_keys_are_expected() {
    let options = json!({"expect": vec![0; EXPECTED_MAX + 1]});
    assert!(rule("SILENCE FOR 1m BY k", &options).unwrap_err().contains("limit of 200000 keys"));
}

#[test]
fn timers_take_no_more_effort_than_they_are_given() {
    let mut driver = Driver::new("SILENCE FOR 1s BY k", &json!({"expect": Vec::from_iter(0..10)}));
    assert_eq!(driver.run.next_due_us(), Some(SECOND_US));
    assert!(!driver.step_to(2 * SECOND_US, 4));
    assert_eq!((driver.run.firings(), driver.told.len()), (4, 0));
    assert!(driver.step_to(2 * SECOND_US, 6));
    assert_eq!((driver.told.len(), driver.run.next_due_us()), (10, None));
}
