//! What outlives a connection, on a broker that moves only when a test steps it.
#![allow(clippy::unwrap_used)]

mod crashes;
mod directory;
mod grants;
mod histories;
mod lifetimes;
mod patterns;
mod schedules;
mod sharing;
mod support;
