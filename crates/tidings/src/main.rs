//! The `tidings` command: the server, its clients, and the tools that need no server.
//!
//! Each command has a module. Data goes to standard output and everything else to standard error.

mod filter;
mod input;
mod r#match;
mod output;
mod r#pub;
mod remote;
mod report;
mod serve;
mod signals;
mod sub;
mod toml_file;
mod why;

use clap::Parser;
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FIRST_STEPS: &str = r#"Try, in three terminals:
  tidings serve
  tidings sub 'orders/**' --where 'total > 100'
  tidings pub orders/new '{"total": 250}'"#;

/// Publish events, and get those that match.
#[derive(Debug, Parser)]
#[command(name = "tidings", version, after_help = FIRST_STEPS)]
enum Command {
    /// Run a server
    Serve(serve::Args),
    /// Publish one event, or each event in a file
    Pub(r#pub::Args),
    /// Print the events on a topic as they come
    Sub(sub::Args),
    /// Print the events in files that match a filter; needs no server
    Match(r#match::Args),
    /// Show why events match a filter or don't; needs no server
    Why(why::Args),
}

/// How a command ended. The numbers are grep's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    Success = 0,
    NoMatch = 1,
    /// The cause has been reported.
    Failure = 2,
}

impl Status {
    fn of_search(matches: u64, faults: u64) -> Self {
        match (matches, faults) {
            (_, 1..) => Self::Failure,
            (0, _) => Self::NoMatch,
            _ => Self::Success,
        }
    }
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args).map(|()| Status::Success),
        Command::Pub(args) => r#pub::run(args),
        Command::Sub(args) => sub::run(args),
        Command::Match(args) => r#match::run(args),
        Command::Why(args) => why::run(args),
    };
    let status = match outcome {
        Ok(status) => status,
        Err(error) if error.is::<output::ClosedPipe>() => Status::Success,
        Err(error) => {
            report::error(format_args!("{error:#}"));
            Status::Failure
        }
    };
    ExitCode::from(status as u8)
}
