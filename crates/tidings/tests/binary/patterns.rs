//! Patterns at the command line: `tidings match`, and the commands that ask a server about one.

use crate::support::{Running, Served, command, file, json, path, run, saved_forms};
use serde_json::{Value, json};
use tidings_event::time::parse_instant;

const CASES: &str = include_str!("../../../pattern/tests/cases/patterns.jsonl");
const ORDERS: &str = include_str!("../../../../examples/cookbook/orders.jsonl");
const UNPAID: &str = "(kind = 'new') WITHOUT (kind = 'paid') WITHIN 15m BY id";

fn lines(values: &Value) -> String {
    values.as_array().unwrap().iter().map(|value| format!("{value}\n")).collect()
}

fn causes(firing: &Value) -> Value {
    firing["data"]["events"].as_array().unwrap().iter().map(|it| it["data"]["n"].clone()).collect()
}

#[test]
fn the_shared_cases_fire_as_expected_from_a_pipe_and_from_a_file() {
    for case in CASES.lines().map(json) {
        let (events, until) = (lines(&case["events"]), case["until"].to_string());
        let (saved, pattern) = (file(&events), case["where"].as_str().unwrap());
        for name in ["-", path(&saved)] {
            let finished =
                run(&["match", pattern, "--time", "t", "--until", &until, name], &events);
            let gist = |firing: Value| {
                let time = parse_instant(firing["time"].as_str().unwrap()).unwrap().as_second();
                json!({"t": time, "key": firing["data"]["key"], "events": causes(&firing)})
            };
            let fired: Value = finished.stdout.lines().map(json).map(gist).collect();
            let status = i32::from(case["expect"] == json!([]));
            assert_eq!(
                (&fired, finished.status),
                (&case["expect"], Some(status)),
                "{}",
                case["name"]
            );
        }
    }
}

#[test]
fn a_file_fires_alike_in_any_order_and_however_it_was_saved() {
    let fire = |content: &[u8]| {
        let fired = run(&["match", UNPAID, "--time", "at", path(&file(content))], "").objects();
        Vec::from_iter(
            fired.iter().map(|it| (it["time"].clone(), it["data"]["events"][0]["data"].clone())),
        )
    };
    let (expected, reversed) =
        (fire(ORDERS.as_bytes()), ORDERS.split_inclusive('\n').rev().collect::<String>());
    assert_eq!(expected.len(), 1);
    for (form, content) in saved_forms(ORDERS).into_iter().chain([("reversed", reversed.into())]) {
        assert_eq!(fire(&content), expected, "{form}");
    }
}

#[test]
fn a_pipe_fires_as_it_goes_and_tells_of_late_events() {
    let mut running = Running::start(&mut command(&["match", "CHANGED n", "--time", "t"]));
    running.write("{\"t\":10,\"n\":0}\n{\"t\":20,\"n\":1}\n");
    assert_eq!(causes(&json(&running.line())), json!([0, 1]));
    running.finish_with(b"{\"t\":15,\"n\":2}\n").says("1 event that came up to 5s out of order");

    let events = "{\"t\":10,\"n\":0}\n{\"t\":20,\"n\":1}\n{\"t\":15,\"n\":2}\n";
    let fired = run(&["match", "CHANGED n", "--time", "t", "--tolerance", "5s"], events).objects();
    assert_eq!(fired.iter().map(causes).collect::<Value>(), json!([[0, 2], [2, 1]]));
}

#[test]
fn the_clock_stops_at_until_which_is_included() {
    let count =
        |until| run(&["match", UNPAID, "--time", "at", "--count", "--until", until], ORDERS);
    count("2026-03-02T09:19:59.999Z").is(1, "0\n");
    count("2026-03-02T09:20:00Z").is(0, "1\n");
    count("1772443200000").is(0, "1\n");
    count("soon").is(2, "").says("--until must be");
}

#[test]
fn what_cannot_be_tried_is_refused_with_its_cause() {
    run(&["match", UNPAID], ORDERS)
        .is(2, "")
        .says("line 1: the event has no RFC 3339 or Unix time in @time");
    run(&["match", "EVERY 1s"], ORDERS).is(2, "").says("no event has a time in @time");
    let fire = |pattern: &str| run(&["match", pattern, "--time", "at"], ORDERS);
    fire(&UNPAID.replace("BY id", "BY idd")).is(1, "").says("needs a single value for idd");
    fire("SILENCE FOR 1d").is(1, "").says("--until");
    run(&["match", "(a = 1) THEN (a = 2)"], "").is(2, "").says("WITHIN");
    run(&["match", "a = 1", "--resolved"], "").is(2, "").says("is for a pattern");
    run(&["match", UNPAID, "--repeat", "1h"], "").is(2, "").says("happens at an instant");
}

#[test]
fn a_server_says_where_a_key_stands_and_forgets_it() {
    let served = Served::start();
    let pattern = "(celsius > 5) FOR 0s BY room OR SILENCE FOR 1h BY room";
    served
        .run(&["subscriptions", "add", "warm", "--where", pattern, "--expect", "007"], "")
        .is(0, "");
    served.run(&["pub", "rooms", r#"{"room":7,"celsius":9}"#, "--attribute", "id=first"], "");
    let [alert] = &served.run(&["subscriptions", "firing", "warm", "--json"], "").objects()[..]
    else {
        panic!()
    };
    assert_eq!(alert["key"], json!({"room": 7}));
    let shown = served.run(&["why", "--subscription", "warm", "--key", "7"], "").stdout;
    assert!(shown.starts_with("it is firing") && shown.contains("✓ saw first on rooms"), "{shown}");
    served.run(&["why", "--subscription", "warm"], "").is(2, "").says("which key with --key");
    served.run(&["subscriptions", "forget", "warm", "007"], "").is(2, "").says("is expected");
    served.run(&["subscriptions", "forget", "warm", "7", "8"], "").is(0, "").says("forgot 1 key");
    served.run(&["subscriptions", "firing", "warm"], "").is(0, "").says("no alerts");
}

#[test]
fn a_file_of_rules_is_checked_as_a_whole_and_applied_once() {
    let served = Served::start();
    let rules = "[subscriptions.jobs]\nwhere = 'SILENCE FOR 25h BY job'\nto = 'topic:missed'\n\
                 resolved = true\nrepeat = '90m'\nexpect = ['backup', 7]\nmax_keys = 10\n";
    served.run(&["apply", "-"], rules).says("1 change made");
    served.run(&["apply", "-"], rules.replace("90m", "1h30m")).is(0, "").says("Nothing to change");
    let shown = served.run(&["subscriptions", "show", "jobs", "--json"], "").objects();
    assert_eq!(
        (&shown[0]["expect"], &shown[0]["pattern"]["keys"]),
        (&json!(["backup", 7]), &json!(2))
    );
    served
        .run(&["apply", "-"], rules.replace("SILENCE FOR 25h", "CHANGED a"))
        .is(2, "")
        .says("line 1: `expect` is for");
}
