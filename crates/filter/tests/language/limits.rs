//! Each bound: the last filter that fits is accepted, and the next is refused.

use crate::support::{event_from_file, truth};
use tidings_filter::limits::{
    COMBINATIONS_MAX, DEPTH_MAX, LIKE_CHARS_MAX, REGEXES_MAX, SOURCE_BYTES_MAX, STATES_MAX,
};
use tidings_filter::{Truth, parse};

fn assert_limit(limit: usize, filter: impl Fn(usize) -> String) {
    let sample = filter(2);
    assert_eq!(parse(&filter(limit)).err(), None, "{sample}");
    let fault = parse(&filter(limit + 1)).expect_err(&sample);
    assert!(fault.message.contains("limit of"), "{sample}: {fault}");
}

/// The stack of a tokio worker. Frames are largest in a debug build, which is what tests are.
pub fn on_a_small_stack(work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
}

#[test]
fn every_kind_of_nesting_goes_128_deep_and_no_further() {
    on_a_small_stack(|| {
        let event = event_from_file(&format!("{}1{}", r#"{"a":"#.repeat(128), "}".repeat(128)));
        for (before, open, middle, close, after) in [
            ("", "(", "x = 1", ")", ""),
            ("", "NOT ", "x = 1", "", ""),
            ("", "NOT (", "x = 1", ")", ""),
            ("", "x = 1 OR x = 2 AND NOT (", "x = 1", ")", ""),
            ("", "ANY a (", "x = 1", ")", ""),
            ("", "x = 1 OR x = 2 AND NOT ANY a (", "x = 1", ")", ""),
            ("1 = ", "(", "x", ")", ""),
            ("1 = ", "- ", "x", "", ""),
            ("1 = ", "1 + (", "x", ")", ""),
            ("x", "", "", " + x", " = 1"),
            ("1 = ", "DISTANCE(x, x, x, ", "x", ")", ""),
        ] {
            let nest = |n| format!("{before}{}{middle}{}{after}", open.repeat(n), close.repeat(n));
            assert_limit(DEPTH_MAX, nest);
            assert!(parse(&nest(10_000)).is_err());
            let expr = parse(&nest(DEPTH_MAX)).unwrap();
            assert_ne!(truth(&expr, &event), Truth::True, "{}", nest(2));
            assert_eq!(parse(&expr.to_string()).unwrap().to_string(), expr.to_string());
        }
        let path = |steps| format!("{} = 1", vec!["a"; steps].join("."));
        assert_limit(DEPTH_MAX, path);
        assert_eq!(truth(&parse(&path(DEPTH_MAX)).unwrap(), &event), Truth::True);
    });
}

#[test]
fn the_deepest_calls_of_the_parser_fit_the_stack() {
    on_a_small_stack(|| {
        for open in ["x IN (1, 1 & 1 + 1 * (", "x = 1 OR x = 1 AND NOT (x) BETWEEN 1 & 1 + 1 * ("] {
            assert!(parse(&open.repeat(1000)).unwrap_err().message.contains("limit of 128"));
        }
    });
}

#[test]
fn sizes_and_counts_are_bounded() {
    assert_limit(SOURCE_BYTES_MAX - 6, |n| format!("x = '{}'", "a".repeat(n)));
    assert_limit(LIKE_CHARS_MAX, |n| format!("x LIKE '{}'", "é".repeat(n)));
    assert_limit(REGEXES_MAX, |n| vec!["x MATCHES 'a'"; n].join(" OR "));
    assert_limit(STATES_MAX, |n| {
        (0..n).map(|n| format!("STATE('t/{n}').a = STATE('t/0').b OR ")).collect::<String>()
            + "x = 1"
    });
    assert_limit(64, |n| format!("x IN ({})", vec!["y"; n].join(", ")));
    let fault = parse("x MATCHES '(a{1000}){1000}'").unwrap_err();
    assert!(fault.message.contains("limit of 4 MiB"), "{fault}");
}

#[test]
fn too_many_combinations_of_elements_are_unknown() {
    let ones = |count| vec!["1"; count].join(",");
    let event = |a, b| event_from_file(&format!(r#"{{"a":[{}],"b":[{}]}}"#, ones(a), ones(b)));
    let expr = parse("a = b").unwrap();
    assert_eq!(truth(&expr, &event(100, COMBINATIONS_MAX / 100)), Truth::True);
    assert_eq!(truth(&expr, &event(101, COMBINATIONS_MAX / 100)), Truth::Unknown);
    assert_eq!(truth(&expr, &event(1, COMBINATIONS_MAX + 1)), Truth::True);
}

/// Nothing is timed: in quadratic time, any of these would take hours.
#[test]
fn filters_of_the_greatest_size_parse_in_linear_time() {
    let fill = |head: &str, piece: &str, tail: &str| {
        let count = (SOURCE_BYTES_MAX - head.len() - tail.len()) / piece.len();
        parse(&format!("{head}{}{tail}", piece.repeat(count)))
    };
    let wide_sum = (0..16).fold("x".to_owned(), |sum, _| format!("({sum}+{sum})"));
    for (head, piece, tail) in [
        ("", "customer = 1 OR ", "x = 1"),
        ("", "(customer BETWEEN 1 AND 2) AND ", "x = 1"),
        ("x IN (", "'abcdef', ", "'z')"),
        ("x = '", "''", "'"),
        (&format!("{wide_sum} IN ("), "12345,", "1)"),
    ] {
        assert_eq!(fill(head, piece, tail).err(), None, "{piece}");
    }
    for piece in ["1e+", "1a.1e-", "(", "x "] {
        assert!(fill("", piece, "").is_err(), "{piece}");
    }
}
