//! Parsing patterns, and their schedules. Most cases are data, in `../cases`.
//!
//! `TIDINGS_SEEDS=500000 cargo test -p tidings-filter --test patterns` tries more seeds than CI does.
#![allow(clippy::unwrap_used)]

mod grammar;
mod limits;
mod mutation;
mod schedules;
mod spelling;
