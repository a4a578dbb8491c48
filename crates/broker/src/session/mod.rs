//! One connection's live subscriptions, and the one ordered stream of their events.
//!
//! A subscription is a run of [`versions`], each with a filter and the sequences that it is tested
//! on. That is what makes starting, changing and catching up exact: whichever way an event comes,
//! live or from the log, exactly one version of a subscription decides on it.

mod feed;
mod scan;
mod versions;

use crate::changes::Change;
use crate::commit::Member;
use crate::gap::Gap;
use crate::limits::SUBSCRIPTIONS_MAX;
use crate::outbox::{Outbox, Queue};
use crate::start::Beginning;
use crate::{Broker, Error, Selection, Start};
use scan::Scanner;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::oneshot;
use versions::Versions;

/// Dropping it ends its subscriptions.
#[derive(Debug)]
pub struct Session {
    broker: Broker,
    slot: u32,
    outbox: Arc<Outbox>,
    versions: Versions,
    /// What is being handed out.
    queue: Queue,
    /// These come before anything more from the outbox.
    replays: VecDeque<Replay>,
    /// For the first of `replays`, and for the backlog. They exist only while they are needed.
    replay_scanner: Option<Box<Scanner>>,
    backlog_scanner: Option<Box<Scanner>>,
    /// It ends after its replays.
    is_finite: bool,
    /// The subscriptions of the event being handed out.
    recipients: Vec<u32>,
}

/// The past that one subscription asked for.
#[derive(Debug)]
struct Replay {
    version: u32,
    sequences: Range<u64>,
    /// Comes first.
    gap: Option<Gap>,
}

impl Session {
    pub(crate) fn open(broker: Broker) -> Self {
        let outbox = Arc::new(Outbox::default());
        let slot = broker.core.commit.lock().outboxes.attach(Arc::clone(&outbox));
        broker.core.metrics.sessions.inc();
        let (versions, queue, replays, recipients) = Default::default();
        let (replay_scanner, backlog_scanner) = (None, None);
        Self {
            broker,
            slot,
            outbox,
            versions,
            queue,
            replays,
            replay_scanner,
            backlog_scanner,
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
        if self.versions.selection(id).is_some() {
            return Err(Error::SubscriptionExists(id));
        }
        let beginning = start.locate(&self.broker.core, &selection)?;
        let (version, live_from) = self.add(id, selection, None).await?;
        self.broker.core.metrics.subscriptions.inc();
        Ok(self.plan_replay(version, beginning, live_from))
    }

    /// Makes this a session of past events only, which ends at the present.
    pub fn read_past(
        &mut self,
        id: u32,
        selection: Selection,
        start: Start,
    ) -> Result<String, Error> {
        let beginning = start.locate(&self.broker.core, &selection)?;
        let present = self.broker.core.log.released();
        let version = self.versions.reserve();
        self.versions.start(version, id, selection, present);
        self.is_finite = true;
        self.broker.core.metrics.subscriptions.inc();
        Ok(self.plan_replay(version, beginning, present))
    }

    pub fn selection(&self, id: u32) -> Result<Selection, Error> {
        self.versions
            .selection(id)
            .map(|(_, selection)| selection.clone())
            .ok_or(Error::UnknownSubscription(id))
    }

    /// Replaces a subscription's selection. Gives the last position that the old one is tested on.
    /// If this is cancelled, the session must be dropped.
    pub async fn change(&mut self, id: u32, selection: Selection) -> Result<String, Error> {
        let (old, _) = self.versions.selection(id).ok_or(Error::UnknownSubscription(id))?;
        let (_, from) = self.add(id, selection, Some(old)).await?;
        Ok(self.broker.core.position(from - 1))
    }

    /// Ends a subscription. None of its events is handed out afterwards.
    pub fn unsubscribe(&mut self, id: u32) -> Result<(), Error> {
        let (version, _) = self.versions.selection(id).ok_or(Error::UnknownSubscription(id))?;
        self.outbox.stop_counting(version);
        for version in self.versions.remove(id) {
            self.backlog_scanner.iter_mut().for_each(|scanner| scanner.remove(version));
        }
        self.broker.core.metrics.subscriptions.dec();
        self.send(Change::Remove(Member { slot: self.slot, version }))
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
        let (started, has_started) = oneshot::channel();
        let member = Member { slot: self.slot, version };
        self.send(Change::Add { member, selection: selection.clone(), replaces, started })?;
        let from = has_started.await.map_err(|_| Error::Unavailable)?;
        if let Some(scanner) = &mut self.backlog_scanner {
            scanner.insert([(version, &selection)]);
        }
        self.versions.start(version, id, selection, from);
        Ok((version, from))
    }

    fn send(&self, change: Change) -> Result<(), Error> {
        self.broker.changes.send(change).map_err(|_| Error::Unavailable)
    }

    /// Arranges for the events from `start` until `live_from`, and gives the position before them.
    fn plan_replay(
        &mut self,
        version: u32,
        beginning: Option<Beginning>,
        live_from: u64,
    ) -> String {
        let core = &self.broker.core;
        let (first, gap) = beginning.map_or((live_from, None), |from| (from.sequence, from.gap));
        let first = first.min(live_from);
        if first < live_from || gap.is_some() {
            self.replays.push_back(Replay { version, sequences: first..live_from, gap });
        }
        core.position(first - 1)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let metrics = &self.broker.core.metrics;
        metrics.sessions.dec();
        metrics.subscriptions.dec_by(self.versions.subscriptions() as i64);
        // This fails only if the thread for changes has gone, and the index's users with it.
        let _ = self.send(Change::Close { slot: self.slot });
    }
}
