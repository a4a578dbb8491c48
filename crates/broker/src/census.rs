//! Counting what waits for each principal, for its quota `backlog`. Publishers keep no such count,
//! so it is taken afresh for those who have asked, as often as a small share of one core allows.

use crate::access::Usage;
use crate::{Core, Error, durable, timers};
use hashbrown::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

const REST_MIN_US: i64 = 200_000;
/// After a count it rests so many times as long as that took.
const REST_PER_COUNT: i64 = 50;
const TIDY_EVERY_US: i64 = 60_000_000;

/// When each is next due, on the steady clock.
#[derive(Debug, Default)]
pub(crate) struct Census {
    count_us: AtomicI64,
    tidy_us: AtomicI64,
}

pub(crate) fn work(core: &Core) -> Result<bool, Error> {
    let (Census { count_us, tidy_us }, start_us) = (&core.census, core.clock.steady_us());
    if start_us >= tidy_us.load(Relaxed) {
        tidy_us.store(start_us + TIDY_EVERY_US, Relaxed);
        core.access.tidy(start_us);
    }
    if start_us >= count_us.load(Relaxed) {
        let counted = count(core);
        let end_us = core.clock.steady_us();
        count_us.store(end_us + REST_MIN_US.max((end_us - start_us) * REST_PER_COUNT), Relaxed);
        counted?;
    }
    Ok(false)
}

fn count(core: &Core) -> Result<(), Error> {
    let mut asking = core.access.usages();
    asking.retain(|usage| usage.wants_count.swap(false, Relaxed));
    if asking.is_empty() {
        return Ok(());
    }
    let key = |usage: &Arc<Usage>| Arc::as_ptr(usage).addr();
    let mut counts: HashMap<usize, u64> = asking.iter().map(|usage| (key(usage), 0)).collect();
    for (id, usage) in durable::owned_by(core, |usage| counts.contains_key(&key(usage))) {
        let pending = durable::pending(core, id)?;
        counts.entry(key(&usage)).and_modify(|count| *count += pending);
    }
    for (owner, waiting) in timers::scheduled_by_owner(core)? {
        if let Some(usage) = core.access.usage_of(&owner) {
            counts.entry(key(&usage)).and_modify(|count| *count += waiting);
        }
    }
    asking.iter().for_each(|usage| usage.backlog.store(counts[&key(usage)], Relaxed));
    Ok(())
}
