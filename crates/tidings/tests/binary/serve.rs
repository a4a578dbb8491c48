//! `tidings serve`: its folder, its settings and its greeting.

use crate::support::{Running, Served, command, saved_texts};
use std::fs;
use tempfile::TempDir;

fn refusal(folder: &TempDir, options: &[&str]) -> crate::support::Finished {
    let args = [&["serve", "--listen", "127.0.0.1:0"], options].concat();
    Running::start(command(&args).current_dir(folder)).finish()
}

#[test]
fn the_greeting_says_what_is_really_kept_and_where() {
    let served = Served::start();
    assert!(served.process.until_it_says("Its data is in").ends_with("tidings-data\n"));
    served.process.until_it_says("for 7d, or up to 1GiB");
    served.say("channels add ** --retention 36h --max-size 5MB").is(0, "");
    let served = served.crash();
    served.process.until_it_says("for 1d12h, or up to 5MB");
    served.say("channels add ** --template volatile").is(0, "");
    served.crash().process.until_it_says("is volatile");
}

#[test]
fn a_folder_that_is_in_use_or_no_folder_is_refused_by_name() {
    let served = Served::start();
    refusal(&served.folder, &[]).is(2, "").says("tidings-data").says("in use");
    fs::write(served.path("plain"), "").unwrap();
    refusal(&served.folder, &["--data", "plain"]).is(2, "").says("plain");
    served.ask("pub t still-served");
}

#[test]
fn a_settings_file_reads_the_same_however_it_is_saved_and_flags_win() {
    let text = "# Für Köln\nlisten = 'nonsense'\nname = 'cologne'\ndata = 'dätä'\nvolatile_memory = 4096\n";
    for (form, bytes) in saved_texts(text) {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("etc")).unwrap();
        fs::write(folder.path().join("etc/t.toml"), bytes).unwrap();
        let served = Served::start_in(folder, &["--config", "etc/t.toml"]);
        served.ask("pub t x");
        assert_eq!(served.replay("t", 1, &[]).objects()[0]["source"], "/tidings/cologne", "{form}");
        assert!(fs::exists(served.path("etc/dätä")).unwrap(), "{form}");
    }
}

#[test]
fn a_key_is_forgotten_after_the_window_that_is_set() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("t.toml"), "idempotency_window = '1ms'").unwrap();
    let served = Served::start_in(folder, &["--config", "t.toml"]);
    let publish = || served.ask("pub t x --idempotency-key k")["id"].clone();
    let first = publish();
    assert!((0..10_000).any(|_| publish() != first));
}

#[test]
fn a_fault_in_the_settings_has_its_line_and_starts_nothing() {
    let folder = TempDir::new().unwrap();
    for (line, cause) in [
        (&b"lisen = 'x'"[..], "no key `lisen`"),
        (b"idempotency_window = 24", "duration"),
        (b"idempotency_memory = 'lots'", "size"),
        (b"log_format = true", "must be a string"),
        (b"name = a b", "not TOML"),
        (b"name = 'K\xf6ln'", "not UTF-8"),
        (b"[channels.a]", "tidings apply"),
    ] {
        fs::write(folder.path().join("t.toml"), [b"\n\n", line].concat()).unwrap();
        refusal(&folder, &["--config", "t.toml"]).is(2, "").says("t.toml: line 3: ").says(cause);
    }
    refusal(&folder, &["--config", "none.toml"]).is(2, "").says("can't read none.toml");
    assert!(!folder.path().join("tidings-data").exists());
}

#[test]
#[cfg(unix)]
fn a_limit_on_file_size_refuses_a_publish_and_spares_the_server() {
    let mut shell = std::process::Command::new("sh");
    let script = "ulimit -f 8192 && exec \"$0\" serve --listen 127.0.0.1:0";
    shell.args(["-c", script, crate::support::BINARY]).env_remove("TIDINGS_ADMIN_TOKEN");
    let served = Served::start_by(shell, TempDir::new().unwrap());
    served.ask("pub t kept");
    let large = format!("\"{}\"\n", "x".repeat(12 << 20));
    served.run(&["pub", "t", "--file", "-"], large).is(2, "{\"count\":0}\n");
    served.replay("t", 1, &["--body"]).is(0, "kept\n");
}
