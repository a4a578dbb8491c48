//! Giving a deposit its place in the log, with no look at its events.

use crate::cluster::deposit::{Announcement, Declined, Deposited, Publish};
use crate::cluster::proposal::{Placed, malformed};
use crate::publish::Spot;
use crate::{Core, Error, Ticket};
use hashbrown::HashSet;

/// What each of its publishes is answered with once the ticket is done.
type Staged = (Vec<Placed>, Ticket);

pub(super) fn stage(
    core: &Core,
    session: u32,
    Deposited { deposit, topics, publishes }: Deposited,
) -> Result<Result<Staged, Declined>, Error> {
    if publishes.iter().map(|it| it.events).sum::<u64>() != deposit.events {
        return Err(malformed());
    }
    let Some(pin) = core.store.partitions().and_then(|it| it.admit(&deposit)) else {
        return Ok(Err(Declined::Late));
    };
    // As for any transaction, the snapshot is held until the events have their sequences.
    let snapshot = core.index.snapshot();
    if topics.may_be_taken(&snapshot) || core.catalogue.floods(topics.first()) {
        return Ok(Err(Declined::Needed));
    }
    let (now_us, mut seen, commit) = (core.now_us(), HashSet::new(), &mut *core.commit.lock());
    commit.check_writable(None)?;
    let mut keys = publishes.iter().flat_map(|it| &it.keys).flat_map(|it| it.all());
    if keys.any(|key| !seen.insert(key) || commit.keys.recall(&key, now_us).is_some()) {
        return Ok(Err(Declined::Needed));
    }
    drop(keys);
    let (mut next, arrival_us) = (commit.end.sequence, commit.end.arrival_us.max(now_us));
    commit.add_deposit(Announcement { deposit, topics, session, sequence: next, arrival_us }, pin);
    let answer = |Publish { events, keys, last_id }| {
        let sequence = next;
        next += events;
        let spot = |index| Spot::Sequence(sequence + index as u64);
        let published = keys.map(|it| it.remember(core, commit, spot, last_id, arrival_us, true));
        Placed { published: published.unwrap_or_default(), sequence }
    };
    let placed = publishes.into_iter().map(answer).collect();
    Ok(Ok((placed, commit.open.ticket())))
}
