//! One connection's live subscriptions, and the one ordered stream of their events.
//!
//! A subscription is a run of [`versions`], each with a filter and the sequences that it is tested
//! on. That is what makes starting, changing and catching up exact: whichever way an event comes,
//! live or from the log, exactly one version of a subscription decides on it.

mod catch_up;
mod feed;
mod lanes;
mod pattern;
pub(crate) mod presence;
mod replay;
mod scan;
mod take;
mod tally;
mod values;
mod versions;

pub use values::Values;

use crate::access::{Charge, Reads};
use crate::changes::Change;
use crate::commit::Member;
use crate::limits::{EVERYWHERE_SUBSCRIPTIONS_MAX, SUBSCRIPTIONS_MAX};
use crate::outbox::{Outbox, Queue};
use crate::position::Position;
use crate::start::Plan;
use crate::{Broker, Error, Selection, Start, notice};
use lanes::Lanes;
use replay::Replay;
use scan::Scanner;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use tally::Tally;
use tidings_store::position_prefix;
use tokio::sync::oneshot;
use versions::Versions;

/// Dropping it ends its subscriptions.
#[derive(Debug)]
pub struct Session {
    broker: Broker,
    slot: u32,
    outbox: Arc<Outbox>,
    versions: Versions,
    /// By subscription, what it counts for toward quotas.
    charges: BTreeMap<u32, Charge>,
    /// A grant hides fields, so each event is looked at as it is handed out.
    is_screened: bool,
    /// Gaps and firings, which are handed out before anything else.
    ahead: Queue,
    /// Some subscription has had a pattern, and whether firings had the last turn.
    has_patterns: bool,
    has_just_fired: bool,
    tally: Option<Box<Tally>>,
    /// These come before any more live events.
    replays: VecDeque<Replay>,
    lanes: Lanes,
    /// For the backlog. It exists only while it is needed.
    scanner: Option<Box<Scanner>>,
    /// It ends after its replays.
    is_finite: bool,
    /// The subscriptions of the event being handed out.
    recipients: Vec<u32>,
}

impl Session {
    pub(crate) fn open(broker: Broker) -> Self {
        let outbox =
            Arc::new(Outbox::new(broker.core.take_connection(), broker.caller.principal.owner()));
        let slot = broker.core.commit.lock().outboxes.attach(Arc::clone(&outbox));
        broker.core.metrics.sessions.inc();
        let (versions, ahead, replays, lanes, recipients) = Default::default();
        Self {
            charges: BTreeMap::new(),
            is_screened: broker.caller.principal.hides_fields(),
            broker,
            slot,
            outbox,
            versions,
            ahead,
            has_patterns: false,
            has_just_fired: false,
            tally: None,
            replays,
            lanes,
            scanner: None,
            is_finite: false,
            recipients,
        }
    }

    /// Adds a subscription, which is in force when this returns. Gives the position that it starts
    /// after. If this is cancelled, the session must be dropped.
    pub async fn subscribe(
        &mut self,
        id: u32,
        selection: Selection,
        start: Start,
    ) -> Result<String, Error> {
        if start == Start::State {
            self.broker.follow_states(&selection).await;
        }
        self.broker.catch_up().await?;
        let must_tell = self.must_tell_of(&selection);
        let position = self.subscribe_from(id, selection, start, None).await?;
        self.wait_for_other_brokers(must_tell).await;
        Ok(position)
    }

    fn must_tell_of(&self, selection: &Selection) -> bool {
        self.broker.core.node().is_none_or(|node| node.must_tell_of(selection))
    }

    /// One that makes very many would otherwise wait a round trip through the network for each.
    async fn wait_for_other_brokers(&self, must_tell: bool) {
        if must_tell && self.versions.subscriptions() <= EVERYWHERE_SUBSCRIPTIONS_MAX {
            self.broker.everywhere().await;
        }
    }

    /// As [`Self::subscribe`] from now, but it also gets what is published during this call, if the log
    /// can tell. That is for clients that don't wait for their answer before another one publishes.
    pub async fn subscribe_at_once(&mut self, id: u32, selection: Selection) -> Result<(), Error> {
        let can_replay = !selection.has_pattern() && !selection.needs_pins();
        let first = can_replay.then(|| self.broker.core.commit.lock().end.sequence);
        let must_tell = self.broker.is_node() && selection.group.is_some();
        self.subscribe_from(id, selection, Start::Now, first.map(|it| Plan::after(it - 1))).await?;
        self.wait_for_other_brokers(must_tell).await;
        Ok(())
    }

