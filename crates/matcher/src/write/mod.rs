//! Adding and removing subscriptions, and the books that only the writer needs for it.

mod compile;
mod interner;
mod plan;
mod route;

use crate::TermId;
use crate::key::{self, Key};
use crate::program::{self, Cursor, Entry, Head, Held, Op};
use crate::tables::{Edit, Field, Members, Shared, Tables};
use hashbrown::HashTable;
use interner::Interner;
use std::hash::BuildHasher;
use tidings_event::TopicPattern;
use tidings_filter::{Expr, Path};

/// A longer program is not copied into several buckets, but shared by them.
const COPIED_BYTES_MAX: usize = 64;

/// Where a term was filed. Its program is not kept here: that is in the tables.
#[derive(Debug, Default)]
struct Ticket {
    routes: Box<[Key]>,
    /// The id of its topic pattern, shifted, and whether it looks inside the body.
    topic_and_reads_body: u32,
    hash: u32,
}

impl Ticket {
    fn topic(&self) -> u32 {
        self.topic_and_reads_body >> 1
    }
}

/// Spreads a ticket's short hash over the bits that the table uses.
fn widen(hash: u32) -> u64 {
    (u64::from(hash) << 32) | u64::from(hash)
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    fields: Interner<Field>,
    shared: Interner<Shared>,
    /// By term.
    tickets: Vec<Ticket>,
    free_terms: Vec<u32>,
    /// Every term, by its topic pattern and program.
    terms: HashTable<u32>,
    /// Made to one copy of the tables, and not yet to the other.
    edits: Vec<Edit>,
}

