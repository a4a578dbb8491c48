//! A body read for some paths equals the whole body on those paths, as paths come and go.

use crate::support::{event, random_json};
use fastrand::Rng;
use tidings_event::body::{Document, Found, Node, PathId, Paths, Value};

/// The values at the end of `keys`, through any arrays, and whether one lay on the way.
fn walk<'a>(node: Node<'a>, keys: &[&str], ends: &mut Vec<Value<'a>>) -> bool {
    if node.is_array() {
        ends.extend(keys.is_empty().then_some(Value::Array));
        node.children().for_each(|element| _ = walk(element, keys, ends));
        return !keys.is_empty();
    }
    match keys {
        [] => {
            ends.push(node.value());
            false
        }
        [key, rest @ ..] => node.member(key).is_some_and(|member| walk(member, rest, ends)),
    }
}

fn check(content_type: &str, names: &[&'static str], body: fn(&mut Rng) -> String) {
    let (mut whole, mut narrow, mut paths) =
        (Document::default(), Document::default(), Paths::default());
    let mut wanted: Vec<(PathId, Vec<&str>)> = Vec::new();
    let mut direct = 0;
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        if wanted.len() > random.usize(0..16) {
            paths.release(wanted.swap_remove(random.usize(..wanted.len())).0);
        } else {
            let keys: Vec<_> =
                (0..random.usize(1..4)).map(|_| *random.choice(names).unwrap()).collect();
            wanted.push((paths.want(keys.iter().copied()), keys));
        }
        let text = body(random);
        let event = event(Some(content_type), text.as_str());
        let whole = whole.read(&event.as_event(), None).unwrap();
        let narrow = narrow.read(&event.as_event(), Some(&paths)).unwrap();
        for (path, keys) in &wanted {
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            let met_array = walk(whole.root(), keys, &mut expected);
            assert_eq!(walk(narrow.root(), keys, &mut found), met_array, "{keys:?} in {text}");
            assert_eq!(found, expected, "{keys:?} in {text}");
            let listed = narrow.paths().iter().filter(|seen| *seen == path).count();
            assert!(listed == 1 || listed == 0 && expected.is_empty(), "{keys:?} in {text}");
            match narrow.find(*path) {
                Found::Nothing => assert_eq!(expected, [], "{keys:?} in {text}"),
                Found::One(node) => {
                    let mut found = Vec::new();
                    walk(node, &[], &mut found);
                    assert_eq!((found, false), (expected, met_array), "{keys:?} in {text}");
                    direct += 1;
                }
                Found::Unsure => {}
            }
        }
    }
    assert!(direct > 100, "only {direct} values were found without a walk");
    wanted.into_iter().for_each(|(path, _)| paths.release(path));
    assert!(paths.is_empty());
}

#[test]
fn in_json() {
    check("application/json", &["a", "b", "c", "é", ""], |random| random_json(random, 4));
}

#[test]
fn in_xml() {
    fn element(random: &mut Rng, depth: u32) -> String {
        let name = random.choice(["a", "b", "n:a"]).unwrap();
        let attributes = random.choice(["", " a='1'", " a=' &lt;' n:a='2' b='3'"]).unwrap();
        let content: String = (0..random.u32(0..4))
            .map(|_| match random.u32(0..if depth == 0 { 1 } else { 3 }) {
                0 => random.choice([" ", "x", "&amp; ", "<![CDATA[<]]>"]).unwrap().to_owned(),
                _ => element(random, depth - 1),
            })
            .collect();
        format!("<{name}{attributes}>{content}</{name}>")
    }
    check("application/xml", &["a", "a", "b", "@a"], |random| element(random, 3));
}

#[test]
fn in_forms() {
    check("application/x-www-form-urlencoded", &["a", "b", "é"], |random| {
        let pair = |_| random.choice(["a=1", "a=x+y", "b=", "%C3%A9=%26", "c=2"]).unwrap();
        (0..3).map(pair).collect::<Vec<_>>().join("&")
    });
}