    async fn subscribe_from(
        &mut self,
        id: u32,
        selection: Selection,
        start: Start,
        own_plan: Option<Plan>,
    ) -> Result<String, Error> {
        if self.versions.selection(id).is_some() {
            return Err(Error::SubscriptionExists(id));
        }
        let (selection, charge) = self.permit(selection, None)?;
        let (opening, plan) =
            (self.opening(&selection, start)?, start.plan(&self.broker.core, &selection)?);
        let (version, live_from) = self.add(id, selection.clone(), None).await?;
        self.charges.extend(charge.map(|charge| (id, charge)));
        self.broker.core.metrics.subscriptions.inc();
        if !self.is_finite {
            presence::joined(&self.broker.core, &self.outbox, version, &selection);
        }
        match opening {
            Some(opening) => self.tap_now(version, opening, live_from).await,
            None => Ok(self.begin(version, start, own_plan.or(plan), live_from)),
        }
    }

    /// Makes this a session of past events only, which ends at the present.
    pub fn read_past(
        &mut self,
        id: u32,
        selection: Selection,
        start: Start,
    ) -> Result<String, Error> {
        let (selection, charge) = self.permit(selection, None)?;
        let (opening, plan) =
            (self.opening(&selection, start)?, start.plan(&self.broker.core, &selection)?);
        self.charges.extend(charge.map(|charge| (id, charge)));
        let present = self.broker.core.log.released();
        let version = self.versions.reserve();
        self.versions.start(version, id, selection, present);
        self.is_finite = true;
        self.broker.core.metrics.subscriptions.inc();
        match opening {
            Some(opening) => self.tap(version, opening, present).map(|(position, _)| position),
            None => Ok(self.begin(version, start, plan, present)),
        }
    }

    pub fn selection(&self, id: u32) -> Result<Selection, Error> {
        self.versions
            .selection(id)
            .map(|(_, selection)| selection.asked().clone())
            .ok_or(Error::UnknownSubscription(id))
    }

    /// Replaces a subscription's selection. Gives the position that the new one starts after.
    /// If this is cancelled, the session must be dropped.
    pub async fn change(&mut self, id: u32, selection: Selection) -> Result<String, Error> {
        let (old, _) = self.versions.selection(id).ok_or(Error::UnknownSubscription(id))?;
        let (selection, more) = self.permit(selection, self.charges.get(&id))?;
        let opening = self.opening(&selection, Start::Now)?;
        let cost = more.as_ref().map_or(0, |_| selection.cost());
        let must_tell = self.must_tell_of(&selection);
        let (version, from) = self.add(id, selection, Some(old)).await?;
        self.charges
            .extend(more.map(|_| (id, self.broker.caller.principal.charge_anyway(1, cost))));
        let position = match opening {
            Some(opening) => self.tap_now(version, opening, from).await?,
            None => self.broker.core.position(from - 1),
        };
        self.wait_for_other_brokers(must_tell).await;
        Ok(position)
    }

    /// Ends a subscription. None of its events is handed out afterwards.
    pub fn unsubscribe(&mut self, id: u32) -> Result<(), Error> {
        let (version, selection) =
            self.versions.selection(id).ok_or(Error::UnknownSubscription(id))?;
        if self.is_watched() {
            presence::left(&self.broker.core, &self.outbox, std::slice::from_ref(selection));
        }
        if let Some(tally) = &mut self.tally {
            tally.counts.remove(&id);
        }
        self.charges.remove(&id);
        self.outbox.stop_counting(version);
        for version in self.versions.remove(id) {
            self.scanner.iter_mut().for_each(|scanner| scanner.remove(version));
        }
        self.broker.core.metrics.subscriptions.dec();
        self.send(Change::Remove(Member { slot: self.slot, version }))
    }

    /// Ends a subscription after the events that it has matched so far, which are still handed out.
    /// If this is cancelled, the session must be dropped.
    pub async fn wind_down(&mut self, id: u32) -> Result<(), Error> {
        let (version, selection) =
            self.versions.selection(id).ok_or(Error::UnknownSubscription(id))?;
        if self.is_watched() {
            presence::left(&self.broker.core, &self.outbox, std::slice::from_ref(selection));
        }
        let (member, (ended, has_ended)) =
            (Member { slot: self.slot, version }, oneshot::channel());
        self.send(Change::End { member, ended })?;
        self.versions.end(id, has_ended.await.map_err(|_| Error::Unavailable)?);
        self.charges.remove(&id);
        self.broker.core.metrics.subscriptions.dec();
        Ok(())
    }

