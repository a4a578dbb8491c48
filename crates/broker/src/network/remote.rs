//! Other brokers' interests: in the index, and in the store, so that they hold while those brokers are away.

use super::guests::{self, Guests};
use super::own::GROUP;
use super::{delegated, directory};
use crate::access::Charge;
use crate::group::GROUPED;
use crate::patterns::{Brief, Course, Kind, placement};
use crate::tables::{self, BROKERS, INTERESTS, MARKS};
use crate::transaction::Transaction;
use crate::{Core, Error, SubscriptionFields, state};
use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;
use std::sync::atomic::Ordering;
use tidings_event::TopicPattern;
use tidings_event::wire::take_text;
use tidings_filter::Expr;
use tidings_matcher::TermId;
use tidings_routing::{
    BrokerId, COPIES, ENTRY, FOREIGN, Interest, InterestId, PRIORITIES, Plane, Refusal, Step,
    Wanted,
};
use tidings_store::Edit;

pub(super) type Remotes = HashMap<BrokerId, Remote>;
type Added<'a> = &'a (InterestId, Interest);

/// In a broker's row, after its name, if it is not of this domain's inner plane.
const OUTSIDE: &str = "\0outside";

#[derive(Debug, Default)]
pub(super) struct Remote {
    /// As it is stored.
    name: String,
    plane: Plane,
    interests: HashMap<InterestId, Held>,
    guests: Guests,
    /// Of a domain that is over its quotas, what stands for the interests past them.
    catch_all: Option<Held>,
    /// The store may lack some of its changes.
    pub is_unsure: bool,
}

#[derive(Debug)]
enum Held {
    /// Each with its member, and as the other planes were told of it.
    Terms(SmallVec<[(TermId, u64, InterestId); 1]>, Option<Charge>),
    Copies(TopicPattern, InterestId),
    Guest(Box<str>),
    Delegated(Box<(String, SubscriptionFields)>),
    Entry,
    Excess,
}

/// One on its way into the index.
struct Judged {
    id: Option<InterestId>,
    terms: SmallVec<[(TopicPattern, Expr, Wanted); 1]>,
    label: Box<str>,
    charge: Option<Charge>,
}

pub(super) fn key(broker: BrokerId, rest: &[u8]) -> Vec<u8> {
    [&broker.0.to_be_bytes(), rest].concat()
}

pub(super) fn split_key(key: &[u8]) -> Option<(BrokerId, &[u8])> {
    key.split_first_chunk().map(|(id, rest)| (BrokerId(u64::from_be_bytes(*id)), rest))
}

/// The interests that the store has of a broker. `guest` is given the course of each that is a part.
fn stored(
    core: &Core,
    broker: BrokerId,
    mut guest: impl FnMut(&str, Course),
) -> Result<Vec<(InterestId, Interest)>, Error> {
    let mut read = |key: &[u8], mut value: &[u8]| {
        let id = InterestId(u64::from_be_bytes(split_key(key)?.1.try_into().ok()?));
        let [label, topic, filter] = [(); 3].map(|()| take_text(&mut value).map(Box::from));
        if !value.is_empty() {
            guest(label.as_deref()?, tables::decode(INTERESTS, value).ok()?);
        }
        Some((id, Interest { label: label?, topic: topic?, filter: filter? }))
    };
    let mut all = Vec::new();
    for rows in
        tables::pages(&*core.tables, INTERESTS, key(broker, &[]), Some(key(broker, &[0xFF; 9])))
    {
        for (key, value) in rows? {
            all.push(read(&key, &value).ok_or_else(|| tables::malformed(INTERESTS))?);
        }
    }
    Ok(all)
}

/// One change to a broker's interests, as it is worked out.
struct Change<'a> {
    core: &'a Core,
    broker: BrokerId,
    judged: Vec<Judged>,
    guests: Vec<(u64, Kind)>,
    /// Of an interest that can't be read.
    fault: Option<String>,
    /// What is refused has been told of before.
    is_old: bool,
}

impl<'a> Change<'a> {
    fn new(core: &'a Core, broker: BrokerId, is_old: bool) -> Self {
        Self { core, broker, judged: Vec::new(), guests: Vec::new(), fault: None, is_old }
    }

    fn audit(&self, code: &str, detail: impl FnOnce() -> String) {
        if !self.is_old {
            self.core.audit_link(self.broker, code, &detail());
        }
    }

