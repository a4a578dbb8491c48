//! A server under test: a child process on one core, on a free loopback port, in an empty folder.

use crate::process::{self, Owned};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const START_PATIENCE: Duration = Duration::from_secs(10);
const LOG: &str = "log";

#[derive(Debug)]
pub struct Server {
    pub address: SocketAddr,
    // Declared before the folder, so that it ends before that is removed.
    child: Owned,
    folder: Folder,
}

#[derive(Debug)]
struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Server {
    pub fn tidings(binary: &Path, core: u32) -> Result<Self> {
        let binary = binary
            .canonicalize()
            .with_context(|| format!("there is no {}; bench/run builds it", binary.display()))?;
        let address = free_address()?;
        Self::start(&binary, &["serve", "--listen", &address.to_string()], address, core)
    }

    pub fn nats(core: u32) -> Result<Self> {
        let address = free_address()?;
        let arguments =
            ["--addr", &address.ip().to_string(), "--port", &address.port().to_string()];
        Self::start(Path::new("nats-server"), &arguments, address, core)
    }

    fn start(program: &Path, arguments: &[&str], address: SocketAddr, core: u32) -> Result<Self> {
        let name = format!("tidings-bench-{}-{}", std::process::id(), address.port());
        let path = std::env::temp_dir().join(name);
        fs::create_dir(&path)?;
        let folder = Folder(path);
        let log = File::create(folder.0.join(LOG))?;
        // taskset becomes the program, so the child's id is the server's.
        let child = Command::new("taskset")
            .args(["-c", &core.to_string()])
            .arg(program)
            .args(arguments)
            .current_dir(&folder.0)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("cannot run taskset; it comes with util-linux")?;
        let mut server = Self { address, child: Owned(child), folder };
        let start = Instant::now();
        while TcpStream::connect(address).is_err() {
            if server.child.0.try_wait()?.is_some() || start.elapsed() > START_PATIENCE {
                bail!("{} did not start. It said:\n{}", program.display(), server.log());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(server)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        process::cpu_time(self.child.0.id())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.0.join(LOG)).unwrap_or_default()
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

pub fn nats_version() -> Result<String> {
    let output = Command::new("nats-server")
        .arg("--version")
        .output()
        .context("cannot run nats-server; bench/run installs it")?;
    ensure!(output.status.success(), "nats-server --version failed");
    Ok(String::from_utf8_lossy(&output.stdout).trim().replace(": v", " "))
}
