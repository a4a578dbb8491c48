//! The case files, whose form is in `../cases/README.md`. Each case is run twice, the second time with
//! a restart after every command.

use crate::support::{Driver, SECOND_US, Told, check_all, micros, numbers, rule};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::sync::Arc;
use tidings_event::{Event, EventBuf, States, TopicPattern};
use tidings_pattern::{Alert, Options, Run, Totals, Wait};

#[test]
fn the_basic_forms_fire_as_listed() {
    let lines = include_str!("../cases/patterns.jsonl").lines();
    check_all(lines.flat_map(|line| [(line, false), (line, true)]), |(line, is_restarted)| {
        let case: Value = serde_json::from_str(line).unwrap();
        let time_us = |seconds: &Value| seconds.as_i64().unwrap() * SECOND_US;
        let rule = rule(case["where"].as_str().unwrap(), &Value::Null)?;
        let mut driver = Driver::start(rule, 1, time_us(&case["events"][0]["t"]));
        for event in case["events"].as_array().unwrap() {
            driver.publish(time_us(&event["t"]), &event.to_string());
            if is_restarted {
                driver.restart();
            }
        }
        driver.advance(time_us(&case["until"]) + 1);
        let firing = |told: &Told| {
            let events = told.data["events"].as_array().unwrap().iter();
            let events: Vec<_> = events.map(|event| &event["data"]["n"]).collect();
            json!({"t": told.time_us / SECOND_US, "key": told.data["key"], "events": events})
        };
        let found: Value = driver.told.iter().map(firing).collect();
        (found == case["expect"]).then_some(()).ok_or(format!("{}: {found}", case["name"]))
    });
}

fn seconds(time: &str) -> f64 {
    micros(time) as f64 / SECOND_US as f64
}

fn value(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

fn listed(events: &RawValue) -> Vec<usize> {
    numbers(&value(events.get()))
}

fn told_line(told: &Told) -> String {
    let (time, key) = (seconds(&told.attributes["time"]), &told.data["key"]);
    let mut line = format!("{time} {} {key} {:?}", told.kind(), told.causes());
    line.extend(told.get("since").map(|since| format!(" since {}", seconds(since))));
    line.extend(told.get("measured").map(|measured| format!(" with {measured}")));
    line
}

fn wait_line(Wait { pattern, seen, waits_for, until, fires_then }: &Wait) -> String {
    let mut line = format!("{pattern} has {:?}, wants {waits_for}", listed(seen));
    line.extend(until.as_ref().map(|until| format!(" until {}", seconds(until))));
    line + if *fires_then { ", then fires" } else { "" }
}

/// An alert must have the id of the firing that began it.
fn alert_line(Alert { key, id, since, measured, events }: &Alert, told: &[Told]) -> String {
    assert!(told.iter().any(|told| told.id() == id && told.time_us == micros(since)));
    let mut line = format!("firing {key} {:?} since {}", listed(events), seconds(since));
    line.extend(measured.as_ref().map(|measured| format!(" with {measured}")));
    line
}

/// Gives the lines of its answer.
fn obey(driver: &mut Driver, pattern: &str, now_us: i64, command: &str) -> Vec<String> {
    if command.starts_with('{') {
        driver.publish(now_us, command);
        return Vec::new();
    } else if command == "resume" {
        driver.run.resume(now_us);
    }
    // What is due at this very instant is left, as an event may yet come.
    driver.advance(now_us);
    let (word, rest) = command.split_once(' ').unwrap_or((command, ""));
    if matches!(word, "why" | "firing") {
        driver.flush();
    }
    let Driver { run, composer, told, .. } = driver;
    let key = || run.rule().key(&value(rest));
    match word {
        "wait" | "resume" => Vec::new(),
        "put" => {
            run.start(rule(pattern, &value(rest)).unwrap(), now_us);
            Vec::new()
        }
        "forget" => match key() {
            Err(fault) => vec![fault],
            Ok(key) if run.is_expected(&key) => vec!["it is expected".into()],
            Ok(key) if run.forget(&key) => Vec::new(),
            Ok(_) => vec!["nothing is held".into()],
        },
        "why" => {
            let standing = run.standing(&key().unwrap(), composer);
            let alerts = standing.firing.iter().map(|alert| alert_line(alert, told));
            let head = format!("{}: {}", standing.key, standing.detail.replace("1970-01-01T", ""));
            [head].into_iter().chain(alerts).chain(standing.waits.iter().map(wait_line)).collect()
        }
        "firing" => {
            let (mut lines, mut next) = (Vec::new(), Some(0));
            while let Some(from) = next {
                let page;
                (page, next) = run.alerts(from, 1, composer);
                lines.extend(page.iter().map(|alert| alert_line(alert, told)));
            }
            lines.sort();
            lines
        }
        "gaps" => {
            let (has_snags, snags) = (run.has_snags(), run.take_snags());
            assert_eq!(has_snags, !snags.is_empty());
            let line = |(snag, count): (tidings_pattern::Snag, _)| {
                format!("{count} {}: {}", snag.reason(), snag.detail(run.rule()))
            };
            snags.into_iter().map(line).collect()
        }
        "totals" => {
            let Totals { keys, fired, late, over_limit } = run.totals();
            vec![format!("keys {keys}, fired {fired}, late {late}, over_limit {over_limit}")]
        }
        _ => panic!("there is no command {word}"),
    }
}

fn play(head: &str, commands: &[&str], is_restarted: bool) -> Result<Vec<String>, String> {
    let (pattern, options) = head.split_once(" ## ").unwrap_or((head, "{}"));
    let mut driver = Driver::start(rule(pattern, &value(options))?, 1, 0);
    let (mut lines, mut shown) = (Vec::new(), 0);
    for command in commands {
        let (time, command) = command.split_once(' ').unwrap();
        let now_us = (time.parse::<f64>().unwrap() * SECOND_US as f64).round() as i64;
        let answer = obey(&mut driver, pattern, now_us, command);
        if is_restarted {
            driver.restart();
        }
        lines.extend(driver.told[shown..].iter().map(told_line).chain(answer));
        shown = driver.told.len();
    }
    driver.flush();
    lines.extend(driver.told[shown..].iter().map(told_line));
    Ok(lines)
}

fn check_stories(text: &str) {
    check_all(text.split("\n\n"), |story| {
        let lines = story.lines().filter(|line| !line.starts_with('#'));
        let (expected, given): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("> "));
        let mut expected: Vec<_> = expected.iter().map(|line| &line[2..]).collect();
        assert!(!expected.is_empty(), "nothing is expected of\n{story}");
        for is_restarted in [false, true] {
            let mut found = play(given[0], &given[1..], is_restarted)
                .map_err(|fault| format!("{story}\nis refused: {fault}\n"))?;
            if is_restarted {
                // A save takes the firings of an instant that may yet have more, which then come later.
                found.sort();
                expected.sort_unstable();
            }
            if found != expected {
                let when = if is_restarted { "with restarts " } else { "" };
                return Err(format!("{story}\n{when}gives\n> {}\n", found.join("\n> ")));
            }
        }
        Ok(())
    });
}