    /// Gives what is held for one that is not to be in the index.
    fn judge_foreign(
        &mut self,
        id: Option<InterestId>,
        (topics, filter): (TopicPattern, Expr),
    ) -> Option<Held> {
        let partner = self.core.network.partner(self.broker)?;
        let selections = partner.selections(&topics, &filter);
        if selections.is_empty() {
            self.audit("forbidden", || {
                format!(
                    "its interest in `{topics}` is beyond the export rules, or reads a hidden field"
                )
            });
        }
        let cost = selections.iter().map(|it| it.cost()).sum();
        let charge =
            match id.map(|_| partner.principal.charge(selections.len() as u64, cost)).transpose() {
                Ok(charge) => charge,
                Err(fault) => {
                    self.audit(fault.code(), || {
                        format!("{fault}; until then it gets all that may be exported")
                    });
                    return Some(Held::Excess);
                }
            };
        let term = |it: crate::Selection| {
            (it.topic.clone(), Expr::clone(&it.filter), Wanted::new(FOREIGN, it.topic, &it.filter))
        };
        self.judged.push(Judged {
            id,
            terms: selections.into_iter().map(term).collect(),
            label: "".into(),
            charge,
        });
        None
    }
}

impl Remote {
    pub fn new(plane: Plane) -> Self {
        Self { plane, ..Self::default() }
    }

    pub fn guest(&self, label: &str) -> Option<u64> {
        self.guests.course(label).map(|course| course.number)
    }

    /// An edge's subscriptions, each with its name here.
    pub fn delegated(&self) -> impl Iterator<Item = &(String, SubscriptionFields)> {
        let all = self.interests.values().filter(|_| matches!(self.plane, Plane::Edge(_)));
        all.filter_map(|it| if let Held::Delegated(it) = it { Some(&**it) } else { None })
    }

    /// Gives what is held for it, unless it is to go into the index. Within a domain, a filter that can't be read stands for everything.
    fn judge(
        &mut self,
        change: &mut Change<'_>,
        (id, interest): Added<'_>,
    ) -> Result<Option<Held>, String> {
        let (core, broker, label) = (change.core, change.broker, &*interest.label);
        match self.plane {
            plane if label.starts_with(ENTRY) => {
                directory::hear(core, (broker, plane), *id, interest);
                return Ok(Some(Held::Entry));
            }
            Plane::Outer => return Ok(change.judge_foreign(Some(*id), interest.parse()?)),
            Plane::Inner if label.starts_with(placement::LABEL) => {
                change.guests.push(self.guests.add(core, broker, interest)?);
                return Ok(Some(Held::Guest(label.into())));
            }
            Plane::Edge(_) if label.starts_with(delegated::LABEL) => {
                core.network.ask_for_chores();
                return Ok(Some(Held::Delegated(Box::new(delegated::read(interest)?))));
            }
            _ => {}
        }
        let (everything, parsed) =
            (Interest::everything(), interest.parse().map_err(|it| change.fault = Some(it)));
        let text = if parsed.is_ok() { interest } else { &everything };
        let (topic, filter) = parsed.unwrap_or((TopicPattern::everything(), Expr::everything()));
        let passed_on =
            if [COPIES, FOREIGN].contains(&label) || label.starts_with(GROUP) { label } else { "" };
        let wanted = Wanted::heard(passed_on, text, (topic.clone(), filter.clone()));
        if label != COPIES {
            change.judged.push(Judged {
                id: Some(*id),
                terms: [(topic, filter, wanted)].into(),
                label: label.into(),
                charge: None,
            });
            return Ok(None);
        }
        let held = Held::Copies(topic.clone(), wanted.id());
        core.network.claimants.write().follow(broker, *id, &topic);
        core.network.routing.lock().planes.want(Some(self.plane), wanted);
        Ok(Some(held))
    }

