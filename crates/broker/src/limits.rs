//! The broker's bounds. `docs/limits.md` states them for users.

/// What may wait in one session's queue. Past it, the session is served from the log.
pub const QUEUE_BYTES_MAX: usize = 8 << 20;
/// On one session.
pub const SUBSCRIPTIONS_MAX: usize = 250_000;
pub const IDEMPOTENCY_KEY_BYTES_MAX: usize = 1024;
/// Matches that one publish lists. Past it they are only counted, and found again from the log.
pub(crate) const HITS_MAX: usize = 4 << 20;
