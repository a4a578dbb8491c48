//! The sizes and periods of an embedded store. None is part of the format, so each can differ from
//! one start to the next.

use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Options {
    /// Maintenance starts a new segment at about this size, and a commit does so at twice this.
    pub segment_bytes: u64,
    /// Commits are cut into frames of about this size. An event is never cut.
    pub frame_bytes: usize,
    /// The most zeros that are written ahead of the log's end.
    pub prepared_bytes: u64,
    /// The most that is held back, to be spent on freeing a full disk.
    pub reserve_bytes: u64,
    /// Dropped events and checkpointed edits are not worth a rewrite until they take this much.
    pub waste_bytes: u64,
    /// Retention is applied this often, and anyway at every fifth `maintain`.
    pub retention_period: Duration,
    /// A checkpoint is due when the edits since the last have about this much memory.
    pub checkpoint_bytes: usize,
    /// It is also due when they have waited this long.
    pub checkpoint_period: Duration,
    /// Past this much, a commit of more edits first waits for a checkpoint, or makes one.
    pub overlay_bytes_max: usize,
    /// The cache of the latest entries.
    pub recent_bytes: usize,
    /// The cache of entries that were read from the log.
    pub decoded_bytes: usize,
    /// The cache of the tables' pages.
    pub pages_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 64 << 20,
            frame_bytes: 64 << 10,
            prepared_bytes: 16 << 20,
            reserve_bytes: 32 << 20,
            waste_bytes: 4 << 20,
            retention_period: Duration::from_millis(250),
            checkpoint_bytes: 16 << 20,
            checkpoint_period: Duration::from_secs(10),
            overlay_bytes_max: 64 << 20,
            recent_bytes: 32 << 20,
            decoded_bytes: 32 << 20,
            pages_bytes: 64 << 20,
        }
    }
}

impl Options {
    /// For tests: a few dozen commits meet new segments, checkpoints, rewrites and cold reads.
    pub fn tiny() -> Self {
        Self {
            segment_bytes: 4 << 10,
            frame_bytes: 256,
            prepared_bytes: 1 << 10,
            reserve_bytes: 0,
            waste_bytes: 1 << 10,
            retention_period: Duration::ZERO,
            checkpoint_bytes: 4 << 10,
            overlay_bytes_max: 16 << 10,
            recent_bytes: 2 << 10,
            decoded_bytes: 4 << 10,
            pages_bytes: 256 << 10,
            ..Self::default()
        }
    }
}