    /// Publishers see it all at once, but for the parts of patterns, whose changes are left in `change`.
    fn apply(&mut self, change: &mut Change<'_>, removed: &[InterestId], added: &[Added<'_>]) {
        let (core, broker, from) = (change.core, change.broker, Some(self.plane));
        let (network, mut gone) = (&core.network, Vec::new());
        for id in removed {
            match self.interests.remove(id) {
                // Its charge is given back first.
                Some(Held::Terms(terms, _charge)) => gone.push((*id, Held::Terms(terms, None))),
                Some(Held::Entry) => directory::unhear(core, broker, *id),
                held => gone.extend(held.map(|it| (*id, it))),
            }
        }
        for one in added {
            let held = self.judge(change, one).map_err(|fault| change.fault = Some(fault));
            self.interests.extend(held.ok().flatten().map(|it| (one.0, it)));
        }
        let is_over = self.plane == Plane::Outer
            && self.interests.values().any(|it| matches!(it, Held::Excess));
        gone.extend(self.catch_all.take().map(|it| (InterestId(0), it)));
        if is_over {
            change.judge_foreign(None, (TopicPattern::everything(), Expr::everything()));
        }
        if change.judged.is_empty() && gone.is_empty() {
            return;
        }
        let mut told = Vec::new();
        core.index.change(|editor| {
            for Judged { id, terms, label, charge } in change.judged.drain(..) {
                let insert = |(topic, filter, wanted): (TopicPattern, Expr, Wanted)| {
                    let mut member = network.claimants.write().new_member(broker, &label);
                    if let Some(group) = label.strip_prefix(GROUP) {
                        core.groups.join(member.into(), &group.into()).start();
                        member |= GROUPED;
                    }
                    let held = (editor.insert(&topic, &filter, member), member, wanted.id());
                    told.push(wanted);
                    held
                };
                match (id, Held::Terms(terms.into_iter().map(insert).collect(), charge)) {
                    (Some(id), held) => drop(self.interests.insert(id, held)),
                    (None, held) => self.catch_all = Some(held),
                }
            }
            for (_, held) in &gone {
                if let Held::Terms(terms, _) = held {
                    terms.iter().for_each(|(term, member, _)| editor.remove(*term, *member));
                }
            }
        });
        told.into_iter().for_each(|wanted| network.routing.lock().planes.want(from, wanted));
        for (id, held) in gone {
            match held {
                Held::Terms(terms, _) => terms.into_iter().for_each(|(_, member, told)| {
                    core.groups.leave(member.into());
                    network.claimants.write().release(member);
                    network.routing.lock().planes.unwant(from, told);
                }),
                Held::Copies(topics, told) => {
                    network.claimants.write().unfollow(broker, id, &topics);
                    network.routing.lock().planes.unwant(from, told);
                }
                Held::Guest(label) => change.guests.extend(self.guests.remove(&label)),
                Held::Delegated(_) => network.ask_for_chores(),
                Held::Entry | Held::Excess => {}
            }
        }
    }

    /// Puts a step in force, and adds what is to be stored of it. Gives the end of the copies of state that it has queued. This blocks.
    pub fn take(&mut self, step: &Step, transaction: &mut Transaction<'_>) -> Result<u64, Error> {
        let (core, broker) = (transaction.core, step.from);
        let was_unsure = std::mem::replace(&mut self.is_unsure, true);
        let mut listed = HashSet::new();
        let added: Vec<_> = step.added.iter().filter(|it| listed.insert(it.0)).collect();
        let mut removed: Vec<_> = if step.replaces_all {
            self.interests.keys().copied().collect()
        } else {
            step.removed.clone()
        };
        if was_unsure && step.replaces_all {
            removed.extend(stored(core, broker, |_, _| {})?.into_iter().map(|it| it.0));
        }
        removed.retain(|id| !listed.contains(id));
        let new: Vec<_> =
            added.iter().copied().filter(|it| !self.interests.contains_key(&it.0)).collect();
        let mut change = Change::new(core, broker, false);
        self.apply(&mut change, &removed, &new);
        guests::host(core, change.guests);
        if let Some(fault) = change.fault {
            tracing::warn!(%broker, %fault, "another broker has an interest that can't be read");
            let refusal =
                Refusal::new("nonsense", format!("one of its interests can't be read: {fault}"));
            core.network.with_plane(self.plane, |router| router.cut_off(broker, &refusal));
        }
        let (edits, mut fill) = (&mut transaction.edits, 0);
        removed
            .iter()
            .for_each(|id| edits.push(INTERESTS, &key(broker, &id.0.to_be_bytes()), Edit::Delete));
        for (id, interest) in if was_unsure { added } else { new } {
            let Some(held) = self.interests.get(id) else { continue };
            if let Held::Copies(topics, _) = held {
                fill = fill.max(state::fill(core, broker, topics)?);
            }
            let mut value = Vec::new();
            interest.write(&mut value);
            value.extend(
                self.guests.course(&interest.label).map(tables::encode).unwrap_or_default(),
            );
            edits.push(INTERESTS, &key(broker, &id.0.to_be_bytes()), Edit::Put(&value));
        }
        let name = core.network.name_of(broker).unwrap_or_default();
        if was_unsure || name != self.name {
            let row = [&*name, if self.plane == Plane::Inner { "" } else { OUTSIDE }].concat();
            edits.push(BROKERS, &key(broker, &[]), Edit::Put(row.as_bytes()));
            core.network
                .claimants
                .write()
                .inner
                .extend((self.plane == Plane::Inner).then_some(broker));
        }
        (self.name, self.is_unsure) = (name, false);
        Ok(fill)
    }

    pub fn judge_anew(&mut self, core: &Core, broker: BrokerId) -> Result<(), Error> {
        let (ids, all): (Vec<_>, _) =
            (self.interests.keys().copied().collect(), stored(core, broker, |_, _| {})?);
        self.apply(&mut Change::new(core, broker, false), &ids, &all.iter().collect::<Vec<_>>());
        Ok(())
    }

    /// Takes all of it out of force, and adds the deletion of its rows.
    pub fn forget(mut self, broker: BrokerId, transaction: &mut Transaction<'_>) {
        let (core, edits) = (transaction.core, &mut transaction.edits);
        let (ids, mut change): (Vec<_>, _) =
            (self.interests.keys().copied().collect(), Change::new(core, broker, true));
        self.apply(&mut change, &ids, &[]);
        guests::host(core, change.guests);
        core.network.claimants.write().inner.remove(&broker);
        ids.iter()
            .for_each(|id| edits.push(INTERESTS, &key(broker, &id.0.to_be_bytes()), Edit::Delete));
        (0..PRIORITIES as u8)
            .for_each(|priority| edits.push(MARKS, &key(broker, &[priority]), Edit::Delete));
        edits.push(BROKERS, &key(broker, &[]), Edit::Delete);
    }
}