#[test]
fn stories_of_forms() {
    check_stories(include_str!("../cases/forms.txt"));
}

#[test]
fn stories_of_alerts() {
    check_stories(include_str!("../cases/alerts.txt"));
}

#[test]
fn stories_of_clocks() {
    check_stories(include_str!("../cases/clocks.txt"));
}

#[test]
fn bad_options_are_refused_with_the_reason() {
    let lines = include_str!("../cases/options.txt").lines();
    check_all(lines.filter(|line| !line.is_empty() && !line.starts_with('#')), |line| {
        let [pattern, options, reason] = line.split(" ## ").collect::<Vec<_>>().try_into().unwrap();
        let fault = rule(pattern, &value(options)).err().ok_or(format!("{line}\n  is accepted"))?;
        fault.contains(reason).then_some(()).ok_or(format!("{line}\n  {fault}"))
    });
}

#[test]
fn a_plain_filter_takes_no_options() {
    let unasked = Options { resolved: Some(false), ..Options::default() };
    assert_eq!(unasked.check_unused(), Ok(()));
    let options =
        unasked.or(&Options { resolved: Some(true), max_keys: Some(5), ..Options::default() });
    assert!(options.check_unused().unwrap_err().starts_with("`max_keys` is for a pattern"));
}

#[test]
fn each_step_needs_a_topic_that_is_selected() {
    let topic = TopicPattern::parse("orders/*").unwrap();
    for (pattern, can_fire) in [
        ("(@topic = 'orders/new') THEN (@topic = 'orders/paid') WITHIN 1m", true),
        ("(@topic = 'orders/new') THEN (@topic = 'bank/paid') WITHIN 1m", false),
        ("(@topic IN ('bank/paid', 'orders/new')) TIMES 2 WITHIN 1m", true),
        ("(a = 1) FOR 1m OR CHANGED b WHERE @topic = 'bank/paid'", false),
        ("(@topic = 'orders/new') WITHOUT (@topic = 'bank/paid') WITHIN 1m", false),
    ] {
        let outcome = rule(pattern, &Value::Null).unwrap().check_topic(&topic);
        assert_eq!(outcome.is_ok(), can_fire, "{pattern}: {outcome:?}");
    }
}

#[test]
fn a_step_that_reads_an_earlier_one_can_read_a_state_too() {
    #[derive(Debug)]
    struct Margin;
    impl States for Margin {
        fn get(&self, _: &str) -> Option<Arc<EventBuf>> {
            Some(Arc::new(EventBuf { body: br#"{"most": 5}"#.into(), ..EventBuf::default() }))
        }
    }
    let pattern = "(first = true) AS a THEN (v > a.v + STATE('margin').most) WITHIN 1m";
    let mut driver = Driver::new(pattern, &Value::Null);
    assert!(driver.run.rule().reads_state());
    driver.run = Run::new(Arc::clone(driver.run.rule()), 1, Some(Arc::new(Margin)));
    for body in [r#"{"first": true, "v": 1}"#, r#"{"v": 6}"#, r#"{"v": 7}"#] {
        driver.publish(0, body);
    }
    driver.flush();
    assert_eq!(Vec::from_iter(driver.told.iter().map(Told::causes)), [[0, 2]]);
}

#[test]
fn a_sighting_names_each_of_its_keys_once() {
    let pattern = "(true BY a) THEN (true BY b) THEN (true BY c) WITHIN 1m";
    for options in [Value::Null, json!({"time": "@time"})] {
        let mut driver = Driver::new(pattern, &options);
        let sighting = driver.show(0, Event::new("t", br#"{"a": 1, "b": "x", "c": "1"}"#));
        let keys = driver.run.rule().keys_in(&sighting);
        let shown = keys.iter().map(|key| driver.run.standing(key, &mut driver.composer).key);
        assert_eq!(
            Vec::from_iter(shown.map(|key| key.to_string())),
            [r#"{"a":1}"#, r#"{"a":"x"}"#]
        );
    }
}
