//! Running the binary, and waiting for what it prints.

mod proxy;
mod served;

pub use proxy::Proxy;
pub use served::Served;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use tempfile::NamedTempFile;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tidings");
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub const ORDERS: &str = include_str!("../../../../../examples/orders.jsonl");
/// Turns a hang into a failure. No test comes near it.
const WAIT_MAX: Duration = Duration::from_secs(120);

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(args).current_dir(ROOT);
    for name in ["TIDINGS_SERVER", "TIDINGS_TOKEN", "TIDINGS_ADMIN_TOKEN"] {
        command.env_remove(name);
    }
    command
}

pub fn run(args: &[&str], input: impl AsRef<[u8]>) -> Finished {
    Running::start(&mut command(args)).finish_with(input.as_ref())
}

pub fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

pub fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

pub fn json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap_or_else(|fault| panic!("{fault}: {text}"))
}

pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_MAX, work).await.expect("the test hangs")
}

/// The same text as editors save it.
pub fn saved_texts(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let mut forms = saved_forms(text);
    forms.retain(|(name, _)| !matches!(*name, "array" | "pretty"));
    forms
}

/// The same JSON Lines as people and their programs save them.
pub fn saved_forms(lines: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = format!("\u{feff}{}", lines.replace('\n', "\r\n"));
    let array = format!("[\n  {}\n]\n", lines.trim_end().replace('\n', ",\n  "));
    let pretty = lines.replace("{\"", "{\n  \"").replace(",\"", ",\n  \"").replace("}\n", "\n}\n");
    vec![
        ("clean", lines.into()),
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("BOM and CRLF", windows.into()),
        ("CR", lines.replace('\n', "\r").into()),
        ("blank lines", format!("\n{}", lines.replace('\n', "\n \n\n")).into()),
        ("no final newline", lines.trim_end().into()),
        ("array", array.into()),
        ("pretty", pretty.into()),
    ]
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn is(&self, status: i32, stdout: &str) -> &Self {
        assert_eq!((self.status, &*self.stdout), (Some(status), stdout), "{}", self.stderr);
        self
    }

    /// Of a command that must have succeeded: each line of its output, as JSON.
    #[track_caller]
    pub fn objects(&self) -> Vec<serde_json::Value> {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout.lines().map(json).collect()
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no {words:?} in {:?}", self.stderr);
        self
    }
}

/// A process, which is killed when this is dropped.
pub struct Running {
    child: Child,
    stdout: mpsc::Receiver<String>,
    stderr: mpsc::Receiver<String>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = lines_of(child.stdout.take().unwrap());
        let stderr = lines_of(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn write(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    /// The next line of standard output, with its line break.
    #[track_caller]
    pub fn line(&self) -> String {
        self.stdout.recv_timeout(WAIT_MAX).expect("no line came")
    }

    /// Waits for a line on standard error that has `words` in it.
    #[track_caller]
    pub fn until_it_says(&self, words: &str) -> String {
        let mut earlier = String::new();
        loop {
            match self.stderr.recv_timeout(WAIT_MAX) {
                Ok(line) if line.contains(words) => return line,
                Ok(line) => earlier += &line,
                Err(_) => panic!("no {words:?} in {earlier:?}"),
            }
        }
    }

    /// Writes the last of its input, and waits for its end.
    pub fn finish_with(mut self, input: &[u8]) -> Finished {
        // A command that fails early doesn't read its input.
        let _ = self.child.stdin.take().unwrap().write_all(input);
        self.finish()
    }

    /// Waits for its end, with its input still open.
    pub fn finish(mut self) -> Finished {
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|lines| {
            std::iter::from_fn(|| match lines.recv_timeout(WAIT_MAX) {
                Err(mpsc::RecvTimeoutError::Timeout) => panic!("the command hangs"),
                line => line.ok(),
            })
            .collect()
        });
        Finished { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

fn lines_of(stream: impl Read + Send + 'static) -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
        while stream.read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
            line.clear();
        }
    });
    lines
}
