//! What Linux says about a process and the machine, read from `/proc`, and children that end with
//! their owner.

use anyhow::{Context, Result, anyhow, bail, ensure};
use std::fs;
use std::process::{Child, Command};
use std::time::Duration;

/// The unit of the times in `/proc/PID/stat`, which Linux fixes at a hundredth of a second.
const TICK: Duration = Duration::from_millis(10);

/// A child process that is ended when this is dropped.
#[derive(Debug)]
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The value of a `name: value` line.
fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = pairs
        .find(|(key, _)| key.trim() == name)
        .with_context(|| format!("{file} has no `{name}`"))?;
    Ok(value.trim().to_owned())
}

pub fn machine() -> String {
    let model = field("/proc/cpuinfo", "model name").unwrap_or("an unknown processor".into());
    format!("{} cores of {model}", cores().map_or(0, |cores| cores.len()))
}

pub fn resident_bytes(process: u32) -> Result<u64> {
    status_bytes(process, "VmRSS")
}

/// The greatest that the resident set has been.
pub fn peak_bytes(process: u32) -> Result<u64> {
    status_bytes(process, "VmHWM")
}

fn status_bytes(process: u32, name: &str) -> Result<u64> {
    let size = field(&format!("/proc/{process}/status"), name)?;
    Ok(size.trim_end_matches(" kB").parse::<u64>()? * 1024)
}

/// User and system time of all threads, those that have ended included.
pub fn cpu_time(process: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("a process's `stat` has no name")?;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}

/// The cores that this process may run on.
pub fn cores() -> Result<Vec<u32>> {
    let mut cores = Vec::new();
    for span in field("/proc/self/status", "Cpus_allowed_list")?.split(',') {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        cores.extend(first.parse::<u32>()?..=last.parse()?);
    }
    Ok(cores)
}

/// Runs a load on the last core, and gives it the first for its servers.
pub fn run_load(load: impl AsyncFnOnce(u32) -> Result<()> + Send) -> Result<()> {
    let [server_core, .., load_core] = cores()?[..] else {
        bail!("this needs two cores: one for the server, and one for the load");
    };
    // A thread of its own, so that nothing else stays pinned.
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            pin_thread(load_core)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            tokio::task::LocalSet::new().block_on(&runtime, load(server_core))
        });
        thread.join().map_err(|_| anyhow!("the load panicked"))?
    })
}

/// Keeps the calling thread on one core.
pub fn pin_thread(core: u32) -> Result<()> {
    set_thread("taskset", ["-cp", &core.to_string()])
}

/// Lets the calling thread run only when no other wants its core.
pub fn make_thread_idle() -> Result<()> {
    set_thread("chrt", ["-ip", "0"])
}

fn set_thread(program: &str, arguments: [&str; 2]) -> Result<()> {
    let output = Command::new(program)
        .args(arguments)
        .arg(field("/proc/thread-self/status", "Pid")?)
        .output()
        .with_context(|| format!("cannot run {program}; it comes with util-linux"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
