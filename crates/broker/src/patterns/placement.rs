//! Having parts of a pattern run at the brokers that their events come from, as [guests](super::guest).
//!
//! That is decided when the pattern starts, and is part of its [`Course`](super::Course). Once the offers no longer
//! bear it out, the pattern starts afresh.

use super::desk::Owner;
use super::guest::Order;
use super::runner::{Runner, Sink, reader};
use crate::gap::Gap;
use crate::limits::{PARTS_BYTES_MAX, PARTS_MAX};
use crate::network::Surroundings;
use crate::{Core, Error, Selection, durable};
use hashbrown::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use tidings_event::TopicPattern;
use tidings_filter::Expr;
use tidings_filter::pattern::NodeId;
use tidings_routing::{BrokerId, InterestId, Offer, Wanted};

/// Before a part's name: in the label of its interest, and in the topic that its events have here.
pub(crate) const LABEL: &str = "part:";
pub(crate) const ROOT: &str = "$parts/";
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub node: NodeId,
    pub broker: u64,
    name: u64,
}

/// A part, as its broker is told of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PartOrder {
    broker: u64,
    label: String,
    topic: String,
    text: String,
}

impl PartOrder {
    pub fn wanted(&self) -> Option<(BrokerId, Wanted)> {
        let topic = TopicPattern::parse(&self.topic).ok()?;
        Some((BrokerId(self.broker), Wanted::special(&self.label, topic, self.text.clone())))
    }
}

/// Those of a runner that are in force: with the router, or on a node with the hub.
#[derive(Debug, Default)]
pub(super) struct Orders {
    routed: Vec<(BrokerId, InterestId)>,
    told: Vec<u32>,
}

impl Orders {
    fn replace(&mut self, core: &Core, new: Vec<PartOrder>) {
        match core.node() {
            _ if new.len() + self.routed.len() + self.told.len() == 0 => {}
            Some(node) => node.replace_orders(&mut self.told, new),
            None => {
                let wanted = new.iter().filter_map(PartOrder::wanted).collect();
                core.network.replace_wants(&mut self.routed, wanted);
            }
        }
    }
}

impl Placement {
    /// On a node, this blocks.
    pub(super) fn broker_name(&self, core: &Core) -> Option<String> {
        let broker = BrokerId(self.broker);
        core.node().map_or_else(|| core.network.name_of(broker), |node| node.name_of(broker))
    }

    pub(super) fn named(&self, start: &str) -> String {
        format!("{start}{:016x}", self.name)
    }
}

/// As a subscription's status has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Upstream {
    pub pattern: String,
    pub broker: Option<String>,
}

pub(crate) fn upstream(core: &Core, selection: &Selection, parts: &[Placement]) -> Vec<Upstream> {
    let show = |part: &Placement| {
        let pattern = selection.rule()?.pattern.nodes.get(part.node)?.text.clone();
        Some(Upstream { pattern, broker: part.broker_name(core) })
    };
    parts.iter().filter_map(show).collect()
}

/// Whether its owner may see whole each event on its topic. Grants don't travel.
pub(crate) fn is_unguarded(core: &Core, selection: &Selection) -> bool {
    let all = Expr::everything();
    selection.gate().is_none_or(|gate| gate.guard(&all) == all) && reader(core, selection).is_none()
}

/// Reads the offers once, for any number of patterns.
pub(crate) struct Planner<'a> {
    core: &'a Core,
    known: OnceCell<Surroundings>,
    own: OnceCell<Offer>,
    /// Each with the brokers that make it. Those whose offers are unknown have none.
    others: OnceCell<Vec<(Option<Offer>, Vec<BrokerId>)>>,
    /// How many parts each broker has been given, and their bytes.
    given: HashMap<BrokerId, (usize, usize)>,
}

impl<'a> Planner<'a> {
    pub fn new(core: &'a Core) -> Self {
        let (known, own, others, given) = Default::default();
        Self { core, known, own, others, given }
    }

    /// A node that has no hub knows of no network, and so places nothing.
    fn known(&self) -> &Surroundings {
        self.known.get_or_init(|| Surroundings::of(self.core).unwrap_or_default())
    }

    fn others(&self) -> &[(Option<Offer>, Vec<BrokerId>)] {
        let read = |(offer, ids): &(Option<Vec<u8>>, Vec<u64>)| {
            (offer.as_deref().map(Offer::decode), ids.iter().copied().map(BrokerId).collect())
        };
        self.others.get_or_init(|| self.known().offers.iter().map(read).collect())
    }

    /// `None` if it has been forgotten.
    fn offer_of(&self, broker: BrokerId) -> Option<Option<&Offer>> {
        self.others().iter().find(|it| it.1.contains(&broker)).map(|it| it.0.as_ref())
    }

    /// By watch, the brokers that may publish what it takes, as far as their offers are known.
    fn sources(&self, selection: &Selection) -> Vec<Vec<BrokerId>> {
        let (own, me) = (
            self.own.get_or_init(|| Offer::decode(&self.known().own_offer)),
            [BrokerId(self.core.run.incarnation)],
        );
        let of_filter = |filter: &Expr| {
            let known =
                self.others().iter().filter_map(|(offer, ids)| Some((offer.as_ref()?, &ids[..])));
            let offers = known.chain([(own, &me[..])]);
            offers
                .filter(|it| it.0.may_meet(&selection.topic, filter))
                .flat_map(|it| it.1)
                .copied()
                .collect()
        };
        let watches = selection.rule().into_iter().flat_map(|rule| &rule.pattern.watches);
        watches.map(|watch| of_filter(&watch.filter.widened())).collect()
    }

