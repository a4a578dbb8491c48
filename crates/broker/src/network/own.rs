//! What this broker tells the others: its subscribers' interests, the state that it follows, and its offer.

use super::REMOTE;
use crate::access::Verb;
use crate::group::GROUPED;
use crate::limits::{EVERYWHERE_WAIT, FOLLOWED_MAX, LINGER};
use crate::{Broker, Core, Error, Selection, adverts, commit, durable, patterns, state};
use hashbrown::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::atomic::Ordering;
use tidings_event::TopicPattern;
use tidings_filter::{Expr, Root};
use tidings_matcher::{TermId, Turnover};
use tidings_routing::{COPIES, InterestId, Offer, Plane, Planes, Wanted};

/// Before the owner and the name of a group, in the label of its members' interests.
pub(super) const GROUP: &str = "group:";
/// Interests that the router takes in one go, so that links get their turn.
const TOGETHER_MAX: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Own {
    /// With how many members have it that are in no group.
    terms: HashMap<TermId, (InterestId, usize)>,
    /// The members that are told of by themselves: those of groups, and subscriptions that are blind to a plane.
    single: HashMap<u64, (Option<Plane>, InterestId)>,
}

/// The first levels of the topics whose state is copied here, each with the version of the interests that
/// first had it. The empty one stands for all.
#[derive(Debug, Default)]
pub(super) struct Followed(HashMap<Box<str>, u64>);

fn first_level(topic: &str) -> &str {
    topic.split('/').next().unwrap_or_default()
}

impl Followed {
    fn version_of(&self, topic: &str) -> Option<u64> {
        self.0.get(first_level(topic)).or(self.0.get("")).copied()
    }
}

/// The topics whose values a filter here has named. Short hashes bound its size, and one too many only costs time.
#[derive(Debug, Default)]
pub(super) struct Named(HashSet<u16>);

impl Named {
    fn add(&mut self, topic: &str) {
        self.0.insert(self.0.hasher().hash_one(topic) as u16);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn may_have(&self, topic: &str) -> bool {
        self.0.contains(&(self.0.hasher().hash_one(topic) as u16))
    }
}

enum Edit {
    Want(Option<Plane>, Wanted),
    Unwant((Option<Plane>, InterestId)),
}

pub(crate) fn is_grouped(member: u64) -> bool {
    member & GROUPED != 0 && durable::id_of(member).is_none() && !patterns::is_step(member)
}

impl Own {
    fn join(
        &mut self,
        core: &Core,
        (term, member): (TermId, u64),
        topic: &TopicPattern,
        filter: &Expr,
    ) -> Option<Edit> {
        if let Some(id) = durable::id_of(member).filter(|_| member & durable::BLIND != 0) {
            // As if it had come from that plane, which so is not told.
            let (from, wanted) =
                (core.network.blind_plane(id), Wanted::new("", topic.clone(), filter));
            self.single.insert(member, (from, wanted.id()));
            return Some(Edit::Want(from, wanted));
        }
        let wanted = if is_grouped(member) {
            let label = [GROUP, core.groups.roll().name_of(member.into())?].concat();
            let wanted = Wanted::new(&label, topic.clone(), filter);
            self.single.insert(member, (None, wanted.id()));
            wanted
        } else if let Some((_, members)) = self.terms.get_mut(&term) {
            *members += 1;
            return None;
        } else {
            let wanted = Wanted::new("", topic.clone(), filter);
            self.terms.insert(term, (wanted.id(), 1));
            wanted
        };
        filter.each_path(&mut |path| {
            if let Root::State(name) = &path.root {
                let topic = name.split('\0').next().unwrap_or_default();
                core.network.named.write().add(topic);
                follow(core, topic);
            }
        });
        Some(Edit::Want(None, wanted))
    }

    fn leave(&mut self, term: TermId, member: u64) -> Option<Edit> {
        if is_grouped(member) || durable::id_of(member).is_some() && member & durable::BLIND != 0 {
            return self.single.remove(&member).map(Edit::Unwant);
        }
        let (_, members) = self.terms.get_mut(&term)?;
        *members -= 1;
        (*members == 0)
            .then(|| self.terms.remove(&term))
            .flatten()
            .map(|it| Edit::Unwant((None, it.0)))
    }

