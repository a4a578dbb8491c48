//! Tests of the stores through their public API.
//!
//! `TIDINGS_SEEDS=10000 cargo test --release -p tidings-store crash` tries more seeds than CI does.

#![allow(clippy::unwrap_used)]

mod crash;
mod generate;
mod support;
mod twin;
