//! Public data, seeded JSON, and bodies as `serde_json` values.

use fastrand::Rng;
use serde_json::Value as Json;
use std::io::Write;
use std::path::{Path, PathBuf};
use tidings_event::body::{Document, Node, Value};
use tidings_event::{Event, EventBuf, Origin, Stamp};

/// The name and bytes of each file in a folder of the public data, but for its credits. `None`
/// where that data is absent, which CI doesn't allow.
pub fn data_files(folder: &str) -> Option<Vec<(PathBuf, Vec<u8>)>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(folder);
    let Ok(entries) = folder.read_dir() else {
        assert!(std::env::var_os("CI").is_none(), "{} is absent", folder.display());
        // The test harness would swallow `eprintln!`.
        let _ = writeln!(std::io::stderr(), "skipped: {} is absent", folder.display());
        return None;
    };
    let files: Vec<_> = entries
        .map(|entry| entry.unwrap())
        .filter(|entry| !entry.file_name().to_str().unwrap().starts_with(char::is_uppercase))
        .map(|entry| (entry.path(), std::fs::read(entry.path()).unwrap()))
        .collect();
    assert!(!files.is_empty(), "{} is empty", folder.display());
    Some(files)
}

pub fn event(content_type: Option<&str>, body: impl Into<Vec<u8>>) -> EventBuf {
    let mut event = EventBuf { topic: "t".into(), body: body.into(), ..EventBuf::default() };
    if let Some(content_type) = content_type {
        event.attributes.set_text("datacontenttype", content_type);
    }
    event
}

pub fn origin() -> Origin {
    Origin { source: "/here".into(), id_prefix: "i-".into(), position_prefix: "p.".into() }
}

pub fn stamp(origin: &Origin) -> Stamp<'_> {
    Stamp { origin, number: 7, sequence: 300, time_us: 1_767_225_600_000_001, publisher: None }
}

pub fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

/// A node and all below it. Untyped text that has members too is under the key `#text`.
pub fn to_json(node: Node<'_>) -> Json {
    let members = || node.members().map(|(key, member)| (key.to_owned(), to_json(member)));
    match node.value() {
        Value::Null => Json::Null,
        Value::Bool(holds) => holds.into(),
        Value::Number(number) => serde_json::from_str(&number.to_string()).unwrap(),
        Value::Untyped(text) if members().next().is_some() => {
            members().chain([("#text".into(), text.into())]).collect()
        }
        Value::Text(text) | Value::Untyped(text) => text.into(),
        Value::Object => members().collect(),
        Value::Array => node.children().map(to_json).collect(),
    }
}

/// The fields of a body: an empty object if it has none.
pub fn fields(event: Event<'_>) -> Json {
    let mut document = Document::default();
    let root = document.read(&event, None).map(|body| body.root());
    root.iter().flat_map(|root| root.members()).map(|(key, node)| (key, to_json(node))).collect()
}

/// Few keys, so that they repeat. `\u0061` is `a`.
const KEYS: [&str; 7] = ["a", "b", "c", "\\u0061", "é", "", "a key of more than 16 bytes"];
const PIECES: &str =
    r#"a|é|東京|😀| |0123456789abcde|\n|\"|\\|\/|\b\f\r\t|\u00e9|\u0000|\ud83d\ude00|{[,:"#;
const SCALARS: &str = "null true false 0 -0 -1 12.5 1e3 -2.5E-3 1e+30 0.1 18446744073709551615 \
    -9223372036854775808 9007199254740993";

/// Valid JSON, with all the escapes and white space that the grammar allows.
pub fn random_json(random: &mut Rng, depth: u32) -> String {
    let space = |random: &mut Rng| random.choice(["", "", "", " ", "\n", "\r\n\t"]).unwrap();
    let pick = |random: &mut Rng, all: &'static str, between| {
        random.choice(all.split(between).collect::<Vec<_>>()).unwrap()
    };
    let count = random.usize(0..5);
    let value = match random.u32(0..if depth == 0 { 2 } else { 6 }) {
        0 => pick(random, SCALARS, ' ').into(),
        1 => {
            format!("\"{}\"", String::from_iter((0..2 * count).map(|_| pick(random, PIECES, '|'))))
        }
        2 => {
            let elements: Vec<_> = (0..count).map(|_| random_json(random, depth - 1)).collect();
            format!("[{}{}]", space(random), elements.join(","))
        }
        _ => {
            let member = |_| {
                let (before, key, after) = (space(random), random.choice(KEYS), space(random));
                format!("{before}\"{}\"{after}:{}", key.unwrap(), random_json(random, depth - 1))
            };
            format!("{{{}{}}}", (0..count).map(member).collect::<Vec<_>>().join(","), space(random))
        }
    };
    format!("{}{value}{}", space(random), space(random))
}

/// The text with a few characters dropped, added or changed, or with its end cut off.
pub fn mutate(random: &mut Rng, text: &str, alphabet: &str) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    for _ in 0..random.u32(1..3) {
        let at = random.usize(..=chars.len());
        let end = if random.u32(0..10) == 0 { chars.len() } else { at + random.usize(0..2) };
        let added = random.choice(alphabet.chars().collect::<Vec<_>>()).filter(|_| random.bool());
        chars.splice(at..end.min(chars.len()), added);
    }
    chars.into_iter().collect()
}
