//! What outlives a connection, on a broker that moves only when a test steps it.

mod crashes;
mod lifetimes;
mod sharing;
mod support;