    fn take(&mut self, core: &Core, turnover: Vec<Turnover>) {
        let mut edits = Vec::new();
        let apply = |edits: &mut Vec<Edit>| {
            let planes = &mut core.network.routing.lock().planes;
            edits.drain(..).for_each(|edit| match edit {
                Edit::Want(from, wanted) => planes.want(from, wanted),
                Edit::Unwant((from, id)) => planes.unwant(from, id),
            });
        };
        for line in turnover {
            match line {
                // Each broker has service events of its own, and a pattern's own filter passes nothing.
                Turnover::Joined { topic, filter, .. }
                    if topic.fixed_prefix().0.starts_with('$') || filter == Expr::nothing() => {}
                Turnover::Joined { term, members, topic, filter } => {
                    edits.extend(
                        members
                            .into_iter()
                            .filter_map(|it| self.join(core, (term, it), &topic, &filter)),
                    );
                }
                Turnover::Left { term, member } => edits.extend(self.leave(term, member)),
            }
            if edits.len() >= TOGETHER_MAX {
                apply(&mut edits);
            }
        }
        apply(&mut edits);
    }
}

pub(super) fn is_told(core: &Core) -> bool {
    core.network.told_version.load(Ordering::SeqCst) == core.index.version()
}

/// Gives the routers the changes of the index.
pub(super) fn tell(core: &Core) {
    let (network, version) = (&core.network, core.index.version());
    if version != network.told_version.load(Ordering::SeqCst)
        && network.is_active()
        && let Some(mut own) = network.own.try_lock()
    {
        let turnover = core.index.take_turnover();
        if !turnover.is_empty() {
            tokio::task::block_in_place(|| own.take(core, turnover));
        }
        network.told_version.store(version, Ordering::SeqCst);
    }
}

/// Readies the router for its first link. This blocks.
pub(super) fn activate(core: &Core) -> Result<(), Error> {
    let (network, own) = (&core.network, &mut *core.network.own.lock());
    if network.is_active.swap(true, Ordering::SeqCst) {
        return Ok(());
    }
    let has_run_before = network.is_in_use.swap(true, Ordering::SeqCst);
    renew_offer(core);
    core.index.watch(REMOTE, network.waker());
    own.take(core, core.index.take_turnover());
    if has_run_before {
        let until_us = core.clock.steady_us() + LINGER.as_micros() as i64;
        network.routing.lock().planes.iter_mut().for_each(|it| it.1.linger_until(until_us));
    }
    network.ask_for_chores();
    // Values that were set before the last moment are in the table after this, and later ones follow by themselves.
    drop(crate::draft::Draft::begin(core));
    commit::flush(core);
    state::first_levels(core, FOLLOWED_MAX + 1)
        .map(|all| all.iter().for_each(|level| follow(core, level)))
}

/// What this broker may now publish.
pub(super) fn offer(core: &Core) -> Offer {
    let advertised =
        if core.catalogue.has_advertised_only() { adverts::declared(core) } else { Vec::new() };
    let imported = |it: &TopicPattern| (it.clone(), Expr::everything());
    let imported: Vec<_> = core
        .network
        .partners
        .read()
        .values()
        .flat_map(|it| it.import_topics().map(imported))
        .collect();
    // An edge may publish anything.
    let channels =
        if core.network.edges.read().is_empty() { core.catalogue.closed() } else { Vec::new() };
    Offer {
        channels,
        advertised: [advertised, imported].concat(),
        runs_parts: true,
        keeps_directory: true,
    }
}

pub(crate) fn renew_offer(core: &Core) {
    if core.network.is_active() {
        let (_turn, offer) = (core.network.offering.lock(), offer(core));
        core.network.with_router(|router| router.set_offer(&offer));
        core.network.ask_for_chores();
    }
}

/// From now on, keeps copies of the values whose topics have the first level of this one, or with an
/// empty one of all.
pub(crate) fn follow(core: &Core, topic: &str) {
    let (network, level) = (&core.network, first_level(topic));
    if !network.is_active()
        || level.starts_with('$')
        || network.followed.read().version_of(level).is_some()
    {
        return;
    }
    let Followed(followed) = &mut *network.followed.write();
    let own =
        TopicPattern::parse(&format!("{level}/**")).ok().filter(|_| followed.len() < FOLLOWED_MAX);
    followed.entry(if own.is_some() { level.into() } else { "".into() }).or_insert_with(|| {
        let wanted =
            Wanted::new(COPIES, own.unwrap_or_else(TopicPattern::everything), &Expr::everything());
        network.ring();
        let planes = &mut network.routing.lock().planes;
        planes.want(None, wanted);
        planes.inner.interests_version()
    });
}

impl Broker {
    /// Waits a moment, if need be, until the value that another broker has for a topic is here.
    pub async fn follow_state(&self, topic: &str) {
        let may = |verb| self.principal().is_ok_and(|it| it.check_topic(verb, topic).is_ok());
        if self.core.network.is_active() && (may(Verb::Subscribe) || may(Verb::Publish)) {
            self.wait_for_copies(topic).await;
        }
    }

    /// The same for all that a selection may have.
    pub async fn follow_states(&self, selection: &Selection) {
        if self.core.network.is_active() {
            self.wait_for_copies(selection.topic.fixed_prefix().0).await;
        }
    }

    async fn wait_for_copies(&self, topic: &str) {
        follow(&self.core, topic);
        let version = self.core.network.followed.read().version_of(topic).unwrap_or(0);
        let is_here = |planes: &Planes| {
            planes.inner.is_settled(version)
                && planes
                    .iter()
                    .all(|(plane, it)| !matches!(plane, Plane::Edge(_)) || it.has_spread())
        };
        self.wait_until(EVERYWHERE_WAIT, || is_here(&self.core.network.routing.lock().planes))
            .await;
    }
}
