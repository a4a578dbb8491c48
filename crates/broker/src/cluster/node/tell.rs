//! What a node tells the hub of its subscribers: the members of groups, the parts of patterns, whether anybody
//! listens for notices, and if the hub needs them all the terms of its index.

use super::{Link, Node};
use crate::cluster::message::{ToHub, Told};
use crate::commit::Member;
use crate::patterns::placement::PartOrder;
use crate::{Core, Selection, network, notice};
use hashbrown::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use tidings_event::TopicPattern;
use tidings_filter::{Expr, Root};
use tidings_matcher::{TermId, Turnover};

const TOGETHER_MAX: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Interests {
    last_number: u32,
    /// By number, all that is in force, for the next hub. Those of groups have their members.
    told: HashMap<u32, (Told, Option<Member>)>,
    /// Each with its number, and how many members it has.
    terms: HashMap<TermId, (u32, usize)>,
    grouped: HashMap<Member, u32>,
    is_watching: bool,
    /// That of the index, as the hub last heard of a change.
    version: u64,
}

impl Interests {
    pub fn member_of(&self, number: u32) -> Option<Member> {
        self.told.get(&number)?.1
    }

    fn join(
        &mut self,
        topic: &TopicPattern,
        filter: &Expr,
        seat: Option<(Member, &str)>,
    ) -> (u32, Told) {
        let mut states = Vec::new();
        filter.each_path(&mut |path| {
            if let Root::State(name) = &path.root {
                states.extend(name.split('\0').next().map(String::from));
            }
        });
        self.last_number = self.last_number.wrapping_add(1);
        let (number, (member, group)) = (self.last_number, seat.unzip());
        let told = Told::Joined {
            number,
            topic: topic.to_string(),
            filter: filter.widened().to_string(),
            states,
            group: group.map(String::from),
        };
        self.told.insert(number, (told.clone(), member));
        (number, told)
    }

    fn leave(&mut self, number: u32) -> Told {
        self.told.remove(&number);
        Told::Left(number)
    }

    fn turn_over(&mut self, line: Turnover) -> Option<Told> {
        match line {
            Turnover::Joined { term, members, topic, filter } => {
                let count = members.iter().filter(|it| !network::is_grouped(**it)).count();
                if let Some((_, members)) = self.terms.get_mut(&term) {
                    *members += count;
                    return None;
                }
                let (number, told) = (count > 0 && filter != Expr::nothing())
                    .then(|| self.join(&topic, &filter, None))?;
                self.terms.insert(term, (number, count));
                Some(told)
            }
            Turnover::Left { term, member } => {
                let (number, members) =
                    self.terms.get_mut(&term).filter(|_| !network::is_grouped(member))?;
                *members -= 1;
                let number = Some(*number).filter(|_| *members == 0)?;
                self.terms.remove(&term);
                Some(self.leave(number))
            }
        }
    }

    pub fn tell_anew(&self, link: &Link) {
        send(link, self.told.values().map(|it| it.0.clone()).collect());
    }
}

fn send(link: &Link, changes: Vec<Told>) {
    changes.chunks(TOGETHER_MAX).for_each(|some| link.outlet.send(&ToHub::Told(some.into())));
}

impl Node {
    /// Works out some changes and sends them, in one step with any new session's start.
    fn change(&self, work: impl FnOnce(&mut Interests) -> Vec<Told>) {
        let interests = &mut *self.interests.lock();
        let changes = work(interests);
        self.link().into_iter().zip([changes]).for_each(|(link, changes)| send(&link, changes));
    }

    /// Tells the changes of the index, and gives whether those are told at all.
    pub(super) fn tell(&self, core: &Core) -> bool {
        let is_watched = self.view.borrow().is_watched;
        if is_watched {
            core.index.watch(0, Waker::noop().clone());
        }
        let turnover = core.index.take_turnover();
        self.change(|all| {
            all.is_watching |= is_watched;
            turnover.into_iter().filter_map(|line| all.turn_over(line)).collect()
        });
        let (all, version) = (&mut *self.interests.lock(), core.index.version());
        if std::mem::replace(&mut all.version, version) != version {
            self.link().iter().for_each(|link| link.outlet.send(&ToHub::Changed));
        }
        all.is_watching
    }

    /// Changes in one step what other brokers are to run for a pattern. `held` has the orders' numbers.
    pub fn replace_orders(&self, held: &mut Vec<u32>, new: Vec<PartOrder>) {
        self.change(|all| {
            let (old, mut changes) = (std::mem::take(held), Vec::new());
            for order in new {
                all.last_number = all.last_number.wrapping_add(1);
                let told = Told::Ordered { number: all.last_number, order };
                all.told.insert(all.last_number, (told.clone(), None));
                held.push(all.last_number);
                changes.push(told);
            }
            changes.extend(old.into_iter().map(|it| all.leave(it)));
            changes
        });
    }

    /// For a member of a group that has started.
    pub fn join_group(&self, member: Member, selection: &Selection, group: &str) {
        self.change(|all| {
            let (number, told) =
                all.join(&selection.topic, &selection.filter, Some((member, group)));
            all.grouped.insert(member, number);
            vec![told]
        });
    }

    pub fn leave_group(&self, member: Member) {
        self.change(|all| {
            Vec::from_iter(all.grouped.remove(&member).map(|number| all.leave(number)))
        });
    }

    /// Takes note of a new subscription's topic.
    pub fn note_topic(&self, topic: &TopicPattern) {
        if notice::may_be_offered_on(topic) && !self.has_listeners.swap(true, Relaxed) {
            self.link().iter().for_each(|link| link.outlet.send(&ToHub::HasListeners));
        }
    }

    /// Whether a new live subscription is in force only once the hub has heard of it.
    pub fn must_tell_of(&self, selection: &Selection) -> bool {
        selection.group.is_some()
            || notice::may_be_offered_on(&selection.topic)
            || self.view.borrow().is_watched
    }
}
