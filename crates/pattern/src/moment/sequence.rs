//! `THEN` and `WITHOUT`. Each stage has a lane of the attempts that wait in it. With `EITHER SIDE`,
//! each `WITHOUT` has one more, of its recent events.

use super::Moment;
use crate::Snag;
use crate::cause::{Causes, Copied};
use crate::lane::{Lane, Partial};
use std::cell::OnceCell;
use tidings_event::body::{Body, Document};
use tidings_event::{Event, Stamp, View};
use tidings_filter::pattern::{Form, NodeId, Sequence, WatchId};

impl Moment<'_> {
    pub(super) fn sequence(&mut self, id: NodeId, sequence: &Sequence) {
        let layout = &self.rule.layouts[id];
        let (first_lane, stages) = (layout.lanes.start, sequence.stages.len());
        let (due_us, mut heard) = (self.now_us + sequence.window_us, Vec::new());
        // From the last stage back, so that an attempt moves one stage at most.
        for (at, stage) in sequence.stages.iter().enumerate().rev() {
            let lane = first_lane + at;
            if let Some(next) = stage.next {
                self.answer(lane, next, true, |moment, attempt| match at + 1 == stages {
                    true => moment.fire(attempt.causes),
                    false => moment.lanes[lane + 1].insert(attempt),
                });
            }
            for (place, guard) in stage.unless.iter().enumerate() {
                if self.answer(lane, *guard, false, |_, _| {}) && sequence.is_either_side {
                    heard.push((first_lane + stages + place, *guard));
                }
            }
        }
        self.for_each_firing(sequence.first, |moment, causes| {
            if sequence.is_either_side
                && moment.was_answered(first_lane + stages, sequence, &causes)
            {
                return;
            }
            let waiting: usize = moment.lanes[first_lane..][..stages].iter().map(Lane::len).sum();
            if moment.has_room(waiting, layout.attempts_max) {
                moment.lanes[first_lane].insert(Partial::new(due_us, causes));
            }
        });
        for (lane, guard) in heard {
            match self.related_watch(guard) {
                None => self.lanes[lane] = Lane::One(Partial::new(due_us, Causes::None)),
                Some(watch) if self.has_room(self.lanes[lane].len(), layout.attempts_max) => {
                    let causes = self.cause(watch);
                    self.lanes[lane].insert(Partial::new(due_us, causes));
                }
                Some(_) => {}
            }
        }
        if self.arrival.is_none() {
            while sequence.stages[stages - 1].next.is_none()
                && let Some(attempt) = self.pop_due(first_lane + stages - 1)
            {
                self.fire(attempt.causes);
            }
            layout.lanes.clone().for_each(|lane| self.expire(lane));
        }
    }

    #[inline]
    fn has_room(&mut self, waiting: usize, most: usize) -> bool {
        if self.is_full || waiting >= most {
            self.snag = Some(if self.is_full { Snag::Memory } else { Snag::Attempts });
        }
        !self.is_full && waiting < most
    }

    /// A step's watch, if it is a filter that refers to earlier steps.
    #[inline]
    fn related_watch(&self, step: NodeId) -> Option<WatchId> {
        let node = &self.rule.pattern.nodes[step];
        let is_related = !self.rule.references[node.watches.start].is_empty();
        (is_related && matches!(node.form, Form::Event)).then_some(node.watches.start)
    }

    /// Visits a step. If it happens, this takes the attempts that it answers out of the lane, and gives
    /// `true`. With `is_kept`, `each` gets them, with the step's causes added.
    #[inline]
    fn answer(
        &mut self,
        lane: usize,
        step: NodeId,
        is_kept: bool,
        mut each: impl FnMut(&mut Self, Partial),
    ) -> bool {
        let node = &self.rule.pattern.nodes[step];
        let mut answer = OnceCell::new();
        if !matches!(node.form, Form::Event) {
            self.for_each_firing(step, |_, causes| drop(answer.set(causes)));
            if answer.get_mut().is_none() {
                return false;
            }
        } else if !self.has_passed(node.watches.start) {
            return false;
        }
        let related = self.related_watch(step).zip(self.arrival);
        let mut document =
            related.filter(|_| !self.lanes[lane].is_empty()).map(|_| Document::default());
        let body =
            document.as_mut().zip(related).and_then(|(it, (_, own))| it.read(&own.event, None));
        for attempt in self.lanes[lane].drain() {
            if let Some((watch, own)) = related
                && !self.relates(watch, own.event, own.stamp, body, &attempt.causes)
            {
                self.lanes[lane].insert(attempt);
            } else if is_kept {
                let answer = answer.get_or_init(|| self.cause(node.watches.start)).clone();
                each(self, Partial { causes: Causes::joined([attempt.causes, answer]), ..attempt });
            }
        }
        true
    }

    /// Whether a recent event answers an attempt that starts now.
    fn was_answered(&self, first_lane: usize, sequence: &Sequence, causes: &Causes) -> bool {
        sequence.stages[0].unless.iter().zip(&self.lanes[first_lane..]).any(|(guard, lane)| {
            let Some(watch) = self.related_watch(*guard) else { return !lane.is_empty() };
            let mut document = Document::default();
            lane.iter().flat_map(|recent| recent.causes.events()).any(|recent| {
                let (event, stamp) = recent.open();
                self.relates(watch, event, stamp, document.read(&event, None), causes)
            })
        })
    }

    /// Whether an event passes the part of a watch's filter that reads the `earlier` steps. A name
    /// stands for the last event that its step took.
    fn relates(
        &self,
        watch: WatchId,
        event: Event<'_>,
        stamp: Stamp<'_>,
        body: Option<Body<'_>>,
        earlier: &Causes,
    ) -> bool {
        let mut named: Vec<(&str, &Copied, Document)> = Vec::new();
        for (name, watches) in &self.rule.references[watch] {
            let last = earlier.iter().rfind(|cause| watches.contains(&cause.watch.into()));
            named.extend(last.map(|it| (&**name, &it.event, Document::default())));
        }
        let views = named.iter_mut().map(|(name, cause, document)| {
            let (event, stamp) = cause.open();
            (*name, View::new(event, Some(stamp), document.read(&event, None)))
        });
        let views: Vec<_> = views.collect();
        let mut view = View::new(event, Some(stamp), body).with_earlier(&views);
        if let Some(states) = self.states {
            view = view.with_states(states);
        }
        self.rule.pattern.watches[watch].relation.iter().all(|relation| relation.matches(&view))
    }
}
