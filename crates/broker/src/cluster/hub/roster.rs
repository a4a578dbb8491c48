//! The nodes that the hub has, and the shards that each may hold.
//!
//! A node's session is its lease. A shard goes to another only once its holder has let go, or once that
//! session has ended and all that it proposed is written. So nothing is ever written for a shard by its last holder.

use super::Hub;
use super::feed::Item;
use super::session::Gate;
use crate::Core;
use crate::cluster::message::{Hello, Load, Peer, ToNode, View};
use crate::cluster::shards::{SHARDS, Shards};
use crate::tables::Owned;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tidings_store::Lease;

/// A new hub waits up to so long for nodes to find it, so that the first doesn't take everything.
const GATHERING_US: i64 = 500_000;
const DEMAND_EVERY_US: i64 = 200_000;

#[derive(Debug)]
pub(super) struct Seat {
    pub hello: Hello,
    pub gate: Arc<Gate>,
    pub held: Shards,
    /// What it has been told to hold instead.
    ordered: Option<Shards>,
    pub is_leaving: bool,
    pub load: Load,
}

type Then = Box<dyn FnOnce() + Send>;

struct Round {
    waiting: BTreeSet<u32>,
    then: Then,
}

impl std::fmt::Debug for Round {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.waiting.fmt(f)
    }
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// By session.
    pub seats: BTreeMap<u32, Seat>,
    /// As the nodes last had it.
    pub view: View,
    pub knows_interests: bool,
    pub is_closed: bool,
    /// How often nodes have said that their subscriptions have changed, and when all were last told.
    pub changes: u64,
    demand_told_us: i64,
    gathers_until_us: i64,
    rounds: BTreeMap<u64, Round>,
    last_round: u64,
    last_lease: Lease,
}

impl Seat {
    pub fn new(hello: Hello, gate: Arc<Gate>) -> Self {
        Self {
            hello,
            gate,
            held: Shards::default(),
            ordered: None,
            is_leaving: false,
            load: Load::default(),
        }
    }

    pub fn confirm(&mut self, held: Shards) {
        (self.held, self.ordered) = (held, None);
    }

    pub fn may_write(&self, partition: u16) -> bool {
        let own = self.held.with(self.ordered.unwrap_or_default());
        own.iter().any(|it| it == usize::from(partition))
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.ordered.is_none()
    }
}

impl Roster {
    pub fn new(hub_address: String, epoch: u64, steady_us: i64) -> Self {
        Self {
            view: View { epoch, hub_address, ..View::default() },
            gathers_until_us: steady_us + GATHERING_US,
            last_lease: Lease { epoch: epoch as u32, turn: 0 },
            ..Self::default()
        }
    }

    /// The sessions that are to share the work. Those that drain do only if there is no other.
    fn workers(&self) -> Vec<u32> {
        let staying = || self.seats.iter().filter(|it| !it.1.is_leaving);
        let has_willing = staying().any(|it| !it.1.hello.is_draining);
        staying().filter(|it| !has_willing || !it.1.hello.is_draining).map(|it| *it.0).collect()
    }

    /// All are there once only the last hub's own node is missing, which has mostly gone with it.
    fn has_gathered(&mut self, core: &Core) -> bool {
        let company = self.seats.values().map(|it| it.hello.company).max().unwrap_or(0);
        if (1..=self.seats.len() + 1).contains(&company) {
            self.gathers_until_us = i64::MIN;
        }
        core.clock.steady_us() >= self.gathers_until_us
    }

    fn share_out(&mut self, hub: &Hub) {
        let taken = self.seats.values().fold(Shards::default(), |all, it| {
            all.with(it.held).with(it.ordered.unwrap_or_default())
        });
        let (workers, mut free) = (self.workers(), Shards::ALL.without(taken));
        for (session, seat) in self.seats.iter_mut().filter(|it| it.1.ordered.is_none()) {
            let share = workers
                .iter()
                .position(|it| it == session)
                .map_or(0, |at| SHARDS / workers.len() + usize::from(at < SHARDS % workers.len()));
            let wanted =
                seat.held.first(share).with(free.first(share.saturating_sub(seat.held.len())));
            if wanted != seat.held {
                (seat.ordered, free) = (Some(wanted), free.without(wanted));
                self.last_lease.turn += 1;
                hub.send(Item::To(*session, ToNode::Hold(wanted, self.last_lease)));
            }
        }
    }

    /// Gives whether every shard is where it belongs, and whether [`Self::knows_interests`] has changed.
    pub fn review(
        &mut self,
        hub: &Hub,
        core: &Core,
        is_watched: bool,
        offers_version: u64,
    ) -> (bool, bool) {
        let peer = |(session, seat): (&u32, &Seat)| {
            let shards = seat.held.without(Shards::ALL.without(seat.ordered.unwrap_or(seat.held)));
            Peer {
                session: *session,
                address: seat.hello.address.clone(),
                run_us: seat.hello.run_us,
                shards,
            }
        };
        if self.has_gathered(core) && !self.is_closed {
            self.share_out(hub);
        }
        let (mut demand_version, steady_us) = (self.view.demand_version, core.clock.steady_us());
        if steady_us >= self.demand_told_us + DEMAND_EVERY_US {
            (demand_version, self.demand_told_us) =
                (self.changes + core.index.version(), steady_us);
        }
        let view = View {
            offers_version: self.view.epoch << 32 | offers_version,
            demand_version,
            peers: self.seats.iter().map(peer).collect(),
            has_listeners: hub.has_listeners(),
            is_watched: is_watched || self.view.is_watched,
            is_linked: core.network.is_in_use(),
            ..self.view.clone()
        };
        if view != self.view {
            hub.send(Item::All(ToNode::View(view.clone())));
            self.view = view;
            if self.view.is_watched && self.seats.values().any(|it| !it.load.is_watching) {
                self.begin_round(hub, None, Box::new(|| {}));
            }
        }
        let is_settled = self.view.peers.iter().map(|it| it.shards.len()).sum::<usize>() == SHARDS;
        let knows = is_settled && self.seats.values().all(|it| it.load.is_watching);
        (is_settled, std::mem::replace(&mut self.knows_interests, knows) != knows)
    }

    /// With a session and a name, the other nodes oust that client. Otherwise all catch up.
    pub fn begin_round(&mut self, hub: &Hub, oust: Option<(u32, Owned)>, then: Then) {
        let (asker, name) = oust.unzip();
        let waiting: BTreeSet<u32> =
            self.seats.keys().copied().filter(|it| Some(*it) != asker).collect();
        self.last_round += 1;
        waiting
            .iter()
            .for_each(|it| hub.send(Item::To(*it, ToNode::Round(self.last_round, name.clone()))));
        self.rounds.insert(self.last_round, Round { waiting, then });
        self.end_part(None, u32::MAX);
    }

    /// Ends a session's part in one round, or in all.
    pub fn end_part(&mut self, round: Option<u64>, session: u32) {
        let range = round.map_or(0..=u64::MAX, |it| it..=it);
        let is_over = |_: &u64, it: &mut Round| {
            it.waiting.remove(&session);
            it.waiting.is_empty()
        };
        self.rounds.extract_if(range, is_over).for_each(|(_, it)| (it.then)());
    }

    pub fn close(&mut self) -> Vec<Arc<Gate>> {
        self.is_closed = true;
        self.seats.values().map(|it| Arc::clone(&it.gate)).collect()
    }
}
