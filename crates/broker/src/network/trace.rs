//! Asking the other brokers after an event that never came here.

use super::adopt::{adopt, run_of};
use super::passage::{self, Stamp};
use super::questions::{OF_EVENT, ask};
use crate::parcel::recut;
use crate::{Core, Error, durable};
use hashbrown::HashMap;
use std::sync::Arc;
use tidings_event::wire::{put_bytes, take_bytes};
use tidings_event::{Batch, Event};
use tidings_routing::{BrokerId, COPIES, Plane};
use tidings_store::{Entry, Sieve, Terms};

/// What an answer starts with.
const UNKNOWN: u8 = 0;
const KEPT_BACK: u8 = 1;
const SENT: u8 = 2;

#[derive(Debug)]
pub(crate) enum Traced {
    /// The one event, as its origin has it.
    Found { entry: Entry, was_sent: bool },
    /// With the names of the brokers that gave no answer.
    Nowhere(Vec<String>),
}

/// This blocks.
pub(crate) fn trace(core: &Core, id: &str) -> Result<Traced, Error> {
    if let Some(node) = core.node().filter(|_| core.is_linked()) {
        return node.trace(core, id);
    }
    let mut silent = HashMap::<_, String>::new();
    for (_, router) in core.network.routing.lock().planes.iter().filter(|it| it.0 != Plane::Outer) {
        silent.extend(router.brokers().map(|it| (it.id, it.name.into())));
    }
    let found = ask(core, silent.keys().copied().collect(), (OF_EVENT, id), |from, answer| {
        read_answer(core, from, silent.remove(&from)?, &answer)
    });
    let mut silent: Vec<_> = silent.into_values().collect();
    silent.sort_unstable();
    Ok(found.unwrap_or(Traced::Nowhere(silent)))
}

fn read_answer(core: &Core, from: BrokerId, name: String, mut answer: &[u8]) -> Option<Traced> {
    let outcome = *answer.split_off_first().filter(|it| **it != UNKNOWN)?;
    let stamp = Stamp::read(take_bytes(&mut answer)?)?;
    let (event, _) = adopt(
        core,
        Event::take(&mut answer)?,
        &Stamp { wants_feedback: false, publisher: None, ..stamp },
    )
    .ok()?;
    let (run, Stamp { number, time_us, publisher, .. }) =
        (Arc::new(run_of(core, from, name, &stamp)), stamp);
    let terms = Terms { publisher, ..Terms::default() };
    let entry = Entry {
        batch: Batch::of(event.as_event()),
        run,
        terms,
        number,
        time_us,
        sequence: 0,
        arrival_us: time_us,
    };
    Some(Traced::Found { entry, was_sent: outcome == SENT })
}

/// What this broker can say of the latest event with an id that was published here. This blocks.
pub(super) fn answer(core: &Core, asker: BrokerId, id: &str) -> Result<Vec<u8>, Error> {
    // To those of other planes, this broker stands for all that has come to it.
    let plane = core.network.plane_of(asker);
    let is_from_here = |it: &Arc<Entry>| {
        !passage::is_inbound(it) || core.network.plane_of(BrokerId(it.run.incarnation)) != plane
    };
    let (sieve, mut found) =
        (Sieve { attributes: vec![("id".into(), vec![id.into()])], ..Sieve::default() }, None);
    for page in core.log.pages(1..core.log.released(), &sieve) {
        for entry in page?.entries.into_iter().filter(is_from_here) {
            let mut places = durable::places_of(&entry, id).into_iter();
            found = places
                .rfind(|at| !entry.batch.event(*at).topic.starts_with('$'))
                .map(|at| (entry, at))
                .or(found);
        }
    }
    let Some((entry, index)) = found else { return Ok(vec![UNKNOWN]) };
    let one = recut(&entry, index, Batch::of(entry.batch.event(index)));
    let claims = passage::claims_of(&one).map(|it| it.1).unwrap_or_default();
    let was_sent =
        claims.iter().any(|it| (it.to == asker || core.network.is_edge()) && &*it.label != COPIES);
    let mut answer = vec![if was_sent { SENT } else { KEPT_BACK }];
    put_bytes(&mut answer, &Stamp::write(core, &one, &[]));
    answer.extend_from_slice(one.batch.records());
    Ok(answer)
}
