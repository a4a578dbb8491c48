//! `tidings match`, with a filter and with a file of subscriptions.

use crate::support::{ORDERS, Running, command, file, path, run, saved_forms};

const ORDERS_FILE: &str = "examples/orders.jsonl";
const CLOUD_EVENT: &str = concat!(
    r#"{"specversion":"1.0","id":"a","source":"/s","type":"t","topic":"orders/new","data":{"n":1}}"#,
    "\n"
);

#[test]
fn it_prints_and_exits_as_grep_does() {
    run(&["match", "n > 1"], "{\"n\":1}\n{ \"n\": 2.50 }\n").is(0, "{ \"n\": 2.50 }\n");
    run(&["match", "n > 1"], "{\"n\":1}\n").is(1, "");
    run(&["match", "n > 1", "--count"], "").is(1, "0\n");
    run(&["match", "--count", "total > 800", ORDERS_FILE, "-"], ORDERS).is(0, "4\n");
    run(&["match", "--count", "total > 800", "absent.jsonl", "docs", ORDERS_FILE], "")
        .is(2, "2\n")
        .says("can't read absent.jsonl")
        .says("docs is a directory");
}

#[test]
fn files_as_people_save_them_give_the_same_events() {
    let expected: String =
        ORDERS.split_inclusive('\n').filter(|line| line.contains(r#""eu""#)).collect();
    for (form, content) in saved_forms(ORDERS) {
        let finished = run(&["match", "region = 'eu'", path(&file(content))], "");
        assert_eq!((&*finished.stdout, &*finished.stderr), (&*expected, ""), "{form}");
    }
}

#[test]
fn xml_is_read_in_its_declared_encoding_and_printed_on_one_line() {
    let xml = b"<?xml version='1.0' encoding='ISO-8859-1'?>\r\n<a>\n<b>Z\xfcrich</b></a>\n";
    run(&["match", "a.b = 'Zürich'"], xml)
        .is(0, "<?xml version='1.0' encoding='ISO-8859-1'?> <a> <b>Zürich</b></a>\n");
}

#[test]
fn a_broken_line_is_reported_and_the_rest_is_read() {
    let events = file("{\"n\":1}\n\n{\"n\":\n{\"n\":3}\n");
    run(&["match", "n > 0", path(&events)], "")
        .is(2, "{\"n\":1}\n{\"n\":3}\n")
        .says(&format!("{}: broken JSON at line 3", path(&events)));
}

#[test]
fn a_file_of_another_kind_gets_a_bounded_report() {
    let finished = run(&["match", "n > 0"], "a,b\n".repeat(5000));
    assert_eq!(finished.is(2, "").says("is JSON Lines").stderr.lines().count(), 101);
}

#[test]
fn no_attribute_is_invented() {
    let any = "EXISTS @id OR EXISTS @time OR EXISTS @type OR EXISTS @topic";
    run(&["match", any], "{}").is(1, "");
    run(&["match", "@topic = 'orders/new' AND @id = 'a' AND n = 1"], CLOUD_EVENT)
        .is(0, CLOUD_EVENT);
}

#[test]
fn the_servers_own_topics_are_not_hidden() {
    let gap = CLOUD_EVENT.replace("orders/new", "$tidings/gap");
    run(&["match", "n = 1"], &gap).is(0, &gap);
}

#[test]
fn a_fault_in_the_filter_is_drawn() {
    run(&["match", "a = 1 ADN b = 2"], "")
        .is(2, "")
        .says("\n  a = 1 ADN b = 2\n        ^^^\nhint: ");
    run(&["match", "--cuont", "a = 1"], "").is(2, "").says("no such option");
    run(&["match", "--dialect", "lisp", "a = 1"], "").is(2, "").says("no dialect `lisp`");
}

#[test]
fn a_selector_reads_the_envelope() {
    let select = |selector| run(&["match", "--dialect", "jms", selector, "--count"], CLOUD_EVENT);
    select("JMSType = 't' AND n IS NULL").is(0, "1\n");
    select("n = 1").is(1, "0\n");
    select("n != 1").is(2, "").says("hint: write <>");
}

#[test]
fn a_filter_may_start_with_a_minus() {
    for filter in ["-hours < 0", "-1 < hours"] {
        run(&["match", filter, "--count"], r#"{"hours":2}"#).is(0, "1\n");
    }
}

#[test]
fn a_match_is_printed_while_the_input_is_still_open() {
    let mut running = Running::start(&mut command(&["match", "n = 1"]));
    for ending in ["\n", "\r\n{\"n\":2}\n\n"] {
        running.write(&format!("{{\"n\":1}}{ending}"));
        assert_eq!(running.line(), "{\"n\":1}\n");
    }
}

#[test]
fn a_closed_pipe_is_success() {
    let (_, writer) = std::io::pipe().unwrap();
    let output = command(&["match", "total > 0", ORDERS_FILE]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn each_event_gets_the_names_of_its_subscriptions() {
    let subscriptions = concat!(
        "{\"name\":\"one\",\"where\":\"n = 1\",\"dialect\":\"tidings\"}\n",
        "{\"name\":\"\\\"ö\",\"topic\":\"orders/*\"}\n",
        "{\"name\":\"again\",\"topic\":\"**\",\"where\":\"n = 1\"}\n",
    );
    let events = file(format!("{{\"n\":1}}\n{{\"n\":2}}\n{CLOUD_EVENT}"));
    let expected = "[\"one\",\"again\"]\n[]\n[\"one\",\"\\\"ö\",\"again\"]\n";
    for (_, content) in saved_forms(subscriptions) {
        run(&["match", "--subscriptions", path(&file(content)), path(&events)], "").is(0, expected);
    }
    let subscriptions = file(subscriptions);
    run(&["match", "--subscriptions", path(&subscriptions)], "{}").is(0, "[]\n");
    run(&["match", "--subscriptions", path(&subscriptions)], "nonsense\n{}").is(2, "[]\n");
}

#[test]
fn every_broken_subscription_is_reported() {
    let subscriptions = file(
        r#"{"name":"a"}
{"name":"b","wher":"n = 1"}
{"where":"n = 1"}
{"name":"a"}
{"name":"c","where":"n >"}
{"name":"d","topic":"a//b"}
["e"]"#,
    );
    run(&["match", "--subscriptions", path(&subscriptions)], "{}")
        .is(2, "")
        .says("line 2: unknown field `wher`")
        .says("line 3: missing field `name`\n")
        .says("line 4: the name `a` is taken by line 1")
        .says("line 5: ")
        .says("line 6: the topic `a//b`")
        .says("line 7: a subscription is a JSON object");
    run(&["match", "--subscriptions", "-"], "").is(2, "").says("both");
}
