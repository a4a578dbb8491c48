//! One spelling of each parsed pattern, which leaves nothing implied: every step is in parentheses, and
//! has its own key. So a case can show how a pattern was read.

use tidings_event::time::{SignedDuration, format_duration};
use tidings_filter::pattern::{
    Aggregate, Form, Function, NodeId, Pattern, Reading, Schedule, Watch,
};
use tidings_filter::{Expr, Path, Query, parse_query};

pub fn pattern(source: &str) -> Result<Pattern, String> {
    match parse_query(source).map_err(|fault| format!("{source}\n  {fault}"))? {
        Query::Pattern(pattern) => Ok(pattern),
        Query::Filter(_) => Err(format!("{source}\n  is a filter")),
    }
}

/// Its spelling, once that has been seen to parse back to the same.
pub fn spelled(source: &str) -> Result<String, String> {
    let first = pattern(source)?;
    let text = spell(&first, first.nodes.len() - 1);
    let again = pattern(&text).map_err(|fault| format!("{source}\n  is spelled {fault}"))?;
    let is_same = meaning(first) == meaning(again);
    is_same.then_some(text.clone()).ok_or(format!("{source}\n  is not the same as {text}"))
}

/// All but how it was written, and the names that nothing reads.
fn meaning(mut pattern: Pattern) -> String {
    for node in &mut pattern.nodes {
        (node.span, node.text) = Default::default();
        if let Form::Over { aggregates, .. } = &mut node.form {
            aggregates.iter_mut().for_each(|aggregate| aggregate.text.clear());
        }
    }
    let relations = format!("{:?}", Vec::from_iter(pattern.watches.iter().map(|it| &it.relation)));
    pattern.names.retain(|(name, _)| relations.contains(&format!("Earlier(({name:?}")));
    pattern.names.sort_by(|a, b| a.0.cmp(&b.0));
    format!("{pattern:?}")
}

fn duration(micros: &i64) -> String {
    format_duration(SignedDuration::from_micros(*micros))
}

/// `BY` and `WHERE`.
fn ending(watch: &Watch, only: &[Expr]) -> String {
    let fields: Vec<_> = watch.key.iter().map(Path::to_string).collect();
    let by = if fields.is_empty() { String::new() } else { format!(" BY {}", fields.join(", ")) };
    if only.is_empty() { by } else { format!("{by} WHERE {}", Expr::all(only.to_vec())) }
}

/// The conditions that all of these end with, as a `WHERE` leaves them.
fn shared(watches: &[Watch]) -> &[Expr] {
    let first = watches[0].filter.conditions();
    let mut endings = (0..=first.len()).map(|skipped| &first[skipped..]);
    endings.find(|end| watches.iter().all(|it| it.filter.conditions().ends_with(end))).unwrap()
}

fn own(watch: &Watch, shared: &[Expr]) -> Expr {
    Expr::all(watch.filter.conditions().strip_suffix(shared).unwrap().to_vec())
}

fn aggregate(aggregate: &Aggregate, watch: &Watch, shared: &[Expr]) -> String {
    let name = match aggregate.function {
        Function::Count => "COUNT",
        Function::Sum => "SUM",
        Function::Average => "AVG",
        Function::Minimum => "MIN",
        Function::Maximum => "MAX",
    };
    match &watch.reading {
        Some(Reading::Amount(amount)) => format!("{name}({amount})"),
        _ => format!("{name}({})", own(watch, shared)),
    }
}

/// A name stands for some watches, so it goes on the outermost step that has just those.
fn step(pattern: &Pattern, id: NodeId) -> String {
    let watches = &pattern.nodes[id].watches;
    let later = &pattern.nodes[id + 1..pattern.nodes.len() - 1];
    let around = later.iter().filter(|it| it.watches == *watches).count();
    let name = pattern.names.iter().filter(|(_, named)| named == watches).nth_back(around);
    let name = name.map(|(name, _)| format!(" AS {name}")).unwrap_or_default();
    let is_condition = matches!(pattern.nodes[id].form, Form::Condition);
    format!("({}){}", spell(pattern, id), if is_condition { "" } else { &name })
}

fn spell(pattern: &Pattern, id: NodeId) -> String {
    let watches = &pattern.watches[pattern.nodes[id].watches.clone()];
    let (watch, shared) = (&watches[0], shared(watches));
    let step = |id: &NodeId| step(pattern, *id);
    let steps = |ids: &[NodeId], word| ids.iter().map(step).collect::<Vec<_>>().join(word);
    match &pattern.nodes[id].form {
        Form::Event => {
            let relation = watch.relation.iter().flat_map(Expr::conditions);
            format!("{}{}", Expr::all(shared.iter().chain(relation).cloned()), ending(watch, &[]))
        }
        Form::Condition => format!("{}{}", own(watch, shared), ending(watch, shared)),
        Form::Or(parts) => steps(parts, " OR "),
        Form::Sequence(sequence) => {
            let mut text = step(&sequence.first);
            for stage in &sequence.stages {
                text.extend(stage.unless.iter().map(|id| format!(" WITHOUT {}", step(id))));
                text.extend(stage.next.iter().map(|id| format!(" THEN {}", step(id))));
            }
            let side = if sequence.is_either_side { " EITHER SIDE" } else { "" };
            format!("{text} WITHIN {}{side}", duration(&sequence.window_us))
        }
        Form::With { steps: ids, window_us } => {
            format!("{} WITHIN {}", steps(ids, " WITH "), duration(window_us))
        }
        Form::Times { step: id, count, distinct, window_us } => {
            let distinct =
                distinct.as_ref().map(|it| format!(" DISTINCT {it}")).unwrap_or_default();
            format!("{} TIMES {count}{distinct} WITHIN {}", step(id), duration(window_us))
        }
        Form::For { state, duration_us } => {
            format!("{} FOR {}", step(state), duration(duration_us))
        }
        Form::Over { test, aggregates, window_us } => {
            let mut test = test.to_string();
            for (at, (one, watch)) in aggregates.iter().zip(watches).enumerate().rev() {
                test =
                    test.replace(&format!("aggregate {}", at + 1), &aggregate(one, watch, shared));
            }
            format!("({test}) OVER {}{}", duration(window_us), ending(watch, shared))
        }
        Form::Silence { step: id, duration_us } => {
            format!("SILENCE {} FOR {}", step(id), duration(duration_us))
        }
        Form::Changed => {
            let Some(Reading::Identity(field)) = &watch.reading else { panic!("{watch:?}") };
            format!("CHANGED {field}{}", ending(watch, shared))
        }
        Form::Every(schedule) => {
            let when = match schedule {
                Schedule::Interval(every_us) => duration(every_us),
                Schedule::Calendar(line, zone) => {
                    format!("'{line}' IN '{}'", zone.iana_name().unwrap())
                }
            };
            format!("EVERY {when}{}", ending(watch, &shared[1..]))
        }
    }
}
