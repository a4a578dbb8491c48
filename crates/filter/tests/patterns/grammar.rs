//! How patterns are read, and why some are refused.

use crate::spelling::{pattern, spelled};
use tidings_filter::{Query, parse, parse_query};

pub const ACCEPTED: &str = include_str!("../cases/patterns.txt");
pub const REFUSED: &str = include_str!("../cases/pattern_errors.txt");

/// The parts of each line that is neither a comment nor blank.
pub fn cases(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split(" ## ").collect())
}

fn check_all(text: &str, check: impl Fn(&[&str]) -> Result<(), String>) {
    let failures: Vec<_> = cases(text).filter_map(|parts| check(&parts).err()).collect();
    assert!(cases(text).count() > 0, "there are no cases");
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn each_is_read_as_its_case_spells_it() {
    check_all(ACCEPTED, |parts| {
        let (source, expected) = (parts[0], parts[parts.len() - 1]);
        let found = match parse_query(source) {
            Ok(Query::Filter(filter)) if parse(source).as_ref() == Ok(&filter) => "a filter".into(),
            _ => spelled(source)?,
        };
        (found == expected).then_some(()).ok_or(format!("{source}\n  is {found}"))
    });
}

#[test]
fn each_error_has_its_place_and_hint() {
    check_all(REFUSED, |parts| {
        let &[marked, message, hint] = parts else { panic!("{parts:?}") };
        let mut found = marked.replace(['«', '»'], "");
        let fault = parse_query(&found).err().ok_or(format!("{marked}\n  is accepted"))?;
        found.insert(fault.span.end, '»');
        found.insert(fault.span.start, '«');
        let is_right =
            found == marked && fault.message.contains(message) && fault.hint.contains(hint);
        is_right
            .then_some(())
            .ok_or(format!("{marked} ## {message} ## {hint}\n  {found} ## {fault}"))
    });
}

#[test]
fn a_part_is_shown_on_one_line_and_cut_if_it_is_long() {
    let whole = |source: &str| pattern(source).unwrap().nodes.pop().unwrap().text;
    assert_eq!(
        whole("(a = 1)\r\n\n\tTHEN (b = 1)\n WITHIN 1m BY k"),
        "(a = 1) THEN (b = 1) WITHIN 1m"
    );
    let long = whole(&format!("(a = '{}') FOR 1m", "é".repeat(300)));
    assert_eq!((long.chars().count(), long.chars().last()), (201, Some('…')));
}
