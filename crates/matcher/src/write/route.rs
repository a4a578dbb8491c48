//! Where in the tree a term goes: down by its best keys, to the first bucket that has room.
//!
//! So a bucket never has to be split. Its first terms stay in it, and later ones go below it.

use super::plan::{Candidate, Choice};
use crate::key::{self, Key, Kind, Piece};
use crate::tables::{Bucket, Tables};

/// Trying this many bytes of entries costs about as much as looking a field up in a node.
const BUCKET_BYTES: usize = 768;
/// Every event on the topic tries the top bucket's entries, so it takes fewer.
const TOP_BUCKET_BYTES: usize = 64;
const KEYS_PER_ROUTE_MAX: usize = 4;
/// A choice with several keys multiplies the routes. Past the first choice, this bounds them.
const ROUTES_MAX: usize = 16;

/// The routes for a term, as [`key::routes`] reads them.
pub(super) fn choose(
    tables: &Tables,
    top: Option<&Bucket>,
    branches: &[Vec<Choice>],
) -> Box<[Key]> {
    let mut router = Router { tables, route: Vec::new(), routes: Vec::new() };
    let has_room = top.is_none_or(|top| top.entries.len() < TOP_BUCKET_BYTES);
    if !has_room && branches.iter().all(|choices| !choices.is_empty()) {
        branches.iter().for_each(|choices| router.descend(top, choices, 1));
    }
    router.routes.into()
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
            let mut key = self.pick(bucket, candidate);
            let below = bucket.and_then(|bucket| self.tables.below(bucket, &key));
            if may_go_on && below.is_some_and(|below| below.entries.len() >= BUCKET_BYTES) {
                self.route.push(key);
                self.descend(below, others, width);
                self.route.pop();
            } else {
                key.end_route();
                self.routes.extend(self.route.iter().copied().chain([key]));
            }
        }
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
            let crowd = below.map_or(0, |below| below.entries.len());
            // Of equals the last is best, since texts that start alike mostly differ at the end.
            if crowd <= best.0 {
                best = (crowd, hash);
            }
        });
        gram(best.1)
    }
}
