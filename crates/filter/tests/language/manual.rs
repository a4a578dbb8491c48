//! Every example in `docs/filters.md` does what the page says.

use crate::support::{Values, check_all, event_from_file, truth_with};
use tidings_filter::parse;

const MANUAL: &str = include_str!("../../../../docs/filters.md");

/// The lines of each fenced block, with its language.
fn block_lines() -> impl Iterator<Item = (&'static str, &'static str)> {
    MANUAL.split("\n```").skip(1).step_by(2).flat_map(|block| {
        let (language, text) = block.split_once('\n').unwrap();
        text.lines().map(move |line| (language, line))
    })
}

/// Each filter's comment starts with its truth on the event shown last, or with `refused`.
/// A block of `text` has topics and their states.
#[test]
fn each_filter_has_the_truth_that_its_comment_gives() {
    let (mut text, mut is_complete) = (String::new(), false);
    let mut states = Values::default();
    check_all(block_lines(), |(language, line)| {
        if language == "text" {
            states.set_line(line);
            return Ok(());
        }
        if language != "sql" {
            assert!(matches!(language, "json" | "xml"), "a block of {language} goes untested");
            if std::mem::take(&mut is_complete) {
                text.clear();
            }
            text.extend([line, "\n"]);
            return Ok(());
        }
        is_complete = true;
        let (filter, comment) = line.split_once(" -- ").ok_or(format!("{line}: no comment"))?;
        let found = match parse(filter) {
            Ok(expr) => {
                format!("{:?}", truth_with(&expr, &event_from_file(&text), &states)).to_lowercase()
            }
            Err(_) => "refused".into(),
        };
        comment.starts_with(&found).then_some(()).ok_or(format!("{line}\n  is {found}"))
    });
}
