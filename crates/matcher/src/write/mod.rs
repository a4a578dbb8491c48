//! Adding and removing subscriptions, and the books that only the writer needs for it.

mod choice;
mod compile;
mod decompile;
mod holds;
mod interner;
mod journal;
mod plan;
mod route;
mod tune;
mod words;

pub use journal::Turnover;
pub(crate) use tune::Round;

use crate::TermId;
use crate::key::{self, Key};
use crate::program::{Found, Op};
use crate::tables::{Edit, Field, Lane, Members, Needs, Reach, Tables, label_of};
use hashbrown::{HashMap, HashTable};
use interner::Interner;
use std::borrow::Cow;
use std::hash::BuildHasher;
use tidings_event::{Publisher, TopicPattern};
use tidings_filter::{Constant, Expr};

/// A longer program is not put in buckets, but in a lane that they refer to.
const FILED_OPS_MAX: usize = 16;

/// Where a term was filed. Its program is not kept here: that is in the tables.
#[derive(Debug, Default)]
struct Ticket {
    routes: Box<[Key]>,
    /// The id of its topic pattern, shifted, and its [`Needs`].
    topic_and_needs: u32,
    hash: u32,
}

impl Ticket {
    fn topic(&self) -> u32 {
        self.topic_and_needs >> 2
    }

    fn program<'t>(&self, tables: &'t Tables, term: u32) -> impl Iterator<Item = Op> + use<'t> {
        let route = key::routes(&self.routes).next();
        let bucket = route.and_then(|route| tables.bucket(self.topic(), route));
        bucket
            .and_then(|bucket| bucket.programs.of_term(term))
            .expect("a term is where its ticket says")
    }

    fn needs(&self) -> Needs {
        [Needs::Nothing, Needs::Envelope, Needs::Body][self.topic_and_needs as usize & 3]
    }
}

/// Spreads a ticket's short hash over the bits that the table uses.
fn widen(hash: u32) -> u64 {
    (u64::from(hash) << 32) | u64::from(hash)
}

/// The group for a subscription, and what is then left of its filter.
fn divide<'f>(pattern: &TopicPattern, filter: &'f Expr) -> (Reach, Cow<'f, Expr>) {
    let of_publisher = |(at, condition): (usize, &Expr)| match condition.attribute_values()? {
        (name, [Constant::Text(value)]) if Publisher::ATTRIBUTES.contains(&name) => {
            Some((at, label_of(name, value)))
        }
        _ => None,
    };
    let (conditions, pattern) = (filter.conditions(), pattern.clone());
    let Some((at, label)) = conditions.iter().enumerate().find_map(of_publisher) else {
        return (Reach { pattern, publisher: None }, Cow::Borrowed(filter));
    };
    let rest = conditions[..at].iter().chain(&conditions[at + 1..]).cloned();
    (Reach { pattern, publisher: Some(label) }, Cow::Owned(Expr::all(rest)))
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    fields: Interner<Field>,
    lanes: Interner<Lane>,
    /// By field and word.
    word_users: HashMap<(u32, usize), u32>,
    /// By term.
    tickets: Vec<Ticket>,
    free_terms: Vec<u32>,
    /// Every term, by its topic pattern and program.
    terms: HashTable<u32>,
    /// Made to one copy of the tables, and not yet to the other.
    edits: Vec<Edit>,
    pub journal: Option<journal::Journal>,
    pub is_taker: Option<fn(u64) -> bool>,
}

impl Catalog {
    /// Brings `tables` up to `edited`.
    pub fn repeat_edits(&mut self, tables: &mut Tables, edited: &Tables) {
        self.edits.drain(..).for_each(|edit| tables.apply(&edit, Some(edited)));
        self.edits.shrink_to(64);
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
            && self.lanes.is_empty()
            && self.word_users.is_empty()
            && self.terms.is_empty()
    }
}

/// Edits an index, within [`crate::Index::change`].
#[derive(Debug)]
pub struct Editor<'a> {
    catalog: &'a mut Catalog,
    tables: &'a mut Tables,
}

impl<'a> Editor<'a> {
    pub(crate) fn new(catalog: &'a mut Catalog, tables: &'a mut Tables) -> Self {
        Self { catalog, tables }
    }

    /// Subscribes `member`, which is any number of the caller's below 2⁶³. Equal
    /// subscriptions give the same term, and a member has a term once however often it is inserted.
    pub fn insert(&mut self, pattern: &TopicPattern, filter: &Expr, member: u64) -> TermId {
        assert!(member <= Members::MEMBER_MAX, "a member must be below 2⁶³");
        let (whole, (reach, filter)) = (filter, divide(pattern, filter));
        let mut program = self.compile(&filter, false);
        if program.len() > FILED_OPS_MAX {
            program = vec![self.condition_op(Lane::Program(program.into()), false)];
        }
        let hash = self.tables.hasher.hash_one((&reach, &program)) as u32;
        let term = match self.find(&reach, &program, hash) {
            Some(term) => {
                self.release_program(&program);
                term
            }
            None => self.add_term(reach, &filter, program, hash),
        };
        if let Some(lines) =
            self.catalog.journal_of(member).filter(|_| !self.tables.members.has(term, member))
        {
            let (topic, filter) = (pattern.clone(), whole.clone());
            lines.push(Turnover::Joined {
                term: TermId(term),
                members: vec![member],
                topic,
                filter,
            });
        }
        self.count_taker(term, member, true);
        self.edit(Edit::Join { term, member });
        TermId(term)
    }

