//! One subscription's pattern on its way through the log and through time.

use super::Course;
use super::desk::{Owner, Round};
use super::inbox::Present;
use super::kept::Keeping;
use super::live::Sending;
use super::spot::Hooks;
use crate::access::{Principal, Sight};
use crate::gap::{self, Gap};
use crate::limits::FIRINGS_TOGETHER_MAX;
use crate::publish::Key;
use crate::session::presence::Cause;
use crate::{Core, Selection, state};
use serde_json::Value;
use std::sync::Arc;
use tidings_event::Stamp;
use tidings_pattern::{Composer, Rule, Run};
use tidings_store::Entry;

/// Timers that one runner fires in a round, and between two looks at its firings.
const ROUND_TIMERS: usize = 32 << 10;
const SLICE_TIMERS: usize = 16;
/// Firings that hold this much are passed on without waiting for more.
const CROWDED_BYTES: usize = 4 << 20;
/// How often a subscriber is told of the events that its pattern could not take.
const SNAGS_EVERY_US: i64 = 1_000_000;

/// By number.
pub(super) type Runners = hashbrown::HashMap<u64, Box<Runner>>;

#[derive(Debug)]
pub(super) struct Runner {
    pub run: Run,
    pub composer: Composer,
    pub selection: Selection,
    pub course: Course,
    pub sink: Sink,
    pub hooks: Hooks,
    /// The interests by which its parts run elsewhere, and the version of the offers that last bore them out.
    pub orders: super::placement::Orders,
    pub reviewed: u64,
    /// Publishers have made its sightings of every event from this sequence on.
    pub watched_from: u64,
    /// While it is behind, the first sequence that it has not looked at.
    pub behind: Option<u64>,
    /// It is to fire the timers before this time before it looks at another event.
    pub owed_us: i64,
    /// Its place in the agenda.
    pub due_us: Option<i64>,
    /// It is on the desk's list of those that have something to pass on.
    pub is_touched: bool,
    /// The timers that it has fired in this round.
    pub effort: usize,
    /// Still to be told.
    pub gaps: Vec<Gap>,
    /// Its owner, if a grant hides fields. The events that it holds are then cut as they come.
    reader: Option<Arc<Principal>>,
    seed: u64,
    /// The end of the last outage that it has made up for.
    resumed_us: i64,
    /// On the steady clock.
    snags_due_us: i64,
}

/// Where firings go.
#[derive(Debug)]
pub(super) enum Sink {
    Live(Sending),
    Kept(Keeping),
}

/// The rule as it is run here.
fn at_home(rule: Arc<Rule>, course: &Course) -> Arc<Rule> {
    if course.parts.is_empty() {
        rule
    } else {
        Arc::new(rule.without(course.parts.iter().map(|it| it.node)))
    }
}

pub(super) fn reader(core: &Core, selection: &Selection) -> Option<Arc<Principal>> {
    let owner = core.access.principal(selection.gate()?.identity.text());
    owner.hides_fields().then_some(owner)
}

impl Runner {
    /// `identity` is what the ids of its firings depend on, beside their causes and times.
    pub fn new(
        core: &Core,
        (selection, rule): (Selection, Arc<Rule>),
        course: Course,
        identity: &str,
        sink: Sink,
    ) -> Box<Self> {
        let digest = Key::of(&[identity]);
        let seed = u128::from_le_bytes(digest.0) as u64;
        let (rule, positions) = (at_home(rule, &course), &*core.run.origin.position_prefix);
        let (name, positions) = match &sink {
            Sink::Kept(Keeping { travel: Some(_), .. }) => (None, ""),
            Sink::Kept(keeping) => (Some(keeping.name.name()), positions),
            Sink::Live(_) => (None, positions),
        };
        let topic = Some(selection.fixed_prefix().0).filter(|prefix| !prefix.is_empty());
        let topic = topic.as_deref().unwrap_or(tidings_pattern::CLOCK_TOPIC);
        let composer = Composer::new(&rule, name, topic, positions);
        let mut run =
            Run::new(Arc::clone(&rule), seed, Some(state::for_selection(core, &selection)));
        if let Sink::Kept(keeping) = &sink {
            keeping.journal.open(&mut run);
        }
        run.start(rule, course.start_us);
        Box::new(Self {
            run,
            composer,
            reader: reader(core, &selection),
            selection,
            sink,
            hooks: Hooks::default(),
            orders: Default::default(),
            reviewed: 0,
            watched_from: 0,
            behind: Some(course.sequence),
            owed_us: i64::MIN,
            due_us: None,
            is_touched: false,
            effort: 0,
            gaps: Vec::new(),
            seed,
            resumed_us: course.born_us,
            snags_due_us: i64::MIN,
            course,
        })
    }

    /// Forgets all that it has seen, and has no key until its run is started.
    pub fn clear(&mut self, core: &Core) {
        self.run = Run::new(
            Arc::clone(self.run.rule()),
            self.seed,
            Some(state::for_selection(core, &self.selection)),
        );
        (self.owed_us, self.resumed_us) = (i64::MIN, self.course.born_us);
        self.gaps.clear();
    }

    pub fn owner(&self) -> Owner {
        match &self.sink {
            Sink::Live(sending) => Owner::Live(sending.member),
            Sink::Kept(keeping) => Owner::Durable(keeping.id),
        }
    }

