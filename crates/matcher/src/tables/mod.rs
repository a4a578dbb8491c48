//! What matching needs. It changes only by [`Edit`]s, and the same edits give the same ids, which is
//! what keeps the two copies alike.

mod bucket;
mod members;
mod programs;
mod ranges;
mod topics;
mod words;

pub(crate) use bucket::{Bucket, Node, Probe, Store};
pub(crate) use members::Members;
pub(crate) use topics::{Group, Needs, Reach, Topics, label_of};

use crate::key::{self, Key, Kind};
use crate::program::Op;
use bucket::Revision;
use foldhash::fast::RandomState;
use programs::Programs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tidings_event::body::{PathId, Paths};
use tidings_event::{EventBuf, States};
use tidings_filter::{Expr, Path, Root, Step, Test};
use words::Words;

/// Something that filters read from an event: a path, or a latitude's path and a longitude's.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Field {
    pub path: Path,
    pub longitude: Option<Path>,
}

/// Something that operations read from an event. It is read at most once an event, however many
/// programs name it. A condition reads as 1 for true and 0 for false.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Value {
        field: u32,
        aspect: Aspect,
    },
    Always,
    /// A test that is too large for an operation.
    Test {
        field: u32,
        test: Test,
    },
    /// Rules out places far from a unit vector, whose bits come before those of a squared chord.
    Near {
        field: u32,
        ball: [u64; 4],
    },
    /// Left to the plain evaluator. The fields see to it that what it reads is extracted.
    Plain {
        expr: Expr,
        fields: Vec<u32>,
    },
    /// Never unknown.
    Program(Box<[Op]>),
}

/// What is read of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Aspect {
    Number,
    Bool,
    Start,
    End,
    Word,
    Prefixes,
}

#[derive(Debug)]
pub(crate) struct FieldEntry {
    pub field: Arc<Field>,
    /// For a path in the body, where the parser notes it. Without that, it has no values.
    pub noted: Option<PathId>,
    /// The same for the path's first key, without which it can't meet an array either.
    first_key: Option<PathId>,
    longitude: Option<PathId>,
    /// What is noted there is the value itself: the path has no index.
    pub is_direct: bool,
    pub is_place: bool,
    /// It is not read from the body as that stands, but from its nodes or with its dots unfolded.
    pub is_foreign: bool,
    pub words: Words,
}

#[derive(Debug)]
pub(crate) enum Edit {
    SetField(u32, Option<Arc<Field>>),
    SetLane(u32, Option<Arc<Lane>>),
    SetWord { field: u32, word: usize, text: Box<str>, is_prefix: bool },
    AcquireTopic(Reach, Needs),
    ReleaseTopic(u32, Needs),
    CountTaker { topic: u32, step: i32 },
    Place { topic: u32, routes: Box<[Key]>, program: Vec<Op> },
    Unplace { topic: u32, routes: Box<[Key]>, term: u32 },
    Join { term: u32, member: u64 },
    Leave { term: u32, member: u64 },
}

/// The index's states, if it has any. Lending this to a view takes no load and no branch, which
/// lending what is inside would, on every event.
#[derive(Debug, Clone)]
pub(crate) struct StateSource(pub Option<Arc<dyn States>>);

impl States for StateSource {
    fn get(&self, topic: &str) -> Option<Arc<EventBuf>> {
        self.0.as_ref()?.get(topic)
    }
}

#[derive(Debug)]
pub(crate) struct Tables {
    pub topics: Topics,
    pub paths: Paths,
    pub fields: Vec<Option<FieldEntry>>,
    pub lanes: Vec<Option<Arc<Lane>>>,
    /// For each [`Lane::Value`], its parts again. They are read often, and here need no pointer.
    pub value_lanes: Vec<Option<(u32, Aspect)>>,
    pub members: Members,
    pub hasher: RandomState,
    /// Differs between any two states of any tables in which a topic could lead elsewhere.
    pub topics_version: u64,
    pub states: StateSource,
}

fn next_version() -> u64 {
    static VERSION: AtomicU64 = AtomicU64::new(1);
    VERSION.fetch_add(1, Ordering::Relaxed)
}

fn slot<T>(slots: &mut Vec<Option<T>>, id: u32) -> &mut Option<T> {
    if slots.len() <= id as usize {
        slots.resize_with(id as usize + 1, || None);
    }
    &mut slots[id as usize]
}

impl Tables {
    pub fn new(hasher: RandomState, states: StateSource) -> Self {
        let (topics, paths, fields, lanes, value_lanes, members) = Default::default();
        Self {
            topics,
            paths,
            fields,
            lanes,
            value_lanes,
            members,
            hasher,
            topics_version: next_version(),
            states,
        }
    }

