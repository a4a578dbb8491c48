//! `tidings sub`, on a connection that holds.

use crate::support::{Served, command, json};

#[test]
fn only_matching_events_are_printed_from_when_it_says_so() {
    let served = Served::start();
    served.publish(&["orders/new", r#"{"total":999}"#]);
    let subscriber = served.spawn(&["sub", "orders/**", "--where", "-total < -100", "--count=1"]);
    subscriber.until_it_says("Subscribed to orders/**");
    served.publish(&["orders/new", r#"{"total":40}"#]);
    served.publish(&["refunds", r#"{"total":500}"#]);
    served.publish(&["orders/new", r#"{"total":250}"#]);
    let finished = subscriber.finish();
    let event = json(&finished.stdout);
    assert_eq!((finished.status, &event["data"]["total"]), (Some(0), &250.into()));
    assert_eq!((&event["specversion"], &event["topic"]), (&"1.0".into(), &"orders/new".into()));
}

#[test]
fn it_starts_where_it_is_told_and_stops_within_a_batch() {
    let served = Served::start();
    let first = served.publish(&["t", "0"]);
    served.run(&["pub", "t", "--file", "-"], "1\n2\n3\n");
    for (from, expected) in [
        ("1h", "0\n1\n"),
        ("2001-01-01T00:00:00Z", "0\n1\n"),
        (first["position"].as_str().unwrap(), "1\n2\n"),
    ] {
        served.run(&["sub", "t", "--body", "--count", "2", "--from", from], "").is(0, expected);
    }
    served.run(&["sub", "t", "--count", "0"], "").is(0, "");
}

#[test]
fn bodies_take_one_line_each() {
    let served = Served::start();
    for body in ["{\n  \"a\": \"b c\"\n}\n", "two\r\nlines\n", "", "<a/>"] {
        served.publish(&["t", body]);
    }
    served.replay("t", 4, &["--body"]).is(0, "{\"a\":\"b c\"}\ntwo lines\n\n<a/>\n");
}

#[test]
fn mistakes_are_pointed_out() {
    let served = Served::start();
    served.run(&["sub", "t", "--where", "a = 1 ADN b = 2"], "").is(2, "").says("      ^^^\nhint: ");
    served.run(&["sub", "a//b"], "").is(2, "").says("empty level");
    served.run(&["sub", "t", "--from", "yesterday"], "").is(2, "").says("earliest");
    served.run(&["sub", "t", "--dialect", "lisp"], "").is(2, "").says("`lisp`");
    served.run(&["sub", "orders/#", "--count", "0"], "").is(0, "").says("write `**`");
    let elsewhere = format!("{}/elsewhere", served.address);
    served.run(&["sub", "t", "--server", &elsewhere], "").is(2, "").says("error: ");
}

#[test]
fn a_closed_pipe_is_success() {
    let served = Served::start();
    served.publish(&["t", "x"]);
    let (_, writer) = std::io::pipe().unwrap();
    let args = ["sub", "t", "--from", "earliest", "--server", &served.address];
    assert_eq!(command(&args).stdout(writer).output().unwrap().status.code(), Some(0));
}
