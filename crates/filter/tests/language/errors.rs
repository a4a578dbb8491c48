//! A refused filter is told where, why, and how to mend it.

use crate::support::{case_lines, check_all};
use tidings_event::Place;
use tidings_filter::{Expr, SyntaxError, parse};

#[test]
fn each_error_has_its_place_and_hint() {
    check_errors(include_str!("../cases/errors.txt"), parse);
}

pub fn check_errors(cases: &str, parse: fn(&str) -> Result<Expr, SyntaxError>) {
    check_all(case_lines(cases), |line| {
        let [marked, message, hint] = line.split(" ## ").collect::<Vec<_>>().try_into().unwrap();
        let source = marked.replace(['«', '»'], "");
        let fault = parse(&source).err().ok_or(format!("{marked}\n  is accepted"))?;
        let mut found = source.clone();
        found.insert(fault.span.end, '»');
        found.insert(fault.span.start, '«');
        let column = 1 + marked.chars().take_while(|c| *c != '«').count();
        let is_right = found == marked
            && fault.place == Place { line: 1, column }
            && fault.message.contains(message)
            && fault.hint.contains(hint);
        is_right.then_some(()).ok_or(format!("{line}\n  {found} ## {fault}"))
    });
}

#[test]
fn an_error_on_a_later_line_is_shown_under_that_line() {
    let source = "a = 1 AND\r\n\tgröße LIEK 'x'";
    let fault = parse(source).unwrap_err();
    assert!(fault.to_string().contains("at line 2, column 8 of the filter"), "{fault}");
    assert_eq!(fault.excerpt(source), (" größe LIEK 'x'".into(), "       ^^^^".into()));
}

#[test]
fn an_excerpt_of_a_long_line_keeps_the_fault_in_view() {
    let source = format!("{0}x === 1 AND {0}true", "a = 1 AND ".repeat(100));
    let (line, carets) = parse(&source).unwrap_err().excerpt(&source);
    assert!(line.len() <= 100);
    assert_eq!(&line[carets.find('^').unwrap()..carets.len()], "===");
}
