//! Losses that have yet to be told. Those that follow one another make one gap, which comes before
//! its subscription's next event, so that no position lies past a loss that was not told.

use super::presence::Cause;
use super::versions::Versions;
use crate::Core;
use crate::gap::{self, Gap};
use crate::notice::{self, Audience};
use crate::outbox::{Outbox, Queue};
use crate::parcel::{Hit, Parcel, Source};
use crate::position::Position;
use hashbrown::HashMap;
use std::collections::BTreeMap;
use tidings_event::Batch;

/// How long a gap waits for more losses, while the session is busy.
const WAIT_MAX_US: i64 = 1_000_000;

#[derive(Debug)]
pub(super) struct Tally {
    /// Its count is not used.
    pub kind: Gap,
    /// By subscription.
    pub counts: HashMap<u32, u64>,
    /// After the latest loss.
    pub position: Position,
    since_us: i64,
}

impl Tally {
    pub fn new(core: &Core, kind: Gap) -> Box<Self> {
        let (counts, position) = Default::default();
        Box::new(Self { kind, counts, position, since_us: core.clock.steady_us() })
    }

    pub fn is_overdue(&self, core: &Core) -> bool {
        core.clock.steady_us() - self.since_us >= WAIT_MAX_US
    }

    /// Queues its gaps, and publishes the notices of them.
    pub fn tell(self, core: &Core, outbox: &Outbox, versions: &Versions, queue: &mut Queue) {
        let total = self.counts.values().sum();
        match self.kind {
            Gap::Expired(_) => drop(core.metrics.expired.inc_by(total)),
            _ => drop(core.metrics.missed.inc_by(total)),
        }
        if matches!(self.kind, Gap::Slow(_)) && total > 0 {
            tracing::warn!(missed = total, "a subscriber fell behind by more than the log holds");
        }
        // Subscriptions that have the same gap share its event.
        let mut gaps = BTreeMap::<Gap, Vec<Hit>>::new();
        for (id, count) in self.counts {
            if let Some((version, _)) = versions.selection(id) {
                gaps.entry(self.kind.counting(count)).or_default().push(Hit { index: 0, version });
            }
        }
        let mut notices = Batch::default();
        for (gap, mut hits) in gaps {
            hits.sort_unstable_by_key(|hit| hit.version);
            let batch = notice::one(gap::TOPIC, gap::TYPE, &gap.data());
            queue.push(Parcel::unlogged(core, batch, Source::Gap, self.position.clone()), &hits);
            if matches!(gap, Gap::Slow(_) | Gap::Expired(_)) {
                notice::push(&mut notices, gap::TOPIC, gap::TYPE, &outbox.sign(gap.data()));
            }
        }
        if !notices.is_empty() {
            notice::publish(
                core,
                notices,
                Audience::Anyone,
                Cause::new(outbox.connection, None).sender(),
            );
        }
    }
}
