//! Two copies of the tables, so that matching never waits for a change.
//!
//! Readers use the active copy. The writer edits the other, makes it the active one, waits for the
//! readers that are still on the old one, and repeats its edits there.

use crate::TermId;
use crate::read::Scratch;
use crate::sample::Sampler;
use crate::tables::{StateSource, Tables};
use crate::write::{Catalog, Editor, Round, Turnover};
use foldhash::fast::RandomState;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use tidings_event::{Event, Stamp, States, TopicPattern, View};
use tidings_filter::Expr;

#[derive(Debug)]
pub struct Index {
    copies: [RwLock<Tables>; 2],
    active: AtomicUsize,
    changes: AtomicU64,
    catalog: Mutex<Catalog>,
    sampler: Sampler,
    round: Mutex<Option<Round>>,
    /// Of the changes that have been made, and who is told when there is more.
    turnover: Mutex<Vec<Turnover>>,
    watcher: OnceLock<Waker>,
}

impl Default for Index {
    /// An index in which no topic has a state.
    fn default() -> Self {
        Self::new(StateSource(None))
    }
}

impl Index {
    /// An index whose filters read `states`. Matching asks for a topic at most once an event, on the
    /// matching thread and while it holds its [`Snapshot`]. Changes and tuning never ask.
    pub fn with_states(states: Arc<dyn States>) -> Self {
        Self::new(StateSource(Some(states)))
    }

    /// For a new index: has it count these members by topic, for [`Snapshot::has_takers_on`].
    pub fn with_takers(mut self, is_taker: fn(u64) -> bool) -> Self {
        self.catalog.get_mut().is_taker = Some(is_taker);
        self
    }

    fn new(states: StateSource) -> Self {
        let hasher = RandomState::default();
        Self {
            copies: [(); 2].map(|()| RwLock::new(Tables::new(hasher.clone(), states.clone()))),
            active: AtomicUsize::new(0),
            changes: AtomicU64::new(0),
            catalog: Mutex::default(),
            sampler: Sampler::default(),
            round: Mutex::default(),
            turnover: Mutex::default(),
            watcher: OnceLock::new(),
        }
    }

    /// Makes edits that readers see all at once. When it returns, every snapshot from before them
    /// has been dropped, so a thread must not call it while it holds one.
    pub fn change<T>(&self, edit: impl FnOnce(&mut Editor<'_>) -> T) -> T {
        let mut catalog = self.catalog.lock();
        let old = self.active.load(Ordering::SeqCst);
        let result = edit(&mut Editor::new(&mut catalog, &mut self.copies[1 - old].write()));
        self.active.store(1 - old, Ordering::SeqCst);
        if let Some(journal) = &mut catalog.journal {
            self.turnover.lock().append(&mut journal.lines);
        }
        self.changes.fetch_add(1, Ordering::SeqCst);
        self.watcher.get().into_iter().for_each(Waker::wake_by_ref);
        catalog.repeat_edits(&mut self.copies[old].write(), &self.copies[1 - old].read());
        result
    }

    /// How many changes there have been.
    pub fn version(&self) -> u64 {
        self.changes.load(Ordering::SeqCst)
    }

    /// The topic pattern of each term that may be on these topics, and a filter that passes all that
    /// the term does. `None` if there are more than `most`. Changes wait meanwhile.
    pub fn terms_on(
        &self,
        topics: &TopicPattern,
        most: usize,
    ) -> Option<Vec<(TopicPattern, Expr)>> {
        let catalog = self.catalog.lock();
        catalog.terms_on(&self.snapshot().tables, topics, most)
    }

    /// The members of the terms that may be on these topics, each once. Changes wait meanwhile.
    pub fn members_on(&self, topics: &TopicPattern) -> Vec<u64> {
        let (catalog, snapshot, mut all) = (self.catalog.lock(), self.snapshot(), Vec::new());
        for (term, _) in catalog.near(&snapshot.tables, topics) {
            snapshot.each_member(TermId(term), |member| all.push(member));
        }
        all.sort_unstable();
        all.dedup();
        all
    }

    /// From now on, notes each member that comes or goes and has none of the bits `unwatched`. Those that are
    /// there count as having come. Only the first call counts.
    pub fn watch(&self, unwatched: u64, watcher: Waker) {
        let mut catalog = self.catalog.lock();
        if self.watcher.set(watcher).is_ok() {
            catalog.watch(&self.snapshot().tables, unwatched);
            catalog.journal.iter_mut().for_each(|it| self.turnover.lock().append(&mut it.lines));
        }
    }

    /// What has been noted since the last call. It has all changes up to a [`Self::version`] that was read before.
    pub fn take_turnover(&self) -> Vec<Turnover> {
        std::mem::take(&mut self.turnover.lock())
    }

    /// Files terms anew by what recent events show, if matching has been costly enough for that to
    /// pay, and gives how many moved. It never changes what matches. Call it now and then: mostly it
    /// returns at once, and otherwise it is a [`Self::change`].
    pub fn tune(&self) -> usize {
        /// Once little moves, matching gets this many times the effort that tuning does.
        const MATCHING_PER_TUNING: usize = 200;
        let Some(mut open) = self.round.try_lock() else { return 0 };
        let Some(mut round) = open.take().or_else(|| self.sampler.take().map(Round::new)) else {
            return 0;
        };
        let tuned = self.change(|editor| editor.tune(&mut round));
        if tuned.moved * 4 <= tuned.looked_at {
            self.sampler.resume_after(tuned.effort.saturating_mul(MATCHING_PER_TUNING));
        } else if round.is_over() {
            self.sampler.resume_after(0);
        } else {
            // New samples for each change would take the longer to come, the more there is to mend.
            *open = Some(round);
        }
        tuned.moved
    }

    /// The subscriptions as they are now. Hold it for a batch of events, and no longer.
    pub fn snapshot(&self) -> Snapshot<'_> {
        loop {
            // The writer never locks the active copy, so this repeats only if it has just swapped.
            let active = self.active.load(Ordering::SeqCst);
            if let Some(tables) = self.copies[active].try_read()
                && self.active.load(Ordering::SeqCst) == active
            {
                return Snapshot { tables, sampler: &self.sampler };
            }
            std::hint::spin_loop();
        }
    }

