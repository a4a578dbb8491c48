//! What the nodes' subscribers want, as members of the hub's index. Links and advertisements read them
//! there, and the hub chooses among the members of each group.

use crate::cluster::message::Told;
use crate::commit::Member;
use crate::group::GROUPED;
use crate::{Core, network};
use hashbrown::HashMap;
use tidings_event::TopicPattern;
use tidings_filter::Expr;
use tidings_matcher::TermId;
use tidings_routing::{BrokerId, InterestId};

/// Marks a member that stands for a node's term, which the node matches itself.
pub(crate) const TOLD: u64 = 1 << 56;

#[derive(Debug, Default)]
pub(super) struct Interests {
    /// By session and number.
    members: HashMap<Member, (TermId, u64)>,
    /// They stay while shards are on the move, since the next holder will want them too.
    parting: Vec<(TermId, u64)>,
    /// The same for the parts of patterns.
    orders: HashMap<Member, Vec<(BrokerId, InterestId)>>,
    parting_orders: Vec<(BrokerId, InterestId)>,
}

impl Interests {
    pub fn take(&mut self, core: &Core, session: u32, changes: Vec<Told>) {
        let mut seats = Vec::new();
        core.index.change(|editor| {
            for change in &changes {
                match change {
                    Told::Joined { number, topic, filter, group, .. } => {
                        let topic = TopicPattern::parse(topic)
                            .unwrap_or_else(|_| TopicPattern::everything());
                        let filter =
                            tidings_filter::parse(filter).unwrap_or_else(|_| Expr::everything());
                        let own = Member { slot: session, version: *number };
                        let member = u64::from(own) | if group.is_some() { GROUPED } else { TOLD };
                        self.members.insert(own, (editor.insert(&topic, &filter, member), member));
                        seats.extend(
                            group.as_deref().map(|name| core.groups.join(own, &name.into())),
                        );
                    }
                    Told::Ordered { number, order } => {
                        let held = self.orders.entry(Member { slot: session, version: *number });
                        core.network
                            .replace_wants(held.or_default(), Vec::from_iter(order.wanted()));
                    }
                    Told::Left(number) => {
                        let own = Member { slot: session, version: *number };
                        self.parting_orders.extend(self.orders.remove(&own).into_iter().flatten());
                        match self.members.remove(&own) {
                            Some((term, member)) if member & GROUPED != 0 => {
                                editor.remove(term, member);
                                core.groups.leave(own);
                            }
                            other => self.parting.extend(other),
                        }
                    }
                }
            }
        });
        seats.iter().for_each(|it| it.start());
        for change in &changes {
            if let Told::Joined { states, .. } = change {
                states.iter().for_each(|topic| network::follow(core, topic));
            }
        }
        crate::adverts::tell(core);
    }

    pub fn end_session(&mut self, core: &Core, session: u32) {
        let all = self.members.keys().chain(self.orders.keys());
        let own = all.filter(|it| it.slot == session).map(|it| Told::Left(it.version));
        self.take(core, session, own.collect());
    }

    pub fn let_go(&mut self, core: &Core) {
        if !self.parting_orders.is_empty() {
            core.network.replace_wants(&mut self.parting_orders, Vec::new());
        }
        if !self.parting.is_empty() {
            core.index.change(|editor| {
                self.parting.drain(..).for_each(|(term, member)| editor.remove(term, member))
            });
        }
    }
}
