//! `tidings state`.

use crate::support::{Served, command};

#[test]
fn a_value_is_set_patched_and_deleted_with_its_history() {
    let served = Served::start();
    served.say("state get a/b").is(1, "").says("no value");
    served.ask(r#"state set a/b {"n":1.50,"by":"x"}"#);
    served.say("state get a/b").is(0, "{\"n\":1.50,\"by\":\"x\"}\n");
    served.ask(r#"state patch a/b {"n":2,"by":null}"#);
    assert_eq!(served.ask("state get a/b --json")["data"], serde_json::json!({"n": 2}));
    let history = served.say("state get a/b --history").objects();
    let types: Vec<_> = history.iter().map(|event| &event["type"]).collect();
    assert_eq!(types, ["tidings.updated", "tidings.created"]);
    assert_eq!(served.ask("state get a/b --history 1"), history[0]);
    served.ask("state delete a/b");
    served.say("state get a/b").is(1, "");
}

#[test]
fn conditions_guard_every_change() {
    let served = Served::start();
    let old = served.ask("state set a {} --if-absent")["etag"].as_str().unwrap().to_owned();
    served.say("state set a {} --if-absent").is(2, "");
    assert_eq!(served.ask("state get a --json")["etag"], old);
    served.ask(&format!("state patch a {{\"n\":1}} --if-match {old}"));
    for change in ["set a {}", "patch a {}", "delete a"] {
        served.say(&format!("state {change} --if-match {old}")).is(2, "");
    }
    served.ask("state delete a --if-match *");
}

#[test]
fn a_lease_is_renewed_or_lapses() {
    let served = Served::start();
    served.ask("state set a here --lease 1h");
    let renewed = served.ask("state renew a --lease 2h");
    assert_eq!(served.ask("state get a --json")["expires"], renewed["expires"]);
    served.ask("state renew a --lease 1ms");
    assert_eq!(served.replay("a", 2, &[]).objects()[1]["reason"], "lapsed");
    served.say("state renew a").is(2, "");
}

#[test]
fn any_bytes_and_any_topic_come_back() {
    let served = Served::start();
    served.run(&["state", "set", "../ü ?#", "--file", "-"], b"\xff\x00\n\xfe").objects();
    let got = command(&["state", "get", "../ü ?#", "--server", &served.address]).output().unwrap();
    assert_eq!(got.stdout, b"\xff\x00\n\xfe");
    served.run(&["state", "set", "b", "two\nlines", "--attribute", "by=ü \"%41"], "").objects();
    served.say("state get b").is(0, "two\nlines\n");
    assert_eq!(served.ask("state list b --json")["by"], "ü \"%41");
    assert_eq!(served.say("state list").stdout.lines().count(), 3);
    served.say("state list --where n=1").is(0, "").says("no such values");
}

#[test]
fn mistakes_are_pointed_out() {
    let served = Served::start();
    served.ask("state set text words");
    for (line, cause) in [
        ("state set a", "required"),
        ("state set a/* x", "wildcard"),
        ("state get a//b", "empty level"),
        ("state set a { --content-type application/json", "JSON"),
        ("state patch a {", "JSON"),
        ("state patch text {}", "JSON"),
        ("state set a x --lease soon", "duration"),
        ("state list --where n>", "^"),
        ("state delete a", "error: "),
    ] {
        served.say(line).is(2, "").says(cause);
    }
}
