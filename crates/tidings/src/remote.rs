//! What the commands that talk to a server have in common.

use anyhow::{Context, anyhow};
use std::io;
use tidings_client::{Api, Error, Server};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Remote {
    /// The server, as a URL or HOST:PORT
    #[arg(long, global = true, value_name = "URL", env = "TIDINGS_SERVER", default_value = DEFAULT_SERVER)]
    server: String,

    /// The token to sign in with
    #[arg(
        long,
        global = true,
        env = "TIDINGS_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    token: Option<String>,
}

const DEFAULT_SERVER: &str = "http://127.0.0.1:7410";

impl Remote {
    pub fn server(&self) -> Result<Server, Error> {
        // Scripts unset a variable by leaving it empty.
        let server =
            Server::new(if self.server.is_empty() { DEFAULT_SERVER } else { &self.server })?;
        match self.token.as_deref() {
            None | Some("") => Ok(server),
            Some(token) => server.token(token),
        }
    }

    /// Runs a command that makes single requests.
    pub fn with_api<T>(
        &self,
        work: impl AsyncFnOnce(&Api) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        block_on(work(&Api::new(&self.server()?)))
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("can't start the runtime")?.block_on(work).map_err(advise)
}

/// Adds the mend to an error from an attempt to connect.
fn advise(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::Unreachable { address, cause, .. })
            if cause.kind() == io::ErrorKind::ConnectionRefused =>
        {
            anyhow!(
                "no server is running at {address}; start one with `tidings serve`, or name \
                 another with --server or TIDINGS_SERVER"
            )
        }
        Some(Error::Unreachable { .. }) => anyhow!(
            "{error:#}; check --server or TIDINGS_SERVER, and that `tidings serve` is running there"
        ),
        _ => error,
    }
}
