//! What makes a whole pattern useless, though each of its parts is sound.

use super::super::Result;
use crate::eval::Scalar;
use crate::pattern::{Aggregate, Form, Function, Node, Pattern, Reading};
use crate::{Comparison, Constant, Expr, Operand, Path, Root, SyntaxError, Test, Truth};
use tidings_event::Number;

pub(super) fn whole(pattern: &Pattern) -> Result<()> {
    let alternatives = pattern.alternatives();
    if alternatives.iter().all(|id| matches!(pattern.nodes[*id].form, Form::Event)) {
        let hint =
            "BY and WHERE go with a form such as THEN, TIMES or FOR; leave them out, or add one";
        return Err(fault(
            &pattern.nodes[alternatives[0]],
            "this is a filter, and not a pattern",
            hint,
        ));
    }
    for (id, node) in pattern.nodes.iter().enumerate() {
        if !matches!(node.form, Form::Or(_)) {
            keys_agree(pattern, node)?;
        }
        if let Some((reason, hint)) = why_never(pattern, id) {
            return Err(fault(node, &format!("this could never fire, since {reason}"), hint));
        }
    }
    if let Some(guard) = pattern.idle_guard(&|watch| watch.filter.may_be_true()) {
        let message = "no event can pass this step, so its WITHOUT could never stop a firing";
        return Err(fault(
            guard,
            message,
            "look for conditions that rule each other out, WHERE included",
        ));
    }
    let can_fire = |id: &usize| pattern.can_fire(*id, &|watch| watch.filter.may_be_true());
    match alternatives.into_iter().find(|id| !can_fire(id)) {
        Some(id) => Err(fault(
            &pattern.nodes[id],
            "this could never fire, since no event can pass one of its steps",
            "look for conditions that rule each other out, WHERE included",
        )),
        None => Ok(()),
    }
}

fn fault(node: &Node, message: &str, hint: &str) -> Box<SyntaxError> {
    SyntaxError::new(node.span.clone(), message, hint)
}

fn keys_agree(pattern: &Pattern, node: &Node) -> Result<()> {
    let watches = &pattern.watches[node.watches.clone()];
    let Some(other) = watches.iter().find(|watch| watch.key.len() != watches[0].key.len()) else {
        return Ok(());
    };
    let (first, second) = (watches[0].key.len(), other.key.len());
    Err(fault(
        node,
        &format!(
            "this could never fire as meant, since one step's key has {first} fields and another's {second}"
        ),
        "give every step a key of as many fields, with its own BY or one at the end",
    ))
}

/// The reason and the hint.
fn why_never(pattern: &Pattern, id: usize) -> Option<(String, &'static str)> {
    let node = &pattern.nodes[id];
    let watches = &pattern.watches[node.watches.clone()];
    let is_key = |path: &Path| watches.iter().all(|watch| watch.key.contains(path));
    let in_key = |path: &Path| (format!("{path} is part of the key"), "take it out of BY");
    match (&node.form, &watches[0].reading) {
        (Form::Changed, Some(Reading::Identity(path))) if is_key(path) => Some(in_key(path)),
        (Form::Times { count: 2.., distinct: Some(path), .. }, _) if is_key(path) => {
            Some(in_key(path))
        }
        (Form::Over { test, aggregates, .. }, _) if !may_pass(test, aggregates) => {
            Some(("no window can pass its test".into(), "a count is a whole number, 0 or more"))
        }
        (Form::For { state, .. }, _) => {
            let form = &pattern.nodes[*state].form;
            (!form.lasts() && !matches!(form, Form::Condition)).then(|| {
                let hint = "FOR takes a filter with no name, a FOR, an OVER or a SILENCE";
                ("what comes before FOR happens at an instant, and doesn't last".into(), hint)
            })
        }
        _ => None,
    }
}

/// Whether a test may be true, by what its plain comparisons say of counts.
fn may_pass(test: &Expr, aggregates: &[Aggregate]) -> bool {
    match test {
        Expr::And(parts) => parts.iter().all(|part| may_pass(part, aggregates)),
        Expr::Or(parts) => parts.iter().any(|part| may_pass(part, aggregates)),
        Expr::Test(Operand::Field(Path { root: Root::Aggregate(at), .. }), test) => {
            let passes = |value| test.check(Scalar::Number(value)) == Truth::True;
            // If any value passes, so does the nearest that it can have to one of these.
            let may_pass_near = |bound: &Constant| match (bound, aggregates[*at].function) {
                (Constant::Number(bound), Function::Count) => {
                    Number::from_f64(bound.to_f64().ceil().max(0.0)).is_some_and(passes)
                }
                (Constant::Number(bound), _) => passes(*bound),
                _ => false,
            };
            match test {
                Test::Compare(Comparison::Equal, bound) | Test::Between(bound, _) => {
                    may_pass_near(bound)
                }
                Test::Compare(comparison, Constant::Number(_)) => {
                    matches!(comparison, Comparison::Greater | Comparison::AtLeast)
                        || aggregates[*at].function != Function::Count
                        || passes(Number::from_integer(0))
                }
                Test::In(set) => set.constants().iter().any(may_pass_near),
                _ => false,
            }
        }
        _ => true,
    }
}
