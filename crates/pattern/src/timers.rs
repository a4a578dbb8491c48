//! Timers, in the order of falling due. A window has one length, so they are mostly set in that order
//! too, and then need only a queue. The rest go in a heap.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// Each window, and the events that wait out a tolerance, can have one of their own.
const QUEUES: usize = 3;

#[derive(Debug)]
pub(crate) struct Timers<T> {
    /// The least, and all the others.
    first: Option<T>,
    queues: [VecDeque<T>; QUEUES],
    heap: BinaryHeap<Reverse<T>>,
}

impl<T: Ord> Default for Timers<T> {
    fn default() -> Self {
        Self { first: None, queues: Default::default(), heap: BinaryHeap::new() }
    }
}

impl<T: Ord + Copy> Timers<T> {
    #[inline]
    pub fn len(&self) -> usize {
        let queued: usize = self.queues.iter().map(VecDeque::len).sum();
        usize::from(self.first.is_some()) + queued + self.heap.len()
    }

    #[inline]
    pub fn first(&self) -> Option<T> {
        self.first
    }

    #[inline]
    pub fn push(&mut self, timer: T) {
        let Some(first) = &mut self.first else { return self.first = Some(timer) };
        let later = std::mem::replace(first, timer.min(*first)).max(timer);
        match self.queues.iter_mut().find(|queue| queue.back().is_none_or(|last| *last <= later)) {
            Some(queue) => queue.push_back(later),
            None => self.heap.push(Reverse(later)),
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let queues = self.queues.iter_mut().filter(|queue| !queue.is_empty());
        let queue = queues.min_by_key(|queue| queue[0]);
        let next = match queue.filter(|it| self.heap.peek().is_none_or(|other| it[0] <= other.0)) {
            Some(queue) => queue.pop_front(),
            None => self.heap.pop().map(|timer| timer.0),
        };
        std::mem::replace(&mut self.first, next)
    }

    /// Some that are among the next: up to so many from each queue.
    #[inline]
    pub fn soon(&self, most: usize) -> impl Iterator<Item = &T> + Clone {
        self.queues.iter().flat_map(move |queue| queue.iter().take(most))
    }

    pub fn retain(&mut self, keeps: impl Fn(&T) -> bool) {
        self.queues.iter_mut().for_each(|queue| queue.retain(&keeps));
        self.heap.retain(|timer| keeps(&timer.0));
        if self.first.is_some_and(|first| !keeps(&first)) {
            self.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_come_as_from_a_sorted_list() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut timers, mut plain) = (Timers::default(), Vec::new());
            for now in 0..300_u32 {
                match random.u8(..20) {
                    0 => {
                        let keeps = |timer: &u32| timer % 3 != now % 3;
                        timers.retain(keeps);
                        plain.retain(keeps);
                    }
                    1..8 => assert_eq!(timers.pop(), plain.pop(), "seed {seed}"),
                    _ => {
                        let timer = now + [0, 50, 200, random.u32(..500)][random.usize(..4)];
                        timers.push(timer);
                        plain.push(timer);
                        plain.sort_by_key(|timer| Reverse(*timer));
                    }
                }
                assert_eq!((timers.first(), timers.len()), (plain.last().copied(), plain.len()));
            }
        }
    }
}
