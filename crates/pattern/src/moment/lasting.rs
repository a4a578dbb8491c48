//! The forms that stay so for a while once they have fired. For `FOR` and `SILENCE`, a partial match
//! with no deadline says that they have.

use super::Moment;
use crate::NEVER;
use crate::cause::Causes;
use crate::lane::{Lane, Partial};
use crate::limits::WINDOW_CAUSES_MAX;
use crate::window::Tally;
use tidings_filter::pattern::{Aggregate, Form, NodeId};
use tidings_filter::{Expr, Truth};

impl Moment<'_> {
    fn has_fired(&self, lane: usize) -> bool {
        self.lanes[lane].first().is_some_and(|first| first.due_us == NEVER)
    }

    /// Fires, and remembers that if somebody is to be told of the end.
    fn become_so(&mut self, lane: usize, causes: Causes, tells_end: bool) {
        if tells_end {
            self.lanes[lane] = Lane::One(Partial::new(NEVER, Causes::None));
        }
        self.fire(causes);
    }

    /// `FOR`.
    pub(super) fn lasting(&mut self, lane: usize, state: NodeId, duration_us: i64) {
        let (node, start) = (&self.rule.pattern.nodes[state], self.signals.len());
        if matches!(node.form, Form::Condition) && self.arrival.is_some() {
            // Most events change nothing, and need no copy.
            if self.has_passed(node.watches.start) != self.lanes[lane].is_empty() {
                return;
            }
        }
        self.visit(state);
        for signal in self.signals.split_off(start) {
            if signal.is_end {
                if self.has_fired(lane) {
                    self.end(signal.causes);
                }
                self.lanes[lane] = Lane::Empty;
            } else if duration_us == 0 {
                self.become_so(lane, signal.causes, true);
            } else {
                self.lanes[lane] =
                    Lane::One(Partial::new(self.now_us + duration_us, signal.causes));
            }
        }
        if let Some(wait) = self.pop_due(lane) {
            self.become_so(lane, wait.causes, true);
        }
    }

    pub(super) fn silence(&mut self, id: NodeId, step: NodeId, duration_us: i64) {
        let layout = &self.rule.layouts[id];
        let lane = layout.lanes.start;
        self.for_each_firing(step, |moment, causes| {
            if moment.has_fired(lane) {
                moment.end(causes.clone());
            }
            moment.lanes[lane] = Lane::One(Partial::new(moment.now_us + duration_us, causes));
        });
        if let Some(wait) = self.pop_due(lane) {
            self.become_so(lane, wait.causes, layout.tells_end);
        }
    }

    /// Its first lane has the window, and its second the window's latest events.
    pub(super) fn over(
        &mut self,
        id: NodeId,
        test: &Expr,
        aggregates: &[Aggregate],
        window_us: i64,
    ) {
        let (lane, now_us) = (self.rule.layouts[id].lanes.start, self.now_us);
        let first_watch = self.rule.pattern.nodes[id].watches.start;
        let mut window = match std::mem::take(&mut self.lanes[lane]) {
            Lane::Window(window) => window,
            _ if self.arrival.is_none() => return,
            _ => Box::default(),
        };
        let mut latest = Causes::None;
        let has_changed = if self.arrival.is_some() {
            window.add(aggregates, now_us, window_us, |at| {
                self.seen(first_watch + at).map_or_else(Tally::default, |seen| Tally {
                    value: f64::from_bits(seen.reading),
                    count: seen.count,
                })
            });
            if self.lanes[lane + 1].len() == WINDOW_CAUSES_MAX {
                self.lanes[lane + 1].remove(0);
            }
            let causes = self.cause(first_watch);
            self.lanes[lane + 1].insert(Partial::new(now_us + window_us, causes));
            true
        } else {
            let has_slid = window.slide(aggregates, now_us);
            // A busy window's last events may leave it before they are due.
            let until_us = if window.is_empty() { NEVER } else { now_us };
            while let Some(left) = self.lanes[lane + 1].pop_due(until_us) {
                latest = left.causes;
            }
            has_slid
        };
        let is_true = || test.evaluate_aggregates(&window.results(aggregates)) == Truth::True;
        if has_changed && is_true() != window.is_true {
            window.is_true = !window.is_true;
            // An empty window's cause is the last event that left it.
            let recent = &self.lanes[lane + 1];
            let skipped = if window.is_true { 0 } else { recent.len().saturating_sub(1) };
            if !recent.is_empty() {
                latest = Causes::joined(recent.iter().skip(skipped).map(|it| it.causes.clone()));
            }
            if window.is_true { self.fire(latest) } else { self.end(latest) }
        }
        if window.is_true || !window.is_empty() {
            self.lanes[lane] = Lane::Window(window);
        }
    }
}
