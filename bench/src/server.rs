//! A server under test: a child process on one core or on all, on a free loopback port, in an empty folder.

use crate::process::{self, Owned};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const START_PATIENCE: Duration = Duration::from_secs(120);
const LOG: &str = "log";

#[derive(Debug)]
pub struct Server {
    pub address: SocketAddr,
    /// What requests and connections sign in with.
    pub token: Option<String>,
    // Declared before the folder, so that it ends before that is removed.
    child: Owned,
    folder: Folder,
    command: Command,
}

#[derive(Debug)]
struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Server {
    pub fn tidings(binary: &Path, core: Option<u32>) -> Result<Self> {
        Self::serve(binary, &[], core)
    }

    /// Tidings with sign-in, used as its operator.
    pub fn guarded(binary: &Path, core: u32) -> Result<Self> {
        let mut server = Self::serve(binary, &["--sign-in"], Some(core))?;
        let token = |server: &Self| {
            server.log().lines().find_map(|line| Some(line.split_once("TIDINGS_TOKEN=")?.1.into()))
        };
        server.wait_until(|server| token(server).is_some())?;
        server.token = token(&server);
        Ok(server)
    }

    fn serve(binary: &Path, flags: &[&str], core: Option<u32>) -> Result<Self> {
        let binary = binary
            .canonicalize()
            .with_context(|| format!("there is no {}; bench/run builds it", binary.display()))?;
        let address = free_address()?;
        let listen = ["serve", "--listen", &address.to_string()];
        Self::start(&binary, &[&listen, flags].concat(), address, core)
    }

    pub fn nats(core: u32) -> Result<Self> {
        let address = free_address()?;
        let arguments =
            ["--addr", &address.ip().to_string(), "--port", &address.port().to_string()];
        Self::start(Path::new("nats-server"), &arguments, address, Some(core))
    }

    /// Redis, syncing before each answer, and spared the snapshots and rewrites that would slow it.
    pub fn redis(core: u32) -> Result<Self> {
        let address = free_address()?;
        let (host, port) = (address.ip().to_string(), address.port().to_string());
        let settings = [
            ["--bind", &host],
            ["--port", &port],
            ["--appendonly", "yes"],
            ["--appendfsync", "always"],
            ["--save", ""],
            ["--auto-aof-rewrite-percentage", "0"],
        ];
        Self::start(Path::new("redis-server"), settings.as_flattened(), address, Some(core))
    }

    fn start(
        program: &Path,
        arguments: &[&str],
        address: SocketAddr,
        core: Option<u32>,
    ) -> Result<Self> {
        // Not the system's folder for temporary files, which is often in memory.
        let name = format!("target/servers/{}-{}", std::process::id(), address.port());
        let folder = Folder(Path::new(env!("CARGO_MANIFEST_DIR")).join(name));
        fs::create_dir_all(&folder.0)?;
        let log = File::create(folder.0.join(LOG))?;
        // taskset becomes the program, so the child's id is the server's.
        let mut command = Command::new(if core.is_some() { Path::new("taskset") } else { program });
        if let Some(core) = core {
            command.args(["-c", &core.to_string()]).arg(program);
        }
        command.args(arguments).current_dir(&folder.0).stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        let child = Owned(command.spawn().context("cannot run taskset; it comes with util-linux")?);
        let mut server = Self { address, token: None, child, folder, command };
        server.wait_until(|server| TcpStream::connect(server.address).is_ok())?;
        Ok(server)
    }

    fn wait_until(&mut self, is_ready: impl Fn(&Self) -> bool) -> Result<()> {
        let start = Instant::now();
        while !is_ready(self) {
            if self.child.0.try_wait()?.is_some() || start.elapsed() > START_PATIENCE {
                bail!("{:?} did not start. It said:\n{}", self.command, self.log());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Kills Tidings, starts it on the same folder, and gives the time until it answers.
    pub fn crash_and_restart(&mut self) -> Result<Duration> {
        self.child.0.kill()?;
        self.child.0.wait()?;
        let start = Instant::now();
        self.child = Owned(self.command.spawn()?);
        self.wait_until(|server| server.request("GET", "/healthz", "").is_ok())?;
        Ok(start.elapsed())
    }

    /// One HTTP request to Tidings, which must succeed.
    pub fn request(&self, method: &str, path: &str, body: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.request_text(method, path, body)?)?)
    }

    pub fn metric(&self, name: &str) -> Result<u64> {
        let (text, start) = (self.request_text("GET", "/metrics", "")?, format!("tidings_{name} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&start));
        Ok(value.with_context(|| format!("there is no metric {name}"))?.parse()?)
    }

    fn request_text(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let mut stream = TcpStream::connect(self.address)?;
        let (host, length) = (self.address, body.len());
        let sign_in = authorization(self.token.as_deref());
        let head = format!(
            "{method} {path} HTTP/1.0\r\nHost: {host}\r\n{sign_in}Content-Length: {length}\r\n\r\n"
        );
        stream.write_all([&head, body].concat().as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let body = answer.split_once("\r\n\r\n").filter(|(head, _)| head.contains(" 200 OK"));
        Ok(body.with_context(|| format!("{method} {path} got:\n{answer}"))?.1.into())
    }

    /// The resident set now, and the greatest that it has been.
    pub fn memory_bytes(&self) -> Result<(u64, u64)> {
        Ok((process::resident_bytes(self.child.0.id())?, process::peak_bytes(self.child.0.id())?))
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        process::cpu_time(self.child.0.id())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.0.join(LOG)).unwrap_or_default()
    }
}

/// The header's line, or nothing.
pub fn authorization(token: Option<&str>) -> String {
    token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default()
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Such as `nats-server 2.9.10`.
pub fn version(program: &str) -> Result<String> {
    let output = Command::new(program)
        .arg("--version")
        .output()
        .with_context(|| format!("cannot run {program}; bench/run installs it"))?;
    ensure!(output.status.success(), "{program} --version failed");
    let text = String::from_utf8_lossy(&output.stdout);
    let number =
        text.split([' ', '=', 'v']).find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    Ok(format!("{program} {}", number.unwrap_or_default().trim()))
}
