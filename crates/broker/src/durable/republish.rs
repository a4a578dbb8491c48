//! Subscriptions that publish what they get on a topic, so that rules can feed one another. The broker
//! is their one consumer, and acknowledges each event in the transaction that publishes it.

use super::letters::{CYCLE, FORBIDDEN, copy_for, hop};
use super::queue::Visit;
use super::take::{Appetite, Handed, Taken};
use crate::access::Quota;
use crate::limits::{HOPS_MAX, IN_FLIGHT_MAX};
use crate::tables::Owned;
use crate::{Core, Error, Ticket, commit};
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use std::collections::BTreeSet;
use std::thread::Thread;
use tidings_event::Batch;
use tidings_pattern::TRAIL;

/// What one subscription republishes before the next has its turn. No connection has the number 0.
const APPETITE: Appetite =
    Appetite { consumer: 0, events: 4096, bytes: 1 << 20, window: IN_FLIGHT_MAX };
/// Subscriptions that have their turns before their changes are waited for.
const TOGETHER_MAX: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Republishers {
    /// By id.
    names: RwLock<HashMap<u64, Owned>>,
    /// Those that may have events.
    due: Mutex<BTreeSet<u64>>,
    /// Those that wait for their owners' rates, and until when, on the steady clock.
    resting: Mutex<Vec<(i64, u64)>>,
    /// The last that had a turn.
    last: Mutex<u64>,
    pub bell: commit::Bell,
}

impl Republishers {
    /// `name` is that of the subscription if it republishes.
    pub fn follow(&self, id: u64, name: Option<&Owned>) {
        match name {
            Some(name) => drop(self.names.write().insert(id, name.clone())),
            None => drop(self.names.write().remove(&id)),
        }
        self.wake(name.map(|_| id));
    }

    pub fn is_empty(&self) -> bool {
        self.names.read().is_empty()
    }

    /// Has those of `ids` that republish look for events.
    pub fn wake(&self, ids: impl IntoIterator<Item = u64>) {
        let (names, mut due) = (self.names.read(), self.due.lock());
        due.extend(ids.into_iter().filter(|id| names.contains_key(id)));
        self.bell.get().filter(|_| !due.is_empty()).into_iter().for_each(Thread::unpark);
    }

    pub fn wake_all(&self) {
        let ids: Vec<u64> = self.names.read().keys().copied().collect();
        self.wake(ids);
    }

    fn take_due(&self) -> Vec<u64> {
        let (mut due, mut last) = (self.due.lock(), self.last.lock());
        let in_turn = due.range(*last + 1..).chain(due.range(..=*last));
        let ids: Vec<u64> = in_turn.take(TOGETHER_MAX).copied().collect();
        for id in &ids {
            due.remove(id);
            *last = *id;
        }
        ids
    }
}

/// Gives some of the subscriptions that have events a turn, and says whether there may be more.
pub(crate) fn work(core: &Core) -> Result<bool, Error> {
    let all = &core.durables.republishers;
    if core.commit.lock().check_writable(None).is_err() {
        return Ok(false);
    }
    let (mut ticket, mut again, mut outcome) = (Ticket::default(), Vec::new(), Ok(()));
    let steady_us = core.clock.steady_us();
    let rested: Vec<_> =
        all.resting.lock().extract_if(.., |(until_us, _)| *until_us <= steady_us).collect();
    all.due.lock().extend(rested.into_iter().map(|(_, id)| id));
    for id in all.take_due() {
        let Some(name) = all.names.read().get(&id).cloned() else { continue };
        let turn = core
            .durables
            .open(core, &name)
            .and_then(|queue| queue.visit(core)?.run(false, |visit| visit.republish()));
        match turn {
            Ok((false, _)) | Err(Error::NotFound(_)) => continue,
            Ok((true, staged)) => ticket = staged.ticket,
            Err(error) => outcome = Err(error),
        }
        again.push(id);
    }
    let outcome = outcome.and(commit::wait(core, &ticket));
    // This doesn't ring the bell, so one that keeps failing is tried only at each tick.
    let mut due = all.due.lock();
    due.extend(again);
    outcome.map(|()| !due.is_empty())
}

impl Visit<'_> {
    /// Gives whether there may be more.
    fn republish(&mut self) -> Result<bool, Error> {
        let Some(topic) = self.settings.rules.to.clone().filter(|_| self.refusal.is_none()) else {
            return Ok(false);
        };
        // Whatever a consumer had before the subscription was given a topic.
        for (lane, sequence) in self.front.flights.all().collect::<Vec<_>>() {
            self.bring_back(lane, sequence, 0)?;
        }
        let (core, steady_us) = (self.core, self.steady_us);
        let owner = core.access.owner(self.settings.owner.as_ref());
        if let Some((_, wait)) = owner.debt(&[Quota::Rate, Quota::Bytes], || steady_us) {
            let mut resting = core.durables.republishers.resting.lock();
            resting.retain(|(_, id)| *id != self.queue.id);
            resting.push((steady_us + wait.as_micros() as i64, self.queue.id));
            return Ok(false);
        } else if !owner.holds(&self.settings.grants) {
            // It is woken once its row has been brought in line.
            return Ok(false);
        }
        let most = owner.quotas.get(Quota::Rate).map_or(usize::MAX, |rate| rate as usize);
        let (appetite, name) =
            (Appetite { events: APPETITE.events.min(most), ..APPETITE }, &hop(&self.queue.name));
        let Taken::Events(handed) = self.take(&owner, appetite)? else { return Ok(true) };
        let (mut batch, mut claims, mut has_travelled) = (Batch::default(), Vec::new(), false);
        for one @ Handed { entry, index, lane, deliveries } in &handed {
            let event = entry.batch.event(*index);
            let trail = event.attributes.get(TRAIL);
            let hops = trail.into_iter().flat_map(|trail| trail.split('/'));
            let is_cycle = hops.clone().any(|hop| hop == name) || hops.count() >= HOPS_MAX;
            let mut copy = copy_for(&topic, entry, *index);
            let path = trail.map_or_else(|| name.clone(), |trail| format!("{trail}/{name}"));
            copy.attributes.set_text(TRAIL, &path);
            copy.attributes.set_text("republishedfrom", event.topic);
            if is_cycle || !self.may_publish(&owner, &copy) {
                let reason = if is_cycle { CYCLE } else { FORBIDDEN };
                self.give_up(*lane, entry.sequence + *index as u64, *deliveries, reason)?;
                continue;
            }
            batch.push_trusted(copy.as_event());
            claims.push(one.claim(self.queue.id));
            has_travelled |= trail.is_some();
        }
        owner.spend(Quota::Rate, handed.len() as u64, || steady_us);
        owner.spend(Quota::Bytes, batch.records().len() as u64, || steady_us);
        // Paths that part and meet again would multiply an event. Remembering first hops too would
        // crowd out publishers' own keys.
        let notices = std::mem::take(&mut self.transaction.parts);
        match has_travelled {
            true => self.transaction.add_published(batch, self.as_owner(&owner), None),
            false => self.transaction.add(batch, self.as_owner(&owner)),
        }
        self.transaction.parts.extend(notices);
        self.acknowledge(&claims, None)?;
        Ok(!handed.is_empty())
    }
}
