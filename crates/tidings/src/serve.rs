//! `tidings serve`: wires a store, a broker and its gateways together, and stops them cleanly.

use anyhow::{Context, bail};
use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use tidings_broker::Broker;
use tidings_store::EmbeddedStore;
use tidings_wire::{Listener, Tasks};
use tracing::level_filters::LevelFilter;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7410";
/// How long connections get to finish once the server is told to stop.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The address to listen on, which must be on loopback
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// The folder for the server's data; this version keeps events in memory and writes nothing there
    #[arg(long, value_name = "DIR", default_value = "./tidings-data")]
    data: PathBuf,
    /// This server's name, which is in the `source` of events that have none
    #[arg(long, default_value = "tidings", value_parser = name)]
    name: String,
    /// How logs are written to standard error
    #[arg(long, value_enum, default_value = "text", env = "TIDINGS_LOG_FORMAT")]
    log_format: LogFormat,
    /// The least severe logs to write: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "TIDINGS_LOG_LEVEL")]
    log_level: LevelFilter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && (1..=64).contains(&text.len()) {
        Ok(text.into())
    } else {
        Err("a name is 1 to 64 letters, digits, `-`, `_` and `.`")
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if std::env::var_os("TIDINGS_ADMIN_TOKEN").is_some_and(|token| !token.is_empty()) {
        bail!(
            "TIDINGS_ADMIN_TOKEN is set, but this version has no sign-in and would let everyone in; unset it"
        );
    }
    start_logging(&args);
    // Each connection takes a file descriptor, and the usual soft limit is only 1,024.
    if let Err(fault) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%fault, "can't raise the limit on open files");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(&args));
    runtime.shutdown_background();
    outcome
}

fn start_logging(args: &Args) {
    let has_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(args.log_level)
        .with_target(false)
        .log_internal_errors(false);
    match args.log_format {
        LogFormat::Text => logs.with_ansi(has_colour).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

async fn serve(args: &Args) -> anyhow::Result<()> {
    // Before the address is printed, so that whoever waits for that may signal at once.
    let told_to_stop = stop_signal().context("can't listen for signals")?;
    let listener = Listener::bind(&args.listen)?;
    let address = listener.address();
    let options = tidings_broker::Options { name: args.name.clone(), ..Default::default() };
    let broker = Broker::start(std::sync::Arc::new(EmbeddedStore::open(&args.data)?), options)
        .context("can't start the broker")?;
    let tasks = Tasks::default();
    tidings_gateways::http::serve(listener, broker.clone(), &tasks);

    let (version, log_mib) = (env!("CARGO_PKG_VERSION"), 1024);
    match args.log_format {
        LogFormat::Text => greet(address, log_mib),
        LogFormat::Json => {
            tracing::info!(address = format!("http://{address}"), version, log_mib, "listening")
        }
    }
    let signal = told_to_stop.await;
    tracing::info!(signal, "stopping");
    broker.close();
    match tasks.stop(GRACE).await {
        0 => tracing::info!("stopped"),
        connections => {
            tracing::warn!(connections, "stopped, and cut off connections that had not finished")
        }
    }
    Ok(())
}

fn greet(address: SocketAddr, log_mib: usize) {
    let version = env!("CARGO_PKG_VERSION");
    let server = match address.to_string() {
        usual if usual == DEFAULT_ADDRESS => String::new(),
        other => format!(" --server {other}"),
    };
    let text = format!(
        r#"Tidings {version} is listening on http://{address}
It keeps the latest {log_mib} MiB of events in memory, until it stops.

Try, in two other terminals:
  tidings sub 'orders/**' --where 'total > 100'{server}
  curl -d '{{"id":7,"total":250}}' {address}/v1/events/orders/new

"#
    );
    // A server whose terminal has gone is still a server.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Starts listening for SIGTERM and SIGINT. The future gives the name of the first that comes.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = &'static str>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = &'static str>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        "Ctrl-C"
    })
}
