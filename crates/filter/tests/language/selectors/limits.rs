//! Selectors have the bounds of filters.

use super::selector;
use crate::limits::on_a_small_stack;
use crate::support::{assert_round_trip, truth};
use tidings_event::EventBuf;
use tidings_filter::Truth;
use tidings_filter::limits::{DEPTH_MAX, LIKE_CHARS_MAX, SOURCE_BYTES_MAX};

fn assert_limit(limit: usize, source: impl Fn(usize) -> String) {
    let sample = source(2);
    assert_eq!(selector(&source(limit)).err(), None, "{sample}");
    let fault = selector(&source(limit + 1)).expect_err(&sample);
    assert!(fault.message.contains("limit of"), "{sample}: {fault}");
}

#[test]
fn every_kind_of_nesting_goes_128_deep_and_no_further() {
    on_a_small_stack(|| {
        for (before, open, middle, close, after) in [
            ("", "(", "x = 1", ")", ""),
            ("", "NOT ", "x", "", ""),
            ("", "NOT (", "x = 1", ")", ""),
            ("", "x = 1 OR x = 2 AND NOT (", "x = 1", ")", ""),
            ("", "x OR x AND FALSE = (", "x", ")", ""),
            ("1 = ", "- ", "x", "", ""),
            ("1 = ", "1 + (", "x", ")", ""),
            ("x", "", "", " + x", " = 1"),
        ] {
            let nest = |n| format!("{before}{}{middle}{}{after}", open.repeat(n), close.repeat(n));
            assert_limit(DEPTH_MAX, nest);
            assert!(selector(&nest(10_000)).is_err());
            let expr = selector(&nest(DEPTH_MAX)).unwrap();
            assert_eq!(truth(&expr, &EventBuf::default()), Truth::Unknown, "{}", nest(2));
            assert_round_trip(&expr);
        }
        let deepest = "x OR x AND NOT x BETWEEN 1 AND 1 + 1 * (".repeat(1000);
        assert!(selector(&deepest).unwrap_err().message.contains("limit of 128"));
        let deepest = "x OR x AND x BETWEEN 1 AND 1 + 1 * (".repeat(1000);
        assert!(selector(&deepest).unwrap_err().message.contains("limit of 128"));
    });
}

#[test]
fn sizes_are_bounded() {
    assert_limit(SOURCE_BYTES_MAX - 6, |n| format!("x = '{}'", "a".repeat(n)));
    assert_limit(LIKE_CHARS_MAX, |n| format!("x LIKE '{}'", "é".repeat(n)));
    assert_limit(LIKE_CHARS_MAX, |n| format!("x LIKE '{}' ESCAPE '!'", "!".repeat(n)));
}

/// Nothing is timed: in quadratic time, any of these would take hours.
#[test]
fn selectors_of_the_greatest_size_parse_in_linear_time() {
    let fill = |head: &str, piece: &str, tail: &str| {
        let count = (SOURCE_BYTES_MAX - head.len() - tail.len()) / piece.len();
        selector(&format!("{head}{}{tail}", piece.repeat(count)))
    };
    for (head, piece, tail) in [
        ("", "customer = 1 OR ", "x"),
        ("", "(a > 1) = (b > 1) AND ", "x"),
        ("x IN (", "'abcdef', ", "'z')"),
        ("x = ", "0_", "1"),
    ] {
        assert_eq!(fill(head, piece, tail).err(), None, "{piece}");
    }
    for piece in ["1e+", "0x1p-", "(", "x "] {
        assert!(fill("", piece, "").is_err(), "{piece}");
    }
}
