//! Saying what a pattern makes of one event, with no index and no run.

use crate::{NEVER, Rule, Snag};
use tidings_event::View;
use tidings_filter::pattern::{Reading, WatchId};

impl Rule {
    /// A bit for each watch whose filter the event passes, by the plain evaluator.
    pub fn watches_passed(&self, view: &View<'_>) -> u64 {
        let passed = self.filters().filter(|(_, filter)| filter.matches(view));
        passed.fold(0, |bits, (watch, _)| bits | 1 << watch)
    }

    /// Why [`Self::read`] would ignore an event that passed this watch's filter.
    pub fn lacks(&self, watch: WatchId) -> String {
        let (step, watch) = (self.step_of(watch), &self.pattern.watches[watch]);
        let key: Vec<String> = watch.key.iter().map(ToString::to_string).collect();
        let key = (!key.is_empty()).then(|| format!("a single value for {}", key.join(" and ")));
        let reading = watch.reading.as_ref().map(|reading| match reading {
            Reading::Identity(path) => format!("a value for {path}"),
            Reading::Amount(operand) => format!("a number for {operand}"),
        });
        let needs: Vec<String> = key.into_iter().chain(reading).collect();
        format!(
            "it passes {step}, but the pattern ignores it, since it needs {}",
            needs.join(", and ")
        )
    }

    /// The time of arrival at which an event with this sighting has its turn, if it has to wait for it.
    pub fn turn_us(&self, sighting: &[u8]) -> Option<i64> {
        let time_us = i64::from_le_bytes(*sighting.first_chunk().filter(|_| self.time.is_some())?);
        time_us.checked_add(self.tolerance_us)
    }

    /// What is wrong with the time of an event that has this sighting and arrival, if anything.
    pub fn snag_of(&self, sighting: &[u8], arrival_us: i64) -> Option<Snag> {
        match i64::from_le_bytes(*sighting.first_chunk().filter(|_| self.time.is_some())?) {
            NEVER => Some(Snag::Untimed),
            time_us if time_us < arrival_us - self.tolerance_us => Some(Snag::Late),
            time_us => (time_us > arrival_us + self.tolerance_us).then_some(Snag::Early),
        }
    }
}