    /// Unsubscribes `member`. If it doesn't have the term, nothing happens.
    pub fn remove(&mut self, TermId(term): TermId, member: u64) {
        let had_members = self.tables.members.has_any(term);
        if let Some(lines) =
            self.catalog.journal_of(member).filter(|_| self.tables.members.has(term, member))
        {
            lines.push(Turnover::Left { term: TermId(term), member });
        }
        self.count_taker(term, member, false);
        self.edit(Edit::Leave { term, member });
        if !had_members || self.tables.members.has_any(term) {
            return;
        }
        let program = self.program_of(term).collect::<Vec<_>>();
        let ticket = std::mem::take(&mut self.catalog.tickets[term as usize]);
        if let Ok(found) = self.catalog.terms.find_entry(widen(ticket.hash), |other| *other == term)
        {
            found.remove();
        }
        self.catalog.free_terms.push(term);
        let (topic, needs) = (ticket.topic(), ticket.needs());
        self.unplace(topic, term, ticket.routes);
        self.edit(Edit::ReleaseTopic(topic, needs));
        self.release_program(&program);
    }

    fn count_taker(&mut self, term: u32, member: u64, joins: bool) {
        if self.catalog.is_taker.is_some_and(|is_taker| is_taker(member))
            && self.tables.members.has(term, member) != joins
        {
            let topic = self.catalog.tickets[term as usize].topic();
            self.edit(Edit::CountTaker { topic, step: if joins { 1 } else { -1 } });
        }
    }

    fn find(&self, reach: &Reach, program: &[Op], hash: u32) -> Option<u32> {
        let topic = self.tables.topics.find(reach)?;
        let is_same = |term: &u32| {
            let ticket = &self.catalog.tickets[*term as usize];
            ticket.hash == hash
                && ticket.topic() == topic
                && self.program_of(*term).eq(program.iter().copied())
        };
        self.catalog.terms.find(widen(hash), is_same).copied()
    }

    fn program_of(&self, term: u32) -> impl Iterator<Item = Op> {
        self.catalog.tickets[term as usize].program(self.tables, term)
    }

    fn add_term(&mut self, reach: Reach, filter: &Expr, program: Vec<Op>, hash: u32) -> u32 {
        let is_unfiltered = *filter == Expr::everything();
        let mut needs = if is_unfiltered { Needs::Nothing } else { Needs::Envelope };
        filter.body_paths(&mut |_| needs = Needs::Body);
        self.edit(Edit::AcquireTopic(reach.clone(), needs));
        let topic = self.tables.topics.find(&reach).expect("the group was just acquired");
        let term = self.catalog.free_terms.pop().unwrap_or_else(|| {
            self.catalog.tickets.push(Ticket::default());
            self.catalog.tickets.len() as u32 - 1
        });

        let plan = self.plan(filter, None);
        let routes = route::choose(self.tables, self.tables.bucket(topic, &[]), &plan.branches);
        self.place(topic, term, &routes, program);
        self.release_plan(&plan);

        let Catalog { tickets, terms, .. } = self.catalog;
        tickets[term as usize] =
            Ticket { routes, topic_and_needs: (topic << 2) | needs as u32, hash };
        terms.insert_unique(widen(hash), term, |term| widen(tickets[*term as usize].hash));
        term
    }

    /// Moves a term. The caller holds on to the fields of the new routes meanwhile.
    fn refile(&mut self, term: u32, routes: Box<[Key]>) {
        let program = self.program_of(term).collect();
        let ticket = &mut self.catalog.tickets[term as usize];
        let (topic, old) = (ticket.topic(), std::mem::replace(&mut ticket.routes, routes.clone()));
        self.unplace(topic, term, old);
        self.place(topic, term, &routes, program);
    }

    fn place(&mut self, topic: u32, term: u32, routes: &[Key], mut program: Vec<Op>) {
        routes.iter().filter_map(Key::field).for_each(|field| self.catalog.fields.share(field));
        if let Some(last) = program.last_mut() {
            last.end_program(Found::new(term, key::routes(routes).nth(1).is_some()));
        }
        self.edit(Edit::Place { topic, routes: routes.into(), program });
    }

    fn unplace(&mut self, topic: u32, term: u32, routes: Box<[Key]>) {
        self.edit(Edit::Unplace { topic, routes: routes.clone(), term });
        routes.iter().filter_map(Key::field).for_each(|field| self.release_field(field));
    }

    fn edit(&mut self, edit: Edit) {
        self.tables.apply(&edit, None);
        self.catalog.edits.push(edit);
    }
}
