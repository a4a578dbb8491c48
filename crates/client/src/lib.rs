//! The Rust client for Tidings.