impl Catalog {
    pub fn repeat_edits(&mut self, tables: &mut Tables) {
        self.edits.drain(..).for_each(|edit| tables.apply(&edit));
        self.edits.shrink_to(64);
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.shared.is_empty() && self.terms.is_empty()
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

    /// Subscribes `member`, which is any number of the caller's but the two greatest. Equal
    /// subscriptions give the same term, and a member has a term once however often it is inserted.
    pub fn insert(&mut self, pattern: &TopicPattern, filter: &Expr, member: u64) -> TermId {
        assert!(member <= Members::MEMBER_MAX, "the two greatest numbers can't be members");
        let program = self.compile(filter);
        let hash = self.tables.hasher.hash_one((pattern, &program)) as u32;
        let term = match self.find(pattern, &program, hash) {
            Some(term) => {
                self.release_all(&program);
                term
            }
            None => self.file(pattern, filter, program, hash),
        };
        self.edit(Edit::Join { term, member });
        TermId(term)
    }

    /// Unsubscribes `member`. If it doesn't have the term, nothing happens.
    pub fn remove(&mut self, TermId(term): TermId, member: u64) {
        let had_members = self.tables.members.has_any(term);
        self.edit(Edit::Leave { term, member });
        if !had_members || self.tables.members.has_any(term) {
            return;
        }
        let program = self.filed_program(term).to_vec();
        let ticket = std::mem::take(&mut self.catalog.tickets[term as usize]);
        if let Ok(found) = self.catalog.terms.find_entry(widen(ticket.hash), |other| *other == term)
        {
            found.remove();
        }
        self.catalog.free_terms.push(term);
        let (topic, reads_body) = (ticket.topic(), ticket.topic_and_reads_body & 1 == 1);
        self.edit(Edit::Unplace { topic, routes: ticket.routes.clone(), term, reads_body });
        ticket.routes.iter().for_each(|key| self.release(Held::Field(key.field())));
        self.release_all(&program);
    }

    fn find(&self, pattern: &TopicPattern, program: &[u8], hash: u32) -> Option<u32> {
        let topic = self.tables.topics.find(pattern)?;
        let is_same = |term: &u32| {
            let ticket = &self.catalog.tickets[*term as usize];
            ticket.hash == hash && ticket.topic() == topic && self.whole_program(*term) == program
        };
        self.catalog.terms.find(widen(hash), is_same).copied()
    }

    /// The program in the term's entries.
    fn filed_program(&self, term: u32) -> &[u8] {
        let ticket = &self.catalog.tickets[term as usize];
        let top = &self.tables.topics.group(ticket.topic()).bucket;
        key::routes(&ticket.routes)
            .next()
            .and_then(|route| {
                route.iter().try_fold(top, |bucket, key| self.tables.below(bucket, key))
            })
            .and_then(|bucket| Entry::all(&bucket.entries).find(|entry| entry.term == term))
            .expect("a term is where its ticket says")
            .program
    }

    /// The term's program as it was compiled, which its entries may only refer to.
    fn whole_program(&self, term: u32) -> &[u8] {
        let filed = self.filed_program(term);
        if let Some(Head { op: Op::Shared, argument, .. }) = Cursor(filed).head()
            && let Shared::Program(whole) = self.tables.shared(argument)
        {
            return whole;
        }
        filed
    }

    fn file(
        &mut self,
        pattern: &TopicPattern,
        filter: &Expr,
        mut program: Vec<u8>,
        hash: u32,
    ) -> u32 {
        let plan = self.plan(filter);
        let top =
            self.tables.topics.find(pattern).map(|topic| &self.tables.topics.group(topic).bucket);
        let routes = route::choose(self.tables, top, &plan.branches);
        routes.iter().for_each(|key| self.catalog.fields.share(key.field()));
        plan.fields.iter().for_each(|field| self.release(Held::Field(*field)));

        let elsewhere = key::routes(&routes).nth(1).is_some();
        if program.len() > if elsewhere { COPIED_BYTES_MAX } else { Entry::PROGRAM_BYTES_MAX } {
            let argument =
                self.acquire_shared(Shared::Program(std::mem::take(&mut program).into()));
            Head { op: Op::Shared, negated: false, argument }.write(&mut program);
        }
        let mut reads_body = false;
        filter.body_paths(&mut |_| reads_body = true);
        let term = self.catalog.free_terms.pop().unwrap_or_else(|| {
            self.catalog.tickets.push(Ticket::default());
            self.catalog.tickets.len() as u32 - 1
        });
        let entry = Entry { term, elsewhere, program: &program }.encode();
        self.edit(Edit::Place {
            pattern: pattern.clone(),
            routes: routes.clone(),
            entry,
            reads_body,
        });

        let topic = self.tables.topics.find(pattern).expect("the pattern was just placed");
        let Catalog { tickets, terms, .. } = self.catalog;
        tickets[term as usize] =
            Ticket { routes, topic_and_reads_body: (topic << 1) | u32::from(reads_body), hash };
        terms.insert_unique(widen(hash), term, |term| widen(tickets[*term as usize].hash));
        term
    }

    fn edit(&mut self, edit: Edit) {
        self.tables.apply(&edit);
        self.catalog.edits.push(edit);
    }

    fn acquire_field(&mut self, path: &Path, longitude: Option<&Path>) -> u32 {
        let hash = self.tables.hasher.hash_one((path, longitude));
        let is_same = |field: &Field| field.path == *path && field.longitude.as_ref() == longitude;
        self.catalog.fields.acquire(hash, is_same).unwrap_or_else(|| {
            let field = Field { path: path.clone(), longitude: longitude.cloned() };
            let (id, field) = self.catalog.fields.add(hash, field);
            self.edit(Edit::SetField(id, Some(field)));
            id
        })
    }

    /// Takes over what `shared` holds on to.
    fn acquire_shared(&mut self, shared: Shared) -> u32 {
        let hash = self.tables.hasher.hash_one(&shared);
        if let Some(id) = self.catalog.shared.acquire(hash, |other| *other == shared) {
            self.release_parts(&shared);
            return id;
        }
        let (id, shared) = self.catalog.shared.add(hash, shared);
        self.edit(Edit::SetShared(id, Some(shared)));
        id
    }

    fn release(&mut self, held: Held) {
        match held {
            Held::Field(id) => {
                if self.catalog.fields.release(id).is_some() {
                    self.edit(Edit::SetField(id, None));
                }
            }
            Held::Shared(id) => {
                if let Some(shared) = self.catalog.shared.release(id) {
                    self.edit(Edit::SetShared(id, None));
                    self.release_parts(&shared);
                }
            }
        }
    }

    fn release_parts(&mut self, shared: &Shared) {
        match shared {
            Shared::Test { field, .. } => self.release(Held::Field(*field)),
            Shared::Plain { fields, .. } => {
                fields.iter().for_each(|field| self.release(Held::Field(*field)))
            }
            Shared::Program(program) => self.release_all(program),
        }
    }

    fn release_all(&mut self, program: &[u8]) {
        program::held_by(program).for_each(|held| self.release(held));
    }
}
