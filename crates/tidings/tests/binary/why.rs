//! `tidings why`.

use crate::support::{ORDERS, file, path, run, saved_forms};

#[test]
fn every_event_is_explained_and_one_match_is_success() {
    run(&["why", "-n < -1"], "{\"n\":1}\n\n{\"n\":2}").is(
        0,
        "line 1: does not match\n  ✗ -n < -1: n is 1, so -n is -1, needs < -1\n\n\
         line 3: matches\n  ✓ -n < -1: n is 2, so -n is -2\n",
    );
}

#[test]
fn the_reason_names_the_value_and_the_mend() {
    for (filter, event, reason) in [
        ("total > 100", r#"{"total":40}"#, "total is 40, needs > 100"),
        ("totl > 100", r#"{"total":400}"#, "did you mean total?"),
        ("total = 5", r#"{"total":"5"}"#, "it is a string, not a number"),
        ("a.retry-count = 3", r#"{"a":{"retry-count":3}}"#, "did you mean a.`retry-count`?"),
        (
            "a = 1",
            r#"{"specversion":"1.0","datacontenttype":"text/plain","data":"{\"a\":1,}"}"#,
            "no fields, since it is broken JSON at line 1, column 8: a comma comes last",
        ),
        (
            "a = 1",
            r#"{"specversion":"1.0","datacontenttype":"text/plain","data":"{\"a\":1}"}"#,
            "no fields, since it was sent as text/plain",
        ),
        ("a.b > 100", "<a><b>40</b></a>", "a.b is 40, needs > 100"),
    ] {
        let finished = run(&["why", filter], event);
        assert!(finished.status == Some(1) && finished.stdout.contains(reason), "{finished:?}");
    }
}

#[test]
fn files_as_people_save_them_get_the_same_reasons() {
    let reasons = |content: &[u8]| -> Vec<String> {
        let finished = run(&["why", "customer.name = 'Søren Holm'"], content);
        assert_eq!(finished.status, Some(0), "{finished:?}");
        finished.stdout.lines().filter(|line| line.starts_with(' ')).map(Into::into).collect()
    };
    let expected = reasons(ORDERS.as_bytes());
    for (form, content) in saved_forms(ORDERS) {
        assert_eq!(reasons(&content), expected, "{form}");
    }
}

#[test]
fn faults_exit_2() {
    run(&["why", "total >"], "{}").is(2, "").says("hint: ");
    run(&["why", "total > 1"], "{total: 2}").is(2, "").says("line 1");
    run(&["why", "total > 1", "absent.json"], "").is(2, "").says("absent.json");
    run(&["why", "total > 1"], "").is(1, "").says("no event");
}

#[test]
fn with_no_server_every_state_is_absent_and_that_is_said_once() {
    let subscriptions = file(
        r#"{"name":"a","where":"STATE('s') = 1"}
           {"name":"b","where":"NOT EXISTS STATE('t')"}"#,
    );
    for (args, status, shown) in [
        (&["why", "STATE('s').on = true"][..], 1, "the topic 's' has no state"),
        (&["match", "n = 2 AND NOT EXISTS STATE('s')"], 0, r#"{"n":2}"#),
        (&["match", "--subscriptions", path(&subscriptions)], 0, r#"["b"]"#),
    ] {
        let finished = run(args, "{\"n\":1}\n{\"n\":2}");
        assert!(finished.status == Some(status) && finished.stdout.contains(shown), "{finished:?}");
        assert_eq!(finished.stderr.matches("every STATE").count(), 1, "{finished:?}");
    }
    assert_eq!(run(&["why", "state = 1"], "{}").stderr, "");
}
