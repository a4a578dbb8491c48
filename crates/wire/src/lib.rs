//! Internal to Tidings: no stable API. Programs should use `tidings-client`.
//!
//! What the protocols have in common: listening, serving HTTP, and stopping cleanly. Nothing here
//! knows of the broker.

pub mod http;
mod listener;
mod tasks;

pub use listener::{ListenError, Listener};
pub use tasks::Tasks;