    /// Whether everything that was inserted has been removed, and has left nothing behind.
    pub fn is_empty(&self) -> bool {
        let catalog = self.catalog.lock();
        catalog.is_empty() && self.copies.iter().all(|copy| copy.read().is_empty())
    }
}

#[derive(Debug)]
pub struct Snapshot<'a> {
    tables: RwLockReadGuard<'a, Tables>,
    sampler: &'a Sampler,
}

impl Snapshot<'_> {
    /// Whether any term's pattern matches the topic, whatever its filter.
    pub fn has_terms_on(&self, topic: &str) -> bool {
        self.tables.topics.has_terms_on(topic)
    }

    /// The same, for the terms of [takers](Index::with_takers).
    pub fn has_takers_on(&self, topic: &str) -> bool {
        self.tables.topics.has_takers(Some(topic), false)
    }

    /// Whether that may be so for some topic that starts with these levels, which can be none.
    pub fn has_takers_under(&self, levels: &str) -> bool {
        self.tables.topics.has_takers(Some(levels).filter(|it| !it.is_empty()), true)
    }

    /// The event that [`Self::each_match`] was just called for. With `has_fields`, it has those that
    /// filters name and those that are held with [`Editor::hold`]. The body is not parsed twice.
    #[inline]
    pub fn view<'a>(
        &'a self,
        event: &Event<'a>,
        stamp: Option<Stamp<'a>>,
        scratch: &'a mut Scratch,
        has_fields: bool,
    ) -> View<'a> {
        let body = if has_fields { scratch.body(&self.tables, event) } else { None };
        View::new(*event, stamp, body).with_states(&self.tables.states)
    }

    /// Calls `found` once for each member of each term that matches, in no set order.
    #[inline]
    pub fn each_match(
        &self,
        event: &Event<'_>,
        stamp: Option<Stamp<'_>>,
        scratch: &mut Scratch,
        mut found: impl FnMut(u64),
    ) {
        self.each_term(event, stamp, scratch, |term| self.each_member(term, &mut found));
    }

    #[inline]
    pub fn each_member(&self, term: TermId, mut found: impl FnMut(u64)) {
        self.tables.members.each(term.0, &mut found);
    }

    /// Calls `found` once for each term that matches, in no set order.
    #[inline]
    pub fn each_term(
        &self,
        event: &Event<'_>,
        stamp: Option<Stamp<'_>>,
        scratch: &mut Scratch,
        mut found: impl FnMut(TermId),
    ) {
        for matched in scratch.matching(&self.tables, event, stamp) {
            found(TermId(matched.term()));
        }
        if scratch.tally.is_due() {
            self.sampler.offer(&mut scratch.tally, event, stamp);
        }
    }
}
