//! What one subscription must have got, by a plain record of all that was published.

use crate::support::{Got, sequence_of};
use std::collections::{BTreeMap, HashSet};

#[derive(Debug, Clone)]
pub struct Fact {
    pub n: u64,
    pub priority: usize,
    pub expires_us: Option<i64>,
    /// Its channel may drop it.
    pub is_fragile: bool,
}

/// By sequence.
pub type Facts = BTreeMap<u64, Fact>;

/// One subscription, through all its connections.
#[derive(Debug, Default)]
pub struct Story {
    /// From which sequence each of its filters, `n % divisor = 0`, applied.
    pub filters: Vec<(u64, u64)>,
    /// Each with the time at which it was handed out.
    pub got: Vec<(Got, i64)>,
}

/// By priority, the last sequence that a position has behind it.
pub fn cursors(position: &str) -> [u64; 4] {
    let sequence = sequence_of(position);
    let mut given = position.split('.').nth(1).filter(|_| position.starts_with('q'));
    let mut given = given.take().into_iter().flat_map(|cursors| cursors.split('-'));
    [(); 4].map(|()| given.next().and_then(|digits| digits.parse().ok()).unwrap_or(sequence))
}

impl Story {
    /// Each position must have behind it all that was delivered, and nothing that is still kept and
    /// unexpired but was not. Until a gap has no count, the counts must be exact.
    pub fn check(&self, facts: &Facts, seed: u64) {
        let is_wanted = |(sequence, fact): &(&u64, &Fact)| {
            let filter = self.filters.iter().rfind(|(from, _)| from <= sequence);
            filter.is_some_and(|(_, by)| fact.n.is_multiple_of(*by))
        };
        let wanted: BTreeMap<&u64, &Fact> = facts.iter().filter(is_wanted).collect();
        let (mut delivered, mut latest, mut reached) = (HashSet::new(), [0; 4], [0; 4]);
        let (mut slow, mut expired, mut is_counted) = (0, 0, true);
        // By priority, the events that no channel drops and that no position has passed yet.
        let mut ahead = [0, 1, 2, 3].map(|priority| {
            let is_of = move |fact: &Fact| fact.priority == priority && !fact.is_fragile;
            wanted.iter().filter(move |(_, fact)| is_of(fact)).peekable()
        });
        let mut lasting = 0;
        for (got, now_us) in &self.got {
            let behind = cursors(&got.position);
            if got.is_gap {
                match (got.data["reason"].as_str(), got.data["count"].as_u64()) {
                    (Some("slow"), Some(count @ 1..)) => slow += count,
                    (Some("expired"), Some(count @ 1..)) => expired += count,
                    (Some("retention" | "restart"), None) => is_counted = false,
                    _ => panic!("seed {seed}: {got:?}"),
                }
            } else {
                let sequence = sequence_of(&got.position);
                let fact = wanted.get(&sequence).unwrap_or_else(|| panic!("seed {seed}: {got:?}"));
                assert_eq!(got.data["n"], fact.n, "seed {seed}");
                assert!(fact.expires_us.is_none_or(|at| at >= *now_us), "seed {seed}: {got:?}");
                assert!(sequence > reached[fact.priority], "seed {seed}: {got:?} was behind");
                latest[fact.priority] = sequence;
                delivered.insert(sequence);
            }
            for priority in 0..4 {
                assert!(behind[priority] >= latest[priority], "seed {seed}: {got:?} would repeat");
                reached[priority] = reached[priority].max(behind[priority]);
                while let Some((sequence, fact)) =
                    ahead[priority].next_if(|(sequence, _)| ***sequence <= behind[priority])
                {
                    if !delivered.contains(*sequence) {
                        let has_expired = fact.expires_us.is_some_and(|at| at < *now_us);
                        assert!(has_expired, "seed {seed}: {got:?} would miss {sequence}");
                        lasting += 1;
                    }
                }
            }
            assert!(lasting <= expired, "seed {seed}: {got:?} is past an expiry that was not told");
        }
        let missing = wanted.iter().filter(|(sequence, _)| !delivered.contains(**sequence));
        let missing: Vec<&Fact> = missing.map(|(_, fact)| *fact).collect();
        assert!(missing.iter().all(|it| it.is_fragile || it.expires_us.is_some()), "seed {seed}");
        if is_counted {
            assert_eq!(slow + expired, missing.len() as u64, "seed {seed}");
        }
    }
}