/// Gives each broker, and the topics that it wants.
pub(super) fn load(
    core: &Core,
    remotes: &mut Remotes,
    briefs: &mut Vec<Brief>,
) -> Result<Vec<(BrokerId, HashSet<TopicPattern>)>, Error> {
    let mut all = Vec::new();
    for rows in tables::pages(&*core.tables, BROKERS, Vec::new(), None) {
        for (key, row) in rows? {
            let (broker, _) = split_key(&key).ok_or_else(|| tables::malformed(BROKERS))?;
            let (row, plane) = (String::from_utf8_lossy(&row), core.network.plane_of(broker));
            // A crash has cut the removal of a domain short.
            if row.ends_with(OUTSIDE) && plane == Plane::Inner {
                continue;
            }
            let (remote, mut change) = (
                remotes.entry(broker).or_insert(Remote::new(plane)),
                Change::new(core, broker, true),
            );
            let interests =
                stored(core, broker, |label, course| remote.guests.remember(label, course))?;
            remote.name = row.trim_end_matches(OUTSIDE).into();
            remote.apply(&mut change, &[], &interests.iter().collect::<Vec<_>>());
            briefs.extend(
                guests::last_words(change.guests).into_iter().filter_map(|it| it.1.brief()),
            );
            core.network.with_plane(plane, |router| {
                router.remember(broker, &remote.name);
                interests.iter().for_each(|(id, it)| router.remember_interest(broker, *id, it));
            });
            core.network.claimants.write().inner.extend((plane == Plane::Inner).then_some(broker));
            let wanted = interests
                .iter()
                .map(|it| &it.1)
                .filter(|it| &*it.label != COPIES && !it.label.starts_with(ENTRY));
            let topics = wanted.filter_map(|it| TopicPattern::parse(&it.topic).ok());
            let ours = |topics| match core.network.partner(broker) {
                Some(partner) => partner
                    .selections(&topics, &Expr::everything())
                    .into_iter()
                    .map(|it| it.topic)
                    .collect(),
                None => vec![topics],
            };
            all.push((broker, topics.flat_map(ours).collect()));
            core.network.is_in_use.store(true, Ordering::SeqCst);
        }
    }
    Ok(all)
}