    /// Puts in force a selection that differs only in its spelling, in the pattern's options or in its
    /// gate. The desk has yet to put its steps in the index.
    pub fn take_options(&mut self, core: &Core, selection: Selection) {
        let Some(rule) = selection.rule() else { return };
        let is_new =
            rule.options != self.run.rule().options || selection.text() != self.selection.text();
        (self.reader, self.selection) = (reader(core, &selection), selection);
        if is_new {
            self.start_rule(core);
        }
    }

    /// Has its run go on by its selection and its course.
    pub fn start_rule(&mut self, core: &Core) {
        if let Some(rule) = self.selection.rule().cloned() {
            self.run.start(at_home(rule, &self.course), core.now_us());
            self.note_change(core.log.released());
        }
    }

    /// Notes that its run may have changed, by the event with this sequence or just before it.
    #[inline]
    pub fn note_change(&mut self, sequence: u64) {
        if let Sink::Kept(keeping) = &mut self.sink {
            keeping.unsaved_from.get_or_insert(sequence);
        }
    }

    /// Nothing that a durable one does can be kept for now.
    #[inline]
    pub fn is_frozen(&self, round: &Round<'_>) -> bool {
        round.is_frozen && matches!(self.sink, Sink::Kept(_))
    }

    /// Its subscriber has yet to take what it has fired.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        matches!(&self.sink, Sink::Live(sending) if sending.is_blocked())
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.run.firings() >= FIRINGS_TOGETHER_MAX || self.run.firings_bytes() >= CROWDED_BYTES
    }

    /// Shows it one event. If that gives `false` it is not ready, and has to come by the event again.
    #[inline]
    pub fn show(
        &mut self,
        round: &mut Round<'_>,
        entry: &Entry,
        index: usize,
        seen: &[u8],
    ) -> bool {
        let stamp = entry.stamp().offset(index as u64);
        let is_own = entry.terms.producer.is_some_and(|producer| match &self.sink {
            Sink::Kept(keeping) => producer == keeping.id,
            Sink::Live(sending) => Cause::of(entry, sending.outbox.connection)
                .is_some_and(|cause| cause.is(sending.member.version)),
        });
        if is_own {
            return true;
        } else if !self
            .advance(round, Present { sequence: stamp.sequence, time_us: entry.arrival_us })
        {
            return false;
        }
        self.note_change(stamp.sequence);
        let event = entry.batch.event(index);
        if !self.course.parts.is_empty()
            && let Some(gap) = Gap::of_part(&event)
        {
            self.gaps.push(gap);
            return true;
        }
        match self.reader.as_ref().map_or(Sight::Whole, |reader| reader.see(&event, stamp)) {
            Sight::Nothing => {}
            Sight::Whole => self.run.see(entry.arrival_us, event, stamp, seen),
            Sight::Part(part) => {
                self.run.see(
                    entry.arrival_us,
                    part.as_event(),
                    Stamp { publisher: None, ..stamp },
                    seen,
                );
            }
        }
        if self.is_crowded() {
            self.pass_on(round, stamp.sequence + 1);
        }
        true
    }

    /// Fires the timers before a time, once it has had the events before a sequence. Gives whether it
    /// is ready for more.
    #[inline]
    pub fn advance(&mut self, round: &mut Round<'_>, until: Present) -> bool {
        self.owed_us = self.owed_us.max(until.time_us);
        !self.is_blocked() && (self.run.advance(until.time_us, &mut 0) || self.fire(round, until))
    }

    fn fire(&mut self, round: &mut Round<'_>, until: Present) -> bool {
        self.note_change(until.sequence);
        for outage in round.outages.clone().iter().filter(|it| it.from_us < until.time_us) {
            let is_due = self.run.next_due_us().is_some_and(|due_us| due_us < outage.until_us);
            if is_due && outage.until_us > self.resumed_us {
                if !self.fire_until(round, Present { time_us: outage.from_us, ..until }) {
                    return false;
                }
                self.run.resume(outage.until_us);
                self.resumed_us = outage.until_us;
            }
        }
        self.fire_until(round, until)
    }

    fn fire_until(&mut self, round: &mut Round<'_>, until: Present) -> bool {
        while self.effort < ROUND_TIMERS && !self.is_blocked() {
            let mut left = SLICE_TIMERS;
            let is_done = self.run.advance(until.time_us, &mut left);
            self.effort += SLICE_TIMERS - left;
            if self.is_crowded() {
                self.pass_on(round, until.sequence);
            }
            if is_done {
                return true;
            }
        }
        false
    }

    /// Passes on its firings and its gaps. It has had the events before `sequence`.
    pub fn pass_on(&mut self, round: &mut Round<'_>, sequence: u64) {
        match self.sink {
            Sink::Live(_) => self.send(round),
            Sink::Kept(_) => self.save(round, sequence),
        }
    }

    pub fn has_gaps(&self, round: &Round<'_>) -> bool {
        !self.gaps.is_empty() || self.run.has_snags() && round.steady_us >= self.snags_due_us
    }

    /// The data of each gap that is due. With `is_last`, all are.
    pub fn take_gaps(&mut self, round: &Round<'_>, is_last: bool) -> Vec<Value> {
        let mut all: Vec<Value> = self.gaps.drain(..).map(Gap::data).collect();
        if self.run.has_snags() && (is_last || round.steady_us >= self.snags_due_us) {
            self.snags_due_us = round.steady_us + SNAGS_EVERY_US;
            for (snag, count) in self.run.take_snags() {
                round.core.metrics.pattern_snags.inc_by(count);
                all.push(gap::of_snag(snag, count, self.run.rule()));
            }
        }
        all
    }
}
