//! Getting a node's transactions their places. Large publishes first go into its own partitions, and the hub is only
//! told where they are. A few small ones go to the hub whole, since that takes one sync and not two.

use super::{Node, Unanswered};
use crate::cluster::deposit::{Declined, Deposited, Topics};
use crate::cluster::message::{Ask, Reply, Request};
use crate::cluster::proposal::{Offer, Placed};
use crate::cluster::shards::Shards;
use crate::{Core, Error};
use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tidings_store::{Appender, ChannelId, Deposit, Fault, Lease, Load};

/// Neighbouring publishes on one channel are deposited from this size on.
const DEPOSIT_BYTES_MIN: usize = 32 << 10;
/// Once the hub has needed a channel's events, they go to it whole for so long.
const NEEDED_US: i64 = 1_000_000;
const KEPT_BYTES_MAX: usize = 64 << 20;

#[derive(Debug, Default)]
pub(in crate::cluster) struct Depot {
    /// `None` while it holds no shard.
    appender: Mutex<Option<Box<dyn Appender>>>,
    /// Until when, on the steady clock.
    needed: Mutex<HashMap<ChannelId, i64>>,
    kept: Mutex<Kept>,
    pub deposited_bytes: AtomicU64,
}

/// Its latest deposits' payloads in order, so that nodes seldom read them back.
#[derive(Debug, Default)]
struct Kept {
    payloads: VecDeque<((Lease, u64), Bytes)>,
    bytes: usize,
}

/// How some neighbouring offers go.
enum Way {
    Whole,
    Deposited(Deposit),
    Failed(Fault),
}

fn is_placed(core: &Core, channel: ChannelId) -> bool {
    core.store.partitions().is_some_and(|it| it.is_placed(channel))
}

impl Depot {
    /// Takes the partitions of these shards in place of those that it had. This blocks.
    pub fn hold(&self, core: &Core, shards: Shards, lease: Lease) -> Result<(), Fault> {
        let partitions = core.store.partitions().filter(|_| !shards.is_empty());
        let held = partitions.map(|it| it.hold(lease, shards.iter().map(|it| it as u16).collect()));
        *self.appender.lock() = held.transpose()?;
        Ok(())
    }

    pub fn let_go(&self) {
        self.appender.lock().take();
    }

    pub fn payload(&self, lease: Lease, number: u64) -> Option<Bytes> {
        let payloads = &self.kept.lock().payloads;
        let at = payloads.binary_search_by_key(&(lease, number), |it| it.0).ok()?;
        Some(payloads[at].1.clone())
    }

    fn keep(&self, deposit: &Deposit, payload: Vec<u8>) {
        let Kept { payloads, bytes } = &mut *self.kept.lock();
        *bytes += payload.len();
        payloads.push_back(((deposit.lease, deposit.number), payload.into()));
        while *bytes > KEPT_BYTES_MAX
            && let Some((_, oldest)) = payloads.pop_front()
        {
            *bytes -= oldest.len();
        }
    }

    /// Which of the offers go into each deposit.
    fn plan(&self, core: &Core, offers: &[&Offer]) -> Vec<(ChannelId, Range<usize>)> {
        let (needed, steady_us) = (&mut *self.needed.lock(), core.clock.steady_us());
        needed.retain(|_, until_us| *until_us > steady_us);
        let (mut plan, mut next) = (Vec::new(), 0);
        for run in offers.chunk_by(|a, b| a.channel == b.channel) {
            let (mut start, end, mut bytes) = (next, next + run.len(), 0);
            next = end;
            let is_worth_it = |channel: &ChannelId| {
                !needed.contains_key(channel)
                    && (run.iter().map(|it| it.bytes()).sum::<usize>() >= DEPOSIT_BYTES_MIN
                        || is_placed(core, *channel))
            };
            let Some(channel) = run[0].channel.filter(is_worth_it) else { continue };
            for (offer, after) in run.iter().zip(start + 1..) {
                bytes += offer.bytes();
                if bytes >= Load::BYTES || after == end {
                    plan.push((channel, start..after));
                    (start, bytes) = (after, 0);
                }
            }
        }
        plan
    }

