//! Which priority goes next: the highest that waits, except that none is passed over for long.

use crate::limits::TURNS_PASSED_MAX;
use tidings_store::Priority;

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Turns {
    /// By priority, the turns that higher ones have had since its own last.
    passed: [u32; 4],
}

impl Turns {
    /// `waiting` is by priority.
    pub fn next(&mut self, waiting: [bool; 4]) -> Option<Priority> {
        let mut highest_first = (0..4).rev().filter(|lane| waiting[*lane]);
        let overdue = highest_first.clone().find(|lane| self.passed[*lane] >= TURNS_PASSED_MAX);
        let chosen = overdue.or(highest_first.next())?;
        for (lane, passed) in self.passed.iter_mut().enumerate() {
            *passed = if lane == chosen || !waiting[lane] {
                0
            } else {
                *passed + u32::from(lane < chosen)
            };
        }
        Some(Priority::ALL[chosen])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_goes_first_and_none_starves() {
        let mut turns = Turns::default();
        assert_eq!(turns.next([false; 4]), None);
        let mut counts = [0; 4];
        for _ in 0..1000 {
            counts[turns.next([true; 4]).unwrap() as usize] += 1;
        }
        assert!(counts[3] > 800 && counts.iter().all(|count| *count >= 50), "{counts:?}");
    }
}
