//! Explanations, word for word.

use crate::support::{Values, case_lines, check_all, event_from_file, explanation};
use tidings_filter::explain::Explanation;
use tidings_filter::parse;

fn outline(explanation: &Explanation, depth: usize) -> Vec<String> {
    let Explanation { truth, condition, reason, parts } = explanation;
    let dash = if reason.is_empty() { "" } else { " -- " };
    let mut lines = vec![format!("{}{truth:?} {condition}{dash}{reason}", "  ".repeat(depth))];
    lines.extend(parts.iter().flat_map(|part| outline(part, depth + 1)));
    lines
}

#[test]
fn each_condition_is_shown_with_the_value_that_it_met() {
    check_all(include_str!("../cases/explanations.txt").split("\n\n").skip(1), |paragraph| {
        let (set, lines): (Vec<_>, Vec<_>) =
            case_lines(paragraph).partition(|line| line.starts_with("state "));
        let mut states = Values::default();
        set.iter().for_each(|line| states.set_line(&line["state ".len()..]));
        let (event, expr) = (event_from_file(lines[0]), parse(lines[1]).unwrap());
        let found = outline(&explanation(&expr, &event, &states), 0);
        (found == lines[2..]).then_some(()).ok_or(format!("{paragraph}\nis\n{}", found.join("\n")))
    });
}
