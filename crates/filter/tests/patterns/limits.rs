//! The largest patterns are accepted, and the next larger are refused by name.

use crate::spelling::pattern;
use tidings_filter::limits::{
    DEPTH_MAX, KEY_FIELDS_MAX, PATTERN_DEPTH_MAX, TIMES_MAX, WATCHES_MAX,
};

/// Far past the limit it must be refused too, before it can exhaust the stack.
#[track_caller]
fn check(most: usize, source: impl Fn(usize) -> String) {
    pattern(&source(most)).unwrap();
    for count in [most + 1, most + 10_000] {
        let fault = pattern(&source(count)).unwrap_err();
        let reason = fault.lines().last().unwrap();
        assert!(reason.contains("the limit of"), "{count}: {reason}");
    }
}

#[test]
fn filters_are_counted() {
    let list = |part, between, count| vec![part; count].join(between);
    check(WATCHES_MAX, |count| format!("{} WITHIN 1m", list("(a = 1)", " THEN ", count)));
    check(WATCHES_MAX / 2, |count| list("(a = 1) FOR 1m", " OR ", count));
    check(WATCHES_MAX, |count| format!("({}) OVER 1m", list("SUM(a) > 1", " AND ", count)));
}

#[test]
fn nesting_is_bounded_with_or_without_parentheses() {
    let around = |count, before: &str, inner: &str, after: &str| {
        format!("{}{inner}{}", before.repeat(count), after.repeat(count))
    };
    check(PATTERN_DEPTH_MAX, |count| around(count, "", "(a = 1)", " TIMES 2 WITHIN 1m"));
    check(PATTERN_DEPTH_MAX, |count| around(count, "(", "a = 1", ") FOR 1m"));
    check(PATTERN_DEPTH_MAX, |count| around(count, "SILENCE (", "a = 1", ") FOR 1m"));
    check(PATTERN_DEPTH_MAX, |count| around(count, "(b = 1) THEN (", "a = 1", ") WITHIN 1m"));
    check(PATTERN_DEPTH_MAX, |count| {
        format!("(b = 1) THEN ({}) WITHIN 1m", around(count - 1, "", "(a = 1)", " FOR 1m"))
    });

    let deepest = around(DEPTH_MAX, "(", "a = 1", ")");
    pattern(&around(PATTERN_DEPTH_MAX, "(b = 1) THEN (", &deepest, ") WITHIN 1m")).unwrap();
}

#[test]
fn keys_counts_and_durations_are_bounded() {
    check(KEY_FIELDS_MAX, |count| {
        format!("CHANGED a BY {}", Vec::from_iter((0..count).map(|at| format!("k{at}"))).join(", "))
    });
    check(TIMES_MAX, |count| format!("(a = 1) TIMES {count} WITHIN 1m"));
    check(36_500, |days| format!("(a = 1) FOR {days}d"));
}
