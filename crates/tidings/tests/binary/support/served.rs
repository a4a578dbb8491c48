//! A server of a test's own, and commands that are run against it.

use super::{Finished, Running, command, json};
use tempfile::TempDir;

/// `tidings serve`, on a free port.
pub struct Served {
    /// `127.0.0.1:PORT`
    pub address: String,
    pub process: Running,
    /// Its working directory, and so where its data goes by default.
    pub folder: TempDir,
}

impl Served {
    pub fn start() -> Self {
        Self::start_in(TempDir::new().unwrap(), &[])
    }

    pub fn start_in(folder: TempDir, options: &[&str]) -> Self {
        Self::start_by(command(&[&["serve", "--listen", "127.0.0.1:0"], options].concat()), folder)
    }

    pub fn start_by(mut command: std::process::Command, folder: TempDir) -> Self {
        let process = Running::start(command.current_dir(&folder));
        let line = process.until_it_says("http://127.0.0.1:");
        let (_, rest) = line.split_once("http://127.0.0.1:").unwrap();
        let port: String = rest.chars().take_while(char::is_ascii_digit).collect();
        Self { address: format!("127.0.0.1:{port}"), process, folder }
    }

    /// Kills it without warning, and starts it again on the same data and another port.
    pub fn crash(mut self) -> Self {
        self.process.kill();
        Self::start_in(self.folder, &[])
    }

    /// A path in its working directory.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().into()
    }

    pub fn api(&self) -> tidings_client::Api {
        tidings_client::Api::new(&self.client_settings())
    }

    /// Runs a command whose arguments have no spaces in them.
    pub fn say(&self, line: &str) -> Finished {
        self.run(&line.split(' ').collect::<Vec<_>>(), "")
    }

    /// The one line of JSON that a command prints.
    #[track_caller]
    pub fn ask(&self, line: &str) -> serde_json::Value {
        let [object] = self.say(line).objects().try_into().unwrap();
        object
    }

    pub fn client_settings(&self) -> tidings_client::Server {
        tidings_client::Server::new(&self.address).unwrap()
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(command(args).env("TIDINGS_SERVER", format!("http://{}", self.address)))
    }

    pub fn run(&self, args: &[&str], input: impl AsRef<[u8]>) -> Finished {
        self.spawn(args).finish_with(input.as_ref())
    }

    /// Publishes a body with `tidings pub`, and gives the answer.
    #[track_caller]
    pub fn publish(&self, args: &[&str]) -> serde_json::Value {
        let finished = self.run(&[&["pub"], args].concat(), "");
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
        json(&finished.stdout)
    }

    /// Prints the first `count` events on a topic with `tidings sub`.
    pub fn replay(&self, topic: &str, count: usize, options: &[&str]) -> Finished {
        let args = ["sub", topic, "--from", "earliest", "--count", &count.to_string()];
        self.run(&[&args, options].concat(), "")
    }
}
