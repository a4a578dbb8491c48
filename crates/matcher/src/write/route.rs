//! Where in the tree a term goes: down by its best keys, to the first bucket that has room.
//!
//! So a bucket never has to be split. Its first terms stay in it, and later ones go below it.

use super::choice::{Candidate, Choice};
use crate::key::{self, Key, Kind, Piece};
use crate::tables::{Bucket, Tables};

/// Trying this many operations costs about as much as going through a node below them.
const BUCKET_OPS: usize = 1024;
/// Every event on the topic tries the top bucket's programs, so it takes fewer.
const TOP_BUCKET_OPS: usize = 1;
/// Bounds the harm if the events that made terms seem not worth looking up were a passing burst.
const UNKEYED_BUCKETS_MAX: usize = 4;
const KEYS_PER_ROUTE_MAX: usize = 4;
/// A choice with several keys multiplies the routes. Past the first choice, this bounds them.
const ROUTES_MAX: usize = 16;

/// The routes for a new term, as [`key::routes`] reads them.
pub(super) fn choose(
    tables: &Tables,
    top: Option<&Bucket>,
    branches: &[Vec<Choice>],
) -> Box<[Key]> {
    let has_room = top.is_none_or(|top| top.ops().len() < TOP_BUCKET_OPS);
    if has_room { Box::default() } else { by_keys(tables, top, branches) }
}

pub(super) fn by_keys(
    tables: &Tables,
    top: Option<&Bucket>,
    branches: &[Vec<Choice>],
) -> Box<[Key]> {
    let mut router = Router { tables, route: Vec::new(), routes: Vec::new() };
    if branches.is_empty() || branches.iter().any(Vec::is_empty) {
        router.settle(top);
    } else {
        branches.iter().for_each(|choices| router.descend(top, choices, 1));
    }
    router.routes.into()
}

/// The route for a term that is to be tried on every event, if there is room for more such.
pub(super) fn without_keys(tables: &Tables, top: &Bucket) -> Option<Box<[Key]>> {
    (top.annexes() <= UNKEYED_BUCKETS_MAX).then(|| by_keys(tables, Some(top), &[]))
}

fn is_full(bucket: Option<&Bucket>) -> bool {
    bucket.is_some_and(|bucket| bucket.ops().len() >= BUCKET_OPS)
}

struct Router<'a> {
    tables: &'a Tables,
    route: Vec<Key>,
    routes: Vec<Key>,
}

impl Router<'_> {
    /// Goes on from `bucket` by the first choice. `width` routes have come as far as this one.
    fn descend(&mut self, bucket: Option<&Bucket>, choices: &[Choice], width: usize) {
        let Some((choice, others)) = choices.split_first() else { return };
        let width = width * choice.candidates.len();
        let may_go_on = self.route.len() + 1 < KEYS_PER_ROUTE_MAX
            && others.first().is_some_and(|next| width * next.candidates.len() <= ROUTES_MAX);
        for candidate in &choice.candidates {
            let key = self.pick(bucket, candidate);
            let below = bucket.and_then(|bucket| self.tables.below(bucket, &key));
            self.route.push(key);
            if may_go_on && is_full(below) {
                self.descend(below, others, width)
            } else {
                self.settle(below)
            }
            self.route.pop();
        }
    }

    /// Ends the route at `bucket`, or in an annexe of it. A change copies a bucket, so none may be large.
    fn settle(&mut self, bucket: Option<&Bucket>) {
        let annexe = bucket.filter(|_| is_full(bucket)).and_then(|bucket| {
            let mut keys = (bucket.annexes().saturating_sub(1)..).map(Key::annexe);
            keys.find(|key| !is_full(self.tables.below(bucket, key)))
        });
        self.routes.extend(self.route.iter().copied().chain(annexe));
        self.routes.last_mut().into_iter().for_each(Key::end_route);
    }

    fn pick(&self, bucket: Option<&Bucket>, candidate: &Candidate) -> Key {
        let (field, case, needle) = match candidate {
            Candidate::Key(key) => return *key,
            Candidate::Substring { field, case, needle } => (*field, *case, needle),
        };
        let length = key::gram_length(needle.len());
        let gram = |hash| Key::new(field, Kind::Text(Piece::Anywhere, case), length as u16, hash);
        let mut best = (usize::MAX, 0);
        key::each_gram(&self.tables.hasher, needle, length, |hash| {
            let below = bucket.and_then(|bucket| self.tables.below(bucket, &gram(hash)));
            let crowd = below.map_or(0, |below| below.ops().len());
            // Of equals the last is best, since texts that start alike mostly differ at the end.
            if crowd <= best.0 {
                best = (crowd, hash);
            }
        });
        gram(best.1)
    }
}
