//! Draws filters from the values in a set of events, from a fixed seed.
//!
//! A filter takes one event at random, and tests one to three of its fields in ways that this event
//! passes: equality, a set, a threshold or a range. All fields are equally likely, so long as they
//! tell events apart and all three engines can express them: no array on the way, one type
//! throughout, and no text that a-tree's language can't quote.

use crate::portable::{Field, Filter, Kind, Test};
use fastrand::Rng;
use serde_json::Value;
use std::collections::BTreeMap;

const SEED: u64 = 5;

/// A field, with its value in each event that has one.
struct Column<'a> {
    field: Field,
    values: Vec<&'a Value>,
}

/// The filters, and the fields that they name.
pub fn filters(events: &[Value], size: u32) -> (Vec<Field>, Vec<Filter>) {
    let columns = columns(events);
    let mut of_events: Vec<Vec<(usize, &Value)>> =
        events.iter().map(|event| usable(&columns, event)).collect();
    of_events.retain(|values| !values.is_empty());

    let rng = &mut Rng::with_seed(SEED);
    let mut named = Vec::new();
    let mut filters = Vec::new();
    for _ in 0..size {
        let Some(values) = rng.choice(&of_events) else { break };
        let tests = rng.usize(1..=3);
        let mut filter = Filter::new();
        for &(column, value) in rng.choose_multiple(values, tests) {
            let field = named.iter().position(|known| *known == column).unwrap_or_else(|| {
                named.push(column);
                named.len() - 1
            });
            filter.push((field, columns[column].test(value, rng)));
        }
        filters.push(filter);
    }
    (named.into_iter().map(|column| columns[column].field.clone()).collect(), filters)
}

/// The values of an event that a filter may be drawn from, each with its column.
fn usable<'a>(columns: &[Column<'_>], event: &'a Value) -> Vec<(usize, &'a Value)> {
    let values =
        columns.iter().map(|column| column.field.find(event).filter(|value| literal(value)));
    values.enumerate().filter_map(|(column, value)| Some((column, value?))).collect()
}

/// Whether every engine has a literal for the value.
fn literal(value: &Value) -> bool {
    let awkward = |letter: char| letter.is_control() || matches!(letter, '\'' | '"' | '\\');
    !value.is_null() && !value.as_str().is_some_and(|text| text.contains(awkward))
}

fn columns(events: &[Value]) -> Vec<Column<'_>> {
    let mut places = BTreeMap::new();
    for event in events {
        gather(event, &mut Vec::new(), &mut places);
    }
    let column = |(keys, mut values): (Vec<&str>, Vec<_>)| {
        let kind = kind(&values)?;
        values.retain(|value| literal(value));
        let field = Field { keys: keys.into_iter().map(String::from).collect(), kind };
        values.iter().any(|value| *value != values[0]).then_some(Column { field, values })
    };
    places.into_iter().filter_map(column).collect()
}

/// Notes every value but null under the keys that lead to it, without entering arrays.
fn gather<'a>(
    value: &'a Value,
    keys: &mut Vec<&'a str>,
    places: &mut BTreeMap<Vec<&'a str>, Vec<&'a Value>>,
) {
    if !value.is_null() {
        places.entry(keys.clone()).or_default().push(value);
    }
    // quamina takes a dot in a key for a step.
    for (key, member) in
        value.as_object().into_iter().flatten().filter(|(key, _)| !key.contains('.'))
    {
        keys.push(key);
        gather(member, keys, places);
        keys.pop();
    }
}

fn kind(values: &[&Value]) -> Option<Kind> {
    let all = |is: fn(&Value) -> bool| values.iter().all(|value| is(value));
    let kinds = [
        (all(Value::is_boolean), Kind::Boolean),
        (all(Value::is_i64), Kind::Integer),
        (all(Value::is_number), Kind::Decimal),
        (all(Value::is_string), Kind::Text),
    ];
    kinds.into_iter().find_map(|(fits, kind)| fits.then_some(kind))
}

impl Column<'_> {
    /// A test that `value` passes. Any other constants in it come from other events.
    fn test(&self, value: &Value, rng: &mut Rng) -> Test {
        let other = |rng: &mut Rng| self.values[rng.usize(..self.values.len())];
        if let Some(number) = value.as_f64() {
            let bound = other(rng).as_f64().unwrap_or(number);
            return match rng.u8(..3) {
                0 if self.field.kind == Kind::Integer => Test::Equals(number),
                1 => Test::Between(number.min(bound), number.max(bound)),
                _ if bound <= number => Test::AtLeast(bound),
                _ => Test::AtMost(bound),
            };
        }
        if let Some(wanted) = value.as_bool() {
            return Test::Is(wanted);
        }
        let mut values = vec![value];
        if rng.u8(..4) == 0 {
            values.extend([other(rng), other(rng)]);
        }
        let mut texts: Vec<_> =
            values.into_iter().filter_map(Value::as_str).map(String::from).collect();
        texts.sort();
        texts.dedup();
        Test::OneOf(texts)
    }
}
