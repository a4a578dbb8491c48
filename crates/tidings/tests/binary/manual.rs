//! Runs the examples in `docs/cli.md`, in order and against one server.

use crate::support::{BINARY, ROOT, Running, Served};
use std::path::Path;
use std::process::Command;

/// Whether `text` is `pattern`, in which `…` stands for anything.
fn fits(text: &str, pattern: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('…') else { return text == pattern };
    text.strip_prefix(start)
        .is_some_and(|rest| rest.char_indices().any(|(at, _)| fits(&rest[at..], pattern)))
}

#[test]
#[cfg(unix)]
fn the_examples_print_what_the_manual_says() {
    let served = Served::start();
    let folder = Path::new(BINARY).parent().unwrap().display();
    let search_path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let blocks = include_str!("../../../../docs/cli.md").split("```console\n").skip(1);
    let blocks = blocks.map(|rest| rest.split_once("```").unwrap().0);
    for example in blocks.flat_map(|block| block.split("$ ").skip(1)) {
        let (line, expected) = example.split_once('\n').unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(ROOT).env_remove("TIDINGS_TOKEN");
        shell.env("PATH", &search_path).env("TIDINGS_SERVER", &served.address);
        let finished = Running::start(&mut shell).finish();
        assert!(fits(&finished.stdout, expected), "{line}: {finished:?}");
    }
}
