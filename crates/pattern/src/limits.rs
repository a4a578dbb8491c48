//! The bounds on a running pattern. `docs/limits.md` states them for users.

/// Of one subscription, unless it gives another number up to [`KEYS_MAX`].
pub const KEYS_USUAL_MAX: u64 = 2_000_000;
pub const KEYS_MAX: u64 = 100_000_000;
pub const KEY_BYTES_MAX: usize = 1024;
pub const EXPECTED_MAX: usize = 200_000;
/// Attempts of one sequence for one key.
pub const ATTEMPTS_MAX: usize = 100_000;
/// The same, where a step refers to an earlier one. Each event is then tried on each attempt.
pub const RELATED_ATTEMPTS_MAX: usize = 10_000;
/// Of one subscription's keys, partial matches and events.
pub const RUN_BYTES_MAX: usize = 1 << 30;
/// Past [`RUN_BYTES_MAX`], a larger event is held without its body.
pub const SMALL_EVENT_BYTES: usize = 1024;
/// The latest events of a window, which are the causes of an `OVER`.
pub const WINDOW_CAUSES_MAX: usize = 32;
/// Past so many instants, a window takes events that lie within this part of it as one.
pub const WINDOW_INSTANTS_MAX: usize = 4096;
/// Past this, the causes in a composite event lose their bodies.
pub const COMPOSITE_BYTES: usize = 8 << 20;
/// Past this, they are left out.
pub const COMPOSITE_BYTES_MAX: usize = 15 << 20;
/// Sightings that are worth reading ahead for at once.
pub const FORESEEN_MAX: usize = 32;
/// Partial matches that are shown for one stage of one key.
pub const SHOWN_MAX: usize = 20;
