//! One key's partial matches at one place in a pattern, in the order of their deadlines. Every form
//! keeps its state in lanes, so timers, sizes, saving and `why` need know little of forms.

use crate::NEVER;
use crate::cause::{Causes, Copier};
use crate::window::Window;
use std::collections::VecDeque;
use tidings_event::wire::{put_varint, take_varint};

#[derive(Debug, Clone)]
pub(crate) struct Partial {
    pub due_us: i64,
    /// An identity for `CHANGED` and `DISTINCT`, and for an alert the time since which it is so.
    pub note: u64,
    pub causes: Causes,
}

impl Partial {
    #[inline]
    pub fn new(due_us: i64, causes: Causes) -> Self {
        Self { due_us, note: 0, causes }
    }

    #[inline]
    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.causes.size_bytes()
    }
}

/// Mostly there is one at most, which then needs no allocation.
#[derive(Debug, Default)]
pub(crate) enum Lane {
    #[default]
    Empty,
    One(Partial),
    /// Never empty.
    Many(Box<Queue>),
    Window(Box<Window>),
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    partials: VecDeque<Partial>,
    bytes: usize,
}

impl Lane {
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Empty | Self::Window(_) => 0,
            Self::One(_) => 1,
            Self::Many(queue) => queue.partials.len(),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<&Partial> {
        match self {
            Self::Empty | Self::Window(_) => None,
            Self::One(partial) => Some(partial),
            Self::Many(queue) => queue.partials.front(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Partial> {
        let (one, many) = match self {
            Self::Many(queue) => (None, Some(&queue.partials)),
            other => (other.first(), None),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    #[inline]
    pub fn due_us(&self) -> i64 {
        match self {
            Self::Window(window) => window.due_us(),
            other => other.first().map_or(NEVER, |first| first.due_us),
        }
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(partial) => partial.causes.size_bytes(),
            Self::Many(queue) => queue.bytes,
            Self::Window(window) => window.size_bytes(),
        }
    }

    /// Adds one after all that are due no later.
    #[inline]
    pub fn insert(&mut self, partial: Partial) {
        match std::mem::take(self) {
            Self::Empty | Self::Window(_) => *self = Self::One(partial),
            Self::One(first) => {
                let mut queue = Box::<Queue>::default();
                [first, partial].into_iter().for_each(|partial| queue.insert(partial));
                *self = Self::Many(queue);
            }
            Self::Many(mut queue) => {
                queue.insert(partial);
                *self = Self::Many(queue);
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, place: usize) -> Option<Partial> {
        if let Self::Many(queue) = self {
            let partial = queue.partials.remove(place)?;
            queue.bytes -= partial.size_bytes();
            if queue.partials.is_empty() {
                *self = Self::Empty;
            }
            return Some(partial);
        }
        match std::mem::take(self) {
            Self::One(partial) if place == 0 => return Some(partial),
            other => *self = other,
        }
        None
    }

    /// The first, if its deadline has come.
    #[inline]
    pub fn pop_due(&mut self, now_us: i64) -> Option<Partial> {
        if self.due_us() <= now_us { self.remove(0) } else { None }
    }

    /// Takes them all.
    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = Partial> + use<> {
        let mut taken = std::mem::take(self);
        std::iter::from_fn(move || taken.remove(0))
    }

    /// Gives each a deadline anew.
    pub fn retime(&mut self, due_us: impl Fn(&Partial) -> i64) {
        let retimed = |partial: Partial| Partial { due_us: due_us(&partial), ..partial };
        let mut partials: Vec<Partial> = self.drain().map(retimed).collect();
        partials.sort_by_key(|partial| partial.due_us);
        partials.into_iter().for_each(|partial| self.insert(partial));
    }

    /// Twice the number of its partial matches and then those, or 1 and a window.
    pub fn write(&self, out: &mut Vec<u8>) {
        if let Self::Window(window) = self {
            out.push(1);
            return window.write(out);
        }
        put_varint(out, 2 * self.len() as u64);
        for partial in self.iter() {
            // So that no deadline takes one byte.
            put_varint(
                out,
                if partial.due_us == NEVER { 0 } else { (partial.due_us as u64) << 1 | 1 },
            );
            put_varint(out, partial.note);
            partial.causes.write(out);
        }
    }

    pub fn read(input: &mut &[u8], copier: &mut Copier) -> Option<Self> {
        let (mut lane, head) = (Self::Empty, take_varint(input)?);
        if head == 1 {
            return Window::read(input).map(|window| Self::Window(Box::new(window)));
        }
        for _ in 0..head / 2 {
            let due_us = Some(take_varint(input)? as i64).filter(|due| *due != 0);
            let (due_us, note) = (due_us.map_or(NEVER, |due| due >> 1), take_varint(input)?);
            lane.insert(Partial { due_us, note, causes: Causes::read(input, copier)? });
        }
        Some(lane)
    }
}

impl Queue {
    fn insert(&mut self, partial: Partial) {
        self.bytes += partial.size_bytes();
        if self.partials.back().is_none_or(|last| last.due_us <= partial.due_us) {
            return self.partials.push_back(partial);
        }
        let place = self.partials.partition_point(|other| other.due_us <= partial.due_us);
        self.partials.insert(place, partial);
    }
}
