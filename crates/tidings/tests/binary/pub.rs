//! `tidings pub`.

use crate::support::{ORDERS, Proxy, Served, json, run, saved_forms};

#[test]
fn a_body_is_published_with_its_attributes() {
    let served = Served::start();
    let answer = served.publish(&["t", r#"{"n":1}"#, "--attribute", "type=a=b"]);
    served.publish(&["t", "-21.5"]);
    served.publish(&["t", "{}", "--content-type", "text/plain"]);
    let events: Vec<_> = served.replay("t", 3, &[]).stdout.lines().map(json).collect();
    assert_eq!((&events[0]["id"], &events[0]["position"]), (&answer["id"], &answer["position"]));
    assert_eq!((&events[0]["type"], &events[0]["data"]), (&"a=b".into(), &json(r#"{"n":1}"#)));
    assert_eq!((&events[1]["data"], &events[2]["data"]), (&"-21.5".into(), &"{}".into()));
}

#[test]
fn a_repeated_key_gets_the_first_answer() {
    let served = Served::start();
    let [mut first, second] = [(); 2].map(|()| served.publish(&["t", "x", "--idempotency-key=k"]));
    assert!(first.get("duplicate").is_none());
    first["duplicate"] = true.into();
    assert_eq!(second, first);
}

#[test]
fn what_cannot_be_published_is_refused_with_the_mend() {
    let served = Served::start();
    let deep = "[".repeat(200) + &"]".repeat(200);
    for (args, words) in [
        (&["t"][..], "--file - reads standard input"),
        (&["a/*", "x"], "wildcard"),
        (&["t", &deep], "deeper than the limit"),
        (&["t", "{", "--content-type", "application/json"], "broken JSON"),
        (&["t", "x", "--attribute", "type"], "NAME=VALUE"),
        (&["t", "x", "--attribute", "X-Y=1"], "letters a to z"),
        (&["t", "x", "--idempotency-key", ""], "a value is required"),
        (&["t", "x", "--file", "-"], "cannot be used with"),
        (&["t", "--file", "absent.jsonl"], "can't read absent.jsonl"),
    ] {
        served.run(&[&["pub"], args].concat(), "").is(2, "").says(words);
    }
}

#[test]
fn without_a_server_it_says_how_to_start_one() {
    // Bound and not listening, so that the port refuses connections and nobody else takes it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    run(&["pub", "t", "x", "--server", &address], "").is(2, "").says("`tidings serve`");
    run(&["sub", "t", "--server", &address], "").is(2, "").says("`tidings serve`");
    run(&["sub", "t", "--server", &format!("https://{address}")], "")
        .is(2, "")
        .says("`tidings serve`");
}

#[test]
fn files_as_people_save_them_publish_the_same_events() {
    let served = Served::start();
    for (form, content) in saved_forms(ORDERS) {
        served.run(&["pub", form, "--file", "-"], content).is(0, "{\"count\":12}\n");
        served.replay(form, 12, &["--body"]).is(0, ORDERS);
    }
    served.run(&["pub", "empty", "--file", "-"], "").is(0, "{\"count\":0}\n");
}

#[test]
fn a_long_file_keeps_its_order() {
    let served = Served::start();
    let lines: String = (0..100_000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    served.run(&["pub", "t", "--file", "-"], &lines).is(0, "{\"count\":100000}\n");
    assert!(served.replay("t", 100_000, &["--body"]).stdout == lines);
}

#[test]
fn broken_lines_are_reported_and_the_rest_is_published() {
    let served = Served::start();
    let lines = "{\"n\":1}\n{\"n\":}\n{\"specversion\":\"1.0\"}\n\"four\"\n";
    served
        .run(&["pub", "t", "--file", "-"], lines)
        .is(2, "{\"count\":2}\n")
        .says("standard input: broken JSON at line 2")
        .says("line 3: the CloudEvent has no `id`")
        .says("2 events published, and 2 skipped");
    served.replay("t", 2, &["--body"]).is(0, "{\"n\":1}\n\"four\"\n");
}

#[test]
fn what_sub_prints_can_be_published_again() {
    let served = Served::start();
    served.publish(&["a", "text", "--attribute", "colour=red"]);
    let printed = served.replay("a", 1, &[]).stdout;
    served.run(&["pub", "b", "--file", "-"], &printed).is(0, "{\"count\":1}\n");
    let (mut expected, copy) = (json(&printed), json(&served.replay("b", 1, &[]).stdout));
    assert_ne!(expected["position"], copy["position"]);
    (expected["topic"], expected["position"]) = ("b".into(), copy["position"].clone());
    assert_eq!(copy, expected);
    let again = served.run(&["pub", "b", "--file", "-"], &printed);
    assert_eq!(json(&again.stdout), json(r#"{"count":1,"duplicate":true,"duplicates":1}"#));
}

#[test]
fn a_pipe_is_published_as_it_comes_and_a_failure_does_not_wait_for_its_end() {
    let served = Served::start();
    let proxy = Proxy::to(&served.address);
    let subscriber = served.spawn(&["sub", "t", "--body", "--from", "earliest"]);
    let mut publisher = served.spawn(&["pub", "t", "--file", "-", "--server", &proxy.address]);
    for line in ["{\"n\":1}\n", "{\"n\":2}\n"] {
        publisher.write(line);
        assert_eq!(subscriber.line(), line);
    }
    proxy.cut();
    publisher.write("{\"n\":3}\n");
    assert_eq!(publisher.finish().says("stopped at line ").says("was lost").status, Some(2));
}

#[test]
fn options_reach_one_event_and_each_of_a_file() {
    let served = Served::start();
    served.ask("pub t x --priority urgent --ttl 1h");
    let lines = concat!(
        "{}\n5\n{\n",
        r#"{"specversion":"1.0","id":"i","source":"s","type":"t","n":7,"data":{"a":1}}"#
    );
    let args = ["pub", "t", "--file", "-", "--priority", "urgent", "--ttl", "1h"];
    served.run(&args, lines).is(2, "{\"count\":3}\n").says("line 3");
    let events = served.replay("t", 4, &[]).objects();
    assert!(events.iter().all(|it| it["priority"] == "urgent" && it["expirytime"].is_string()));
    assert_eq!((&events[2]["data"], &events[3]["n"]), (&5.into(), &7.into()));

    served.say("pub t x --priority first").is(2, "").says("urgent");
    served.say("pub t x --ttl 5").is(2, "").says("30s");
    served.say("pub t x --at tomorrow").is(2, "").says("RFC 3339");
    served.say("pub t x --class nobody").is(2, "").says("nobody");
}

#[test]
fn a_report_counts_subscribers_and_a_class_gives_priority() {
    let served = Served::start();
    served.run(&["apply", "-"], "[classes.alarms]\npriority = 'urgent'\n[subscriptions.s]");
    let answer = served.ask("pub t slow --report");
    assert_eq!(answer["subscribers"], serde_json::json!({"live": 0, "durable": 1}));
    served.ask("pub t fast --class alarms");
    served.say("sub --subscription s --count 2 --body").is(0, "fast\nslow\n");
    let reports = served.replay(answer["feedback"].as_str().unwrap(), 1, &[]).objects();
    assert_eq!(reports[0]["data"]["outcome"], "acknowledged");
}