    /// `edited` is the other copy, if that already has this edit and the rest of its change. Buckets
    /// then get the programs that they ended up with there, so that the two share them.
    pub fn apply(&mut self, edit: &Edit, edited: Option<&Self>) {
        match edit {
            Edit::SetField(id, field) => self.set_field(*id, field.clone()),
            Edit::SetLane(id, lane) => {
                slot(&mut self.lanes, *id).clone_from(lane);
                *slot(&mut self.value_lanes, *id) = match lane.as_deref() {
                    Some(Lane::Value { field, aspect }) => Some((*field, *aspect)),
                    _ => None,
                };
            }
            Edit::AcquireTopic(reach, needs) => {
                self.topics_version = next_version();
                self.topics.acquire(reach, *needs);
            }
            Edit::ReleaseTopic(topic, needs) => {
                self.topics_version = next_version();
                self.topics.release(*topic, *needs);
            }
            Edit::CountTaker { topic, step } => self.topics.count_taker(*topic, *step),
            Edit::Place { topic, routes, program } => {
                self.revise(*topic, routes, edited, Bucket::place, |old| old.with(program));
            }
            Edit::Unplace { topic, routes, term } => {
                self.revise(*topic, routes, edited, Bucket::unplace, |old| old.without(*term));
            }
            Edit::SetWord { field, word, text, is_prefix } => {
                if let Some(FieldEntry { words, .. }) = &mut self.fields[*field as usize] {
                    words.set(&self.hasher, *word, text, *is_prefix);
                }
            }
            Edit::Join { term, member } => self.members.join(*term, *member),
            Edit::Leave { term, member } => self.members.leave(*term, *member),
        }
    }

    fn revise(
        &mut self,
        topic: u32,
        routes: &[Key],
        edited: Option<&Self>,
        follow: fn(&mut Bucket, &[Key], &Revision<'_>),
        revise: impl Fn(&Programs) -> Programs,
    ) {
        for route in key::routes(routes) {
            let revise = |old: &Programs| match edited {
                Some(edited) => {
                    edited.bucket(topic, route).map(|it| it.programs.clone()).unwrap_or_default()
                }
                None => revise(old),
            };
            let revision = Revision { anchor: &|key| anchor(&self.fields, key), revise: &revise };
            follow(&mut self.topics.group_mut(topic).bucket, route, &revision);
        }
    }

    fn set_field(&mut self, id: u32, field: Option<Arc<Field>>) {
        let entry = field.map(|field| {
            let mut want = |path: &Path, keys| match &path.root {
                Root::Xml(_) if keys == 1 => Some(PathId::XML),
                Root::Xml(selector) => Some(self.paths.want_route(&selector.route)),
                _ => path.is_of_body().then(|| self.paths.want(path.keys().take(keys))),
            };
            let entry = FieldEntry {
                noted: want(&field.path, usize::MAX),
                first_key: want(&field.path, 1),
                longitude: field.longitude.as_ref().and_then(|path| want(path, usize::MAX)),
                is_direct: field.path.steps.iter().all(|step| matches!(step, Step::Key(_))),
                is_place: field.longitude.is_some(),
                is_foreign: matches!(field.path.root, Root::Xml(_) | Root::Unfolded),
                words: Words::default(),
                field,
            };
            if entry.field.path.root == Root::Unfolded {
                self.paths.watch_dots(true);
            }
            entry
        });
        if let Some(mut old) = std::mem::replace(slot(&mut self.fields, id), entry) {
            match old.field.path.root {
                Root::Xml(_) => {
                    old.noted.take().into_iter().for_each(|it| self.paths.release_route(it))
                }
                Root::Unfolded => self.paths.watch_dots(false),
                _ => {}
            }
            let wanted = [old.noted, old.first_key, old.longitude];
            wanted.into_iter().flatten().for_each(|path| self.paths.release(path));
        }
    }

    #[inline]
    pub fn field(&self, id: u32) -> &FieldEntry {
        self.fields[id as usize].as_ref().expect("a field outlives what refers to it")
    }

    #[inline]
    pub fn lane(&self, id: u32) -> &Lane {
        self.lanes[id as usize].as_ref().expect("a lane outlives what refers to it")
    }

    /// The bucket at the end of a route.
    pub fn bucket(&self, topic: u32, route: &[Key]) -> Option<&Bucket> {
        route
            .iter()
            .try_fold(&self.topics.group(topic).bucket, |bucket, key| self.below(bucket, key))
    }

    /// The bucket one key below `bucket`.
    pub fn below<'a>(&self, bucket: &'a Bucket, key: &Key) -> Option<&'a Bucket> {
        bucket.below(key, anchor(&self.fields, key))
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
            && self.paths.is_empty()
            && self.fields.iter().all(Option::is_none)
            && self.lanes.iter().all(Option::is_none)
            && self.members.is_empty()
    }
}

/// The path that a body must have for a key to lead anywhere, if there is one.
fn anchor(fields: &[Option<FieldEntry>], key: &Key) -> Option<PathId> {
    let field = fields[key.field()? as usize].as_ref()?;
    match key.kind {
        Kind::Absent => None,
        // `@body[0]` and the like have no first key, and get the root.
        Kind::Present | Kind::Fanned => field.first_key,
        _ => field.noted,
    }
}