    /// For a pattern that starts now.
    pub fn plan(&mut self, selection: &Selection) -> Vec<Placement> {
        let core = self.core;
        let Some(rule) = selection.rule().filter(|_| {
            core.is_linked()
                && core.catalogue.has_advertised_only()
                && !selection.topic.fixed_prefix().0.starts_with('$')
                && is_unguarded(core, selection)
                && self.known().is_active
                && self.others().iter().all(|it| it.0.is_some())
        }) else {
            return Vec::new();
        };
        let mut parts = rule.movable(&self.sources(selection));
        parts.retain(|(_, broker)| {
            let is_able = self.offer_of(*broker).flatten().is_some_and(|it| it.runs_parts);
            let before = self.known().wanted.iter().find(|it| it.0 == broker.0).map(|it| it.1);
            let (count, bytes) = self.given.entry(*broker).or_insert(before.unwrap_or_default());
            (*count, *bytes) = (*count + 1, *bytes + selection.text().len());
            is_able && *count <= PARTS_MAX && *bytes <= PARTS_BYTES_MAX
        });
        let place = |(node, BrokerId(broker))| Placement { node, broker, name: fastrand::u64(..) };
        parts.into_iter().map(place).collect()
    }

    /// What is not known, as after a restart, doesn't count against them.
    fn bears_out(&self, selection: &Selection, parts: &[Placement]) -> bool {
        let sources = self.sources(selection);
        let holds = |part: &Placement| {
            let broker = BrokerId(part.broker);
            self.offer_of(broker).is_some_and(|offer| offer.is_none_or(|it| it.runs_parts))
                && selection
                    .rule()
                    .is_some_and(|rule| rule.may_run_at(part.node, &broker, &sources))
        };
        is_unguarded(self.core, selection) && parts.iter().all(holds)
    }
}

impl Runner {
    /// Tells the other brokers what its parts now are.
    pub fn order_parts(&mut self, core: &Core) {
        if self.course.parts.is_empty() {
            return self.cancel_parts(core);
        }
        self.reviewed = 0;
        core.patterns.review.is_due.store(true, Ordering::SeqCst);
        // Otherwise the review is about to end them.
        if is_unguarded(core, &self.selection) {
            let order = |part: &Placement| PartOrder {
                broker: part.broker,
                label: part.named(LABEL),
                topic: self.selection.topic.to_string(),
                text: Order::of(self.selection.text(), self.run.rule(), part.node),
            };
            self.orders.replace(core, self.course.parts.iter().map(order).collect());
        }
    }

    pub fn cancel_parts(&mut self, core: &Core) {
        self.orders.replace(core, Vec::new());
    }
}

#[derive(Debug, Default)]
pub(super) struct Review {
    is_due: AtomicBool,
    is_under_way: AtomicBool,
    /// Of the offers, as they were last reviewed.
    version: AtomicU64,
}

/// Has another thread check the placements, if anything has changed. `version` is that of the offers.
pub(crate) fn review_if_due(core: &Core, version: u64) {
    let review = &core.patterns.review;
    let is_due =
        review.is_due.load(Ordering::SeqCst) || review.version.load(Ordering::SeqCst) != version;
    if is_due && !review.is_under_way.swap(true, Ordering::SeqCst) {
        review.is_due.store(false, Ordering::SeqCst);
        review.version.store(version, Ordering::SeqCst);
        let own = core.itself.clone();
        tokio::task::spawn_blocking(move || {
            let Some(core) = own.upgrade() else { return };
            if self::review(&core, version).is_err() && !core.commit.lock().is_closed() {
                std::thread::sleep(RETRY);
                core.patterns.review.is_due.store(true, Ordering::SeqCst);
            }
            core.patterns.review.is_under_way.store(false, Ordering::SeqCst);
        });
    }
}

fn review(core: &Core, version: u64) -> Result<(), Error> {
    let (mut planner, mut due, mut durables) = (Planner::new(core), Vec::new(), Vec::new());
    if core.patterns.desk.lock().runners.values().all(|it| it.course.parts.is_empty()) {
        return Ok(());
    }
    planner.known = Surroundings::of(core)?.into();
    for runner in core.patterns.desk.lock().runners.values_mut() {
        if !runner.course.parts.is_empty()
            && std::mem::replace(&mut runner.reviewed, version) != version
        {
            due.push((runner.owner(), runner.selection.clone(), runner.course.parts.clone()));
        }
    }
    for (owner, selection, parts) in due {
        if planner.bears_out(&selection, &parts) {
            continue;
        }
        let (new, desk) = (planner.plan(&selection), &mut *core.patterns.desk.lock());
        let Some(runner) = desk.touch(owner).filter(|it| it.course.parts == parts) else {
            continue;
        };
        runner.reviewed = 0;
        if let (Owner::Durable(_), Sink::Kept(keeping)) = (owner, &runner.sink) {
            durables.push((keeping.name.clone(), runner.course.number, new));
            continue;
        }
        runner.run.forget_all();
        runner.course.parts = new;
        runner.start_rule(core);
        runner.gaps.push(Gap::Moved);
        desk.rehook(core, &[owner]);
        core.patterns.waker().wake();
    }
    durable::restart_patterns(core, durables)
}
