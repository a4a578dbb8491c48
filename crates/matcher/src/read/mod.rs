//! Taking one event through the tables: its topic's groups, their buckets, and their programs.

mod cells;
mod probe;
mod run;

use crate::program::Entry;
use crate::tables::{Bucket, Node, Tables};
use cells::{Cell, Memo};
use tidings_event::body::Document;
use tidings_event::{Event, Stamp, View};
use tidings_filter::Truth;
use tidings_filter::eval::Scalar;

/// One thread's working memory for matching. Used again and again, it stops allocating.
#[derive(Debug, Default)]
pub struct Scratch {
    document: Document,
    /// The last topic, the tables' version for it, and its groups.
    topic: String,
    topics_version: u64,
    groups: Vec<u32>,
    terms: Vec<u32>,
    work: Work,
    /// These three are empty between events, and kept for their room.
    cells: Vec<Cell<'static>>,
    values: Vec<Scalar<'static>>,
    buckets: Vec<&'static Bucket>,
}

/// The part of the working memory that borrows nothing.
#[derive(Debug, Default)]
struct Work {
    /// By field, its index in the cells.
    cell_of: Memo<u32>,
    /// By shared condition.
    truths: Memo<Option<Truth>>,
    places: Vec<[f64; 3]>,
    spans: Vec<(u64, u64)>,
    folded: String,
}

/// One event's way through the tables.
struct Search<'a> {
    tables: &'a Tables,
    view: &'a View<'a>,
    work: &'a mut Work,
    cells: Vec<Cell<'a>>,
    values: Vec<Scalar<'a>>,
    /// Every bucket that has been reached, each once.
    buckets: Vec<&'a Bucket>,
}

/// Empties a vector and keeps its room, for items that borrow from something else.
#[inline]
fn recycle<A, B>(mut items: Vec<A>) -> Vec<B> {
    items.clear();
    items.into_iter().filter_map(|_| None).collect()
}

pub(crate) fn matching_terms<'s>(
    tables: &Tables,
    event: &Event<'_>,
    stamp: Option<Stamp<'_>>,
    scratch: &'s mut Scratch,
) -> &'s [u32] {
    if scratch.topics_version != tables.topics_version || scratch.topic != event.topic {
        tables.topics.matching(event.topic, &mut scratch.groups);
        scratch.topics_version = tables.topics_version;
        event.topic.clone_into(&mut scratch.topic);
    }
    let Scratch { document, groups, terms, work, cells, values, buckets, .. } = scratch;
    let groups = groups.iter().map(|id| tables.topics.group(*id));
    terms.clear();
    if groups.clone().all(|group| add_if_unfiltered(&group.bucket, terms)) {
        return terms;
    }
    terms.clear();

    let reads_body = groups.clone().any(|group| group.body_readers > 0);
    let body = if reads_body { document.read(event, Some(&tables.paths)) } else { None };
    let view = View::new(*event, stamp, body);
    work.cell_of.reset(tables.fields.len());
    work.truths.reset(tables.shared.len());
    work.places.clear();
    let mut search = Search {
        tables,
        view: &view,
        work,
        cells: std::mem::take(cells),
        values: std::mem::take(values),
        buckets: std::mem::take(buckets),
    };
    search.buckets.extend(groups.map(|group| &group.bucket));
    search.collect(terms);
    (*cells, *values, *buckets) =
        (recycle(search.cells), recycle(search.values), recycle(search.buckets));
    terms
}

/// The short way, for a topic pattern whose subscribers take everything.
#[inline]
fn add_if_unfiltered(bucket: &Bucket, terms: &mut Vec<u32>) -> bool {
    let is_unfiltered = bucket.node.is_none() && bucket.entries.len() == Entry::HEAD_BYTES;
    if is_unfiltered {
        terms.extend(Entry::all(&bucket.entries).map(|entry| entry.term));
    }
    is_unfiltered
}

impl<'a> Search<'a> {
    fn collect(&mut self, terms: &mut Vec<u32>) {
        // Finding all the buckets before trying any lets their cache misses overlap.
        let mut next = 0;
        while let Some(&bucket) = self.buckets.get(next) {
            next += 1;
            if let Some(node) = &bucket.node {
                self.probe_node(node);
            }
        }
        let mut may_repeat = false;
        for index in 0..self.buckets.len() {
            let bucket = self.buckets[index];
            for entry in Entry::all(&bucket.entries) {
                if self.run(entry.program) {
                    terms.push(entry.term);
                    may_repeat |= entry.elsewhere;
                }
            }
        }
        if may_repeat {
            terms.sort_unstable();
            terms.dedup();
        }
    }

    /// Goes by the node's fields or by the event's, whichever are fewer.
    fn probe_node(&mut self, node: &'a Node) {
        let body = self.view.body();
        let paths = body.map_or(&[][..], |body| body.paths());
        // In a body that is an array, every path meets an array without being there.
        if node.probes.len() <= 8 + 4 * paths.len()
            || body.is_some_and(|body| body.root().is_array())
        {
            return node.probes.iter().for_each(|probe| self.probe(probe));
        }
        for anchor in paths.iter().copied().map(Some).chain([None]) {
            node.anchored_at(anchor).for_each(|probe| self.probe(probe));
        }
    }
}
