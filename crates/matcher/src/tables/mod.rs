//! What matching needs. It changes only by [`Edit`]s, and the same edits give the same ids, which is
//! what keeps the two copies alike.

mod bucket;
mod members;
mod ranges;
mod topics;

pub(crate) use bucket::{Bucket, Node, Probe, Store};
pub(crate) use members::Members;
pub(crate) use topics::Topics;

use crate::key::{self, Key, Kind};
use foldhash::fast::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tidings_event::TopicPattern;
use tidings_event::body::{PathId, Paths};
use tidings_filter::{Expr, Path, Root, Step, Test};

/// Something that filters read from an event: a path, or a latitude's path and a longitude's.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Field {
    pub path: Path,
    pub longitude: Option<Path>,
}

/// A condition that is too large or too slow to repeat in every program that has it. It is
/// evaluated at most once an event.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shared {
    Test {
        field: u32,
        test: Test,
    },
    /// Left to the plain evaluator. The fields see to it that what it reads is extracted.
    Plain {
        expr: Expr,
        fields: Vec<u32>,
    },
    Program(Box<[u8]>),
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
}

#[derive(Debug)]
pub(crate) enum Edit {
    SetField(u32, Option<Arc<Field>>),
    SetShared(u32, Option<Arc<Shared>>),
    Place { pattern: TopicPattern, routes: Box<[Key]>, entry: Vec<u8>, reads_body: bool },
    Unplace { topic: u32, routes: Box<[Key]>, term: u32, reads_body: bool },
    Join { term: u32, member: u64 },
    Leave { term: u32, member: u64 },
}

#[derive(Debug)]
pub(crate) struct Tables {
    pub topics: Topics,
    pub paths: Paths,
    pub fields: Vec<Option<FieldEntry>>,
    pub shared: Vec<Option<Arc<Shared>>>,
    pub members: Members,
    pub hasher: RandomState,
    /// Differs between any two states of any tables in which a topic could lead elsewhere.
    pub topics_version: u64,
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
    pub fn new(hasher: RandomState) -> Self {
        let (topics, paths, fields, shared, members) = Default::default();
        Self { topics, paths, fields, shared, members, hasher, topics_version: next_version() }
    }

    pub fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::SetField(id, field) => self.set_field(*id, field.clone()),
            Edit::SetShared(id, shared) => slot(&mut self.shared, *id).clone_from(shared),
            Edit::Place { pattern, routes, entry, reads_body } => {
                self.topics_version = next_version();
                let group = self.topics.acquire(pattern);
                group.body_readers += u32::from(*reads_body);
                for route in key::routes(routes) {
                    group.bucket.place(route, entry, &|key| anchor(&self.fields, key));
                }
            }
            Edit::Unplace { topic, routes, term, reads_body } => {
                self.topics_version = next_version();
                let group = self.topics.group_mut(*topic);
                group.body_readers -= u32::from(*reads_body);
                for route in key::routes(routes) {
                    group.bucket.unplace(route, *term, &|key| anchor(&self.fields, key));
                }
                self.topics.release(*topic);
            }
            Edit::Join { term, member } => self.members.join(*term, *member),
            Edit::Leave { term, member } => self.members.leave(*term, *member),
        }
    }

    fn set_field(&mut self, id: u32, field: Option<Arc<Field>>) {
        let entry = field.map(|field| {
            let mut want = |path: &Path, keys| {
                (path.root == Root::Body).then(|| self.paths.want(path.keys().take(keys)))
            };
            FieldEntry {
                noted: want(&field.path, usize::MAX),
                first_key: want(&field.path, 1),
                longitude: field.longitude.as_ref().and_then(|path| want(path, usize::MAX)),
                is_direct: field.path.steps.iter().all(|step| matches!(step, Step::Key(_))),
                field,
            }
        });
        if let Some(old) = std::mem::replace(slot(&mut self.fields, id), entry) {
            let wanted = [old.noted, old.first_key, old.longitude];
            wanted.into_iter().flatten().for_each(|path| self.paths.release(path));
        }
    }

    #[inline]
    pub fn field(&self, id: u32) -> &FieldEntry {
        self.fields[id as usize].as_ref().expect("a field outlives what refers to it")
    }

    #[inline]
    pub fn shared(&self, id: u32) -> &Shared {
        self.shared[id as usize].as_ref().expect("a shared condition outlives what refers to it")
    }

    /// The bucket one key below `bucket`.
    pub fn below<'a>(&self, bucket: &'a Bucket, key: &Key) -> Option<&'a Bucket> {
        bucket.below(key, anchor(&self.fields, key))
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
            && self.paths.is_empty()
            && self.fields.iter().all(Option::is_none)
            && self.shared.iter().all(Option::is_none)
            && self.members.is_empty()
    }
}

/// The path that a body must have for a key to lead anywhere, if there is one.
fn anchor(fields: &[Option<FieldEntry>], key: &Key) -> Option<PathId> {
    let field = fields[key.field() as usize].as_ref()?;
    match key.kind {
        Kind::Absent => None,
        // `@body[0]` and the like have no first key, and get the root.
        Kind::Present | Kind::Fanned => field.first_key,
        _ => field.noted,
    }
}
