//! How many requests a destination may be sent now: its rate, and what it has shown that it can take.

use super::Push;
use crate::{Ending, Outcome};

/// After so many attempts in a row have found it unavailable, it gets rests between them.
const UNAVAILABLE_MAX: u32 = 5;
/// The requests that may be open before any has been answered, so that a dead endpoint holds few.
const FIRST_WINDOW: usize = 4;
const REST_MAX_US: i64 = 60_000_000;
/// A timer is too coarse to space requests more finely than this.
const SLACK_US: i64 = 5000;

/// Times are on the steady clock.
#[derive(Debug)]
pub(super) struct Pace {
    /// The requests that may be open. Each that is answered adds one.
    window: usize,
    unavailable: u32,
    rests_until_us: i64,
    /// When the rate allows the next request.
    next_us: i64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { window: FIRST_WINDOW, unavailable: 0, rests_until_us: 0, next_us: 0 }
    }
}

impl Pace {
    /// When it may next be sent anything.
    pub fn ready_us(&self) -> i64 {
        self.rests_until_us.max(self.next_us)
    }

    /// How many more requests it may have open.
    pub fn room(&self, push: &Push, open: usize) -> usize {
        self.window.min(push.concurrency).saturating_sub(open)
    }

    /// How many requests its rate and its rests allow now.
    pub fn allowance(&self, spacing_us: i64, now_us: i64) -> usize {
        match (now_us - self.next_us).min(SLACK_US).checked_div(spacing_us) {
            _ if now_us < self.ready_us() => 0,
            Some(more) => 1 + more as usize,
            None => usize::MAX,
        }
    }

    pub fn count(&mut self, spacing_us: i64, now_us: i64) {
        if spacing_us > 0 {
            self.next_us = self.next_us.max(now_us - SLACK_US) + spacing_us;
        }
    }

    pub fn rest_until(&mut self, until_us: i64) {
        self.rests_until_us = self.rests_until_us.max(until_us);
    }

    pub fn learn(&mut self, push: &Push, outcome: &Outcome, now_us: i64) {
        self.rest_until(now_us + Push::patience_us(outcome.retry_after));
        match outcome.ending {
            Ending::Unavailable => {
                (self.window, self.unavailable) = (1, self.unavailable.saturating_add(1));
                if let Some(beyond @ 1..) = self.unavailable.checked_sub(UNAVAILABLE_MAX - 1) {
                    self.rest_until(now_us + push.delay_us(beyond).min(REST_MAX_US));
                }
            }
            Ending::Template => self.window = self.window.saturating_add(1),
            _ => (self.window, self.unavailable) = (self.window.saturating_add(1), 0),
        }
    }
}