    /// Makes the deposits, and gives the way of all the offers, in order. This blocks.
    fn deposit(&self, core: &Core, offers: &[&Offer]) -> VecDeque<(Range<usize>, Way)> {
        let (mut ways, mut next, plan) = (VecDeque::new(), 0, self.plan(core, offers));
        let mut appender = (!plan.is_empty()).then(|| self.appender.lock());
        if let Some(Some(appender)) = appender.as_deref_mut() {
            let load = |(channel, places): &(ChannelId, Range<usize>)| {
                Load::of(*channel, offers[places.clone()].iter().flat_map(|it| &it.entries))
            };
            let loads: Vec<_> = plan.iter().map(load).collect();
            let outcomes = appender.append(&Vec::from_iter(&loads));
            for (((channel, places), load), outcome) in plan.into_iter().zip(loads).zip(outcomes) {
                let way = match outcome {
                    Ok(deposit) => {
                        self.keep(&deposit, load.payload);
                        Way::Deposited(deposit)
                    }
                    // The hub would wait for that database too, and hold up all other channels.
                    Err(fault) if fault != Fault::Fenced && is_placed(core, channel) => {
                        Way::Failed(fault)
                    }
                    Err(_) => Way::Whole,
                };
                ways.push_back((
                    std::mem::replace(&mut next, places.end)..places.start,
                    Way::Whole,
                ));
                ways.push_back((places, way));
            }
        }
        ways.push_back((next..offers.len(), Way::Whole));
        ways
    }

    fn note_declined(&self, core: &Core, channel: ChannelId, why: Declined) {
        match why {
            Declined::Needed => {
                self.needed.lock().insert(channel, core.clock.steady_us() + NEEDED_US);
            }
            Declined::Late => {
                self.appender.lock().iter_mut().for_each(|it| it.close_segment(channel))
            }
        }
    }
}

fn requests(offers: &[&Offer], way: &Way) -> Vec<Request> {
    match way {
        Way::Whole => offers.iter().map(|it| Request::Whole(it.whole().into())).collect(),
        Way::Deposited(deposit) => vec![Request::Deposited(Deposited {
            deposit: deposit.clone(),
            topics: Topics::of(offers.iter().flat_map(|it| &it.entries)),
            publishes: offers.iter().map(|it| it.publish()).collect(),
        })],
        Way::Failed(_) => Vec::new(),
    }
}

impl Node {
    /// Adds each offer's outcome in turn, for as long as the hub answers. This blocks.
    pub fn place(
        &self,
        core: &Core,
        offers: &[&Offer],
        outcomes: &mut Vec<Result<Placed, Error>>,
    ) -> Result<(), Unanswered> {
        let mut ways = self.depot.deposit(core, offers);
        while outcomes.len() < offers.len() {
            let all = ways.iter().flat_map(|(places, way)| requests(&offers[places.clone()], way));
            let Reply::Placed(answers, declined) = self.ask(Ask::Place(all.collect()))? else {
                return Err(Unanswered::Unknown);
            };
            let mut answers = answers.into_iter().map(|it| it.map_err(Error::from));
            while let Some((places, way)) = ways.pop_front_if(|(places, way)| {
                matches!(way, Way::Failed(_)) || places.len() <= answers.len()
            }) {
                match &way {
                    Way::Failed(fault) => {
                        outcomes.extend(places.map(|_| Err(fault.clone().into())))
                    }
                    _ => outcomes.extend(answers.by_ref().take(places.len())),
                }
                if let Way::Deposited(deposit) = way {
                    self.depot.deposited_bytes.fetch_add(deposit.bytes, Relaxed);
                }
            }
            match (ways.front(), declined) {
                (None, _) => {}
                (Some((_, Way::Deposited(deposit))), Some(why)) => {
                    self.depot.note_declined(core, deposit.channel, why);
                    let deposited = ways.iter_mut().filter(|it| matches!(it.1, Way::Deposited(_)));
                    deposited.for_each(|it| it.1 = Way::Whole);
                }
                _ => return Err(Unanswered::Unknown),
            }
        }
        Ok(())
    }
}
