//! The broker's two kinds of time, which tests can set.

use std::fmt::Debug;
use std::time::Instant;
use tidings_event::time::Timestamp;

pub trait Clock: Debug + Send + Sync {
    /// Since 1970. It may jump either way.
    fn now_us(&self) -> i64;

    /// Since any start. It never jumps, so it measures the timeouts that end with the process.
    fn steady_us(&self) -> i64;
}

#[derive(Debug)]
pub struct SystemClock(Instant);

impl Default for SystemClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn now_us(&self) -> i64 {
        Timestamp::now().as_microsecond()
    }

    fn steady_us(&self) -> i64 {
        self.0.elapsed().as_micros() as i64
    }
}