    /// Whether a subscription that has ended or changed may still have events to hand out.
    pub fn is_winding_down(&self) -> bool {
        self.versions.len() > self.versions.subscriptions()
    }

    /// One of its subscriptions that select a topic, whatever their filters say.
    pub fn selecting(&self, topic: &str) -> Option<u32> {
        let (version, _) = self.versions.selections().find(|(_, it)| it.topic.matches(topic))?;
        self.versions.get(version).map(|version| version.id)
    }

    /// Narrows a selection to the caller's grants, and finds room for it, or for what it costs beyond
    /// the one that it replaces.
    fn permit(
        &self,
        asked: Selection,
        replaces: Option<&Charge>,
    ) -> Result<(Selection, Option<Charge>), Error> {
        let principal = self.broker.principal()?;
        if principal.owner().is_empty() {
            return Ok((asked, None));
        }
        let selection = principal.gate(asked, Reads::default()).accepted()?;
        let cost = selection.cost().saturating_sub(replaces.map_or(0, |old| old.cost));
        Ok((selection, Some(principal.charge(replaces.map_or(1, |_| 0), cost)?)))
    }

    /// Gives the new version, and the first sequence that it is tested on.
    async fn add(
        &mut self,
        id: u32,
        selection: Selection,
        replaces: Option<u32>,
    ) -> Result<(u32, u64), Error> {
        if self.broker.is_closed() {
            return Err(Error::Unavailable);
        }
        // Changes get as much room again, for old versions that still have events to hand out.
        if self.versions.len() >= SUBSCRIPTIONS_MAX * if replaces.is_some() { 2 } else { 1 } {
            return Err(Error::TooManySubscriptions);
        }
        let version = self.versions.reserve();
        if selection.needs_pins() {
            self.outbox.pin(version);
        }
        let (started, has_started) = oneshot::channel();
        let member = Member { slot: self.slot, version };
        self.send(Change::Add { member, selection: selection.clone(), replaces, started })?;
        let from = has_started.await.map_err(|_| Error::Unavailable)?;
        if let Some(scanner) = &mut self.scanner {
            scanner.insert([(version, &selection)]);
        }
        self.versions.start(version, id, selection, from);
        Ok((version, from))
    }

    /// Whether others are to be told of its subscriptions.
    fn is_watched(&self) -> bool {
        !self.is_finite && notice::has_audience(&self.broker.core, notice::SUBSCRIBERS)
    }

    fn send(&self, change: Change) -> Result<(), Error> {
        self.broker.threads.change(change)
    }

    /// Arranges for what comes before `live_from`, and gives the position that it all starts after.
    fn begin(&mut self, version: u32, start: Start, plan: Option<Plan>, live_from: u64) -> String {
        let core = &*self.broker.core;
        let (position, replay) = match plan {
            Some(mut plan) => {
                plan.after = plan.after.map(|after| after.min(live_from - 1));
                (plan.position(core, plan.first() - 1), Replay::of_log(version, plan, live_from))
            }
            None if start == Start::State => {
                // With no changes to follow, a value is listed however lately it was set.
                let end = if self.is_finite { u64::MAX } else { live_from };
                (Position::of_state(core, live_from - 1), Some(Replay::of_state(version, end)))
            }
            None => (Position::plain(live_from - 1), None),
        };
        let position = match start.incarnation().filter(|given| *given != core.run.incarnation) {
            // Resuming from here must give the gap that is still to come.
            Some(foreign) => position_prefix(foreign) + "0",
            None => position.text(core),
        };
        if start != Start::Now {
            self.lanes.in_order_until = live_from;
        }
        if let Some(replay) = replay {
            if self.replays.is_empty() {
                // The position of these losses is no use to the replay.
                self.tell_of_losses();
            }
            self.replays.push_back(replay);
        }
        position
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let metrics = &self.broker.core.metrics;
        metrics.sessions.dec();
        metrics.subscriptions.dec_by(self.versions.subscriptions() as i64);
        // This fails only if the thread for changes has gone, and the index's users with it.
        let _ = self.send(Change::Close { slot: self.slot });
        if self.is_watched() {
            let (outbox, selections) = (Arc::clone(&self.outbox), self.versions.take_current());
            if selections.len() <= presence::BATCH_MAX {
                presence::left(&self.broker.core, &outbox, &selections);
            } else {
                let _ = self.send(Change::Left { outbox, selections });
            }
        }
    }
}
