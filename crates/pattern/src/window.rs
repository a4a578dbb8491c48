//! The aggregates of a sliding window.
//!
//! It is a queue made of two stacks. Each of the older samples holds the total from itself to the last
//! of them, and the newer ones share one total. So nothing is ever subtracted, which `MIN` can't do
//! and which would leave rounding errors in a `SUM` for ever.

use crate::NEVER;
use crate::limits::WINDOW_INSTANTS_MAX;
use smallvec::SmallVec;
use std::collections::VecDeque;
use tidings_event::Number;
use tidings_event::wire::{put_varint, take_varint};
use tidings_filter::pattern::{Aggregate, Function};

/// Some values of one aggregate, as one.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub value: f64,
    pub count: u64,
}

impl Tally {
    #[inline]
    pub fn and(self, other: Self, function: Function) -> Self {
        let value = match function {
            _ if self.count == 0 => other.value,
            _ if other.count == 0 => self.value,
            Function::Minimum => self.value.min(other.value),
            Function::Maximum => self.value.max(other.value),
            Function::Count | Function::Sum | Function::Average => self.value + other.value,
        };
        Self { value, count: self.count + other.count }
    }

    /// Of no values, a count and a sum are 0, and the others unknown.
    fn result(self, function: Function) -> Option<Number> {
        Number::from_f64(match function {
            Function::Count => self.count as f64,
            Function::Sum => self.value,
            _ if self.count == 0 => return None,
            Function::Average => self.value / self.count as f64,
            Function::Minimum | Function::Maximum => self.value,
        })
    }
}

pub(crate) type Results = SmallVec<[Option<Number>; 4]>;

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// The test has fired, and has been true since.
    pub is_true: bool,
    /// By sample, when it leaves.
    dues_us: VecDeque<i64>,
    /// By sample, and then by aggregate.
    tallies: VecDeque<Tally>,
    /// How many samples are the older ones.
    older: usize,
    /// By aggregate.
    newer_total: Vec<Tally>,
}

impl Window {
    pub fn is_empty(&self) -> bool {
        self.dues_us.is_empty()
    }

    pub fn due_us(&self) -> i64 {
        self.dues_us.front().copied().unwrap_or(NEVER)
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.dues_us.len() * 8 + self.tallies.len() * size_of::<Tally>()
    }

    /// Adds an event, of which `tally` gives each aggregate's share.
    pub fn add(
        &mut self,
        aggregates: &[Aggregate],
        now_us: i64,
        window_us: i64,
        tally: impl Fn(usize) -> Tally,
    ) {
        let (samples, due_us) = (self.dues_us.len(), now_us + window_us);
        let slack_us =
            if samples < WINDOW_INSTANTS_MAX { 0 } else { window_us / WINDOW_INSTANTS_MAX as i64 };
        if samples == self.older || self.dues_us[samples - 1] < due_us - slack_us {
            self.dues_us.push_back(due_us);
            self.tallies.extend(aggregates.iter().map(|_| Tally::default()));
        }
        self.newer_total.resize(aggregates.len(), Tally::default());
        let last = self.tallies.len() - aggregates.len();
        for (at, Aggregate { function, .. }) in aggregates.iter().enumerate() {
            let tally = tally(at);
            for total in [&mut self.tallies[last + at], &mut self.newer_total[at]] {
                *total = total.and(tally, *function);
            }
        }
    }

    /// Drops what is due to leave, and gives whether there was any.
    pub fn slide(&mut self, aggregates: &[Aggregate], now_us: i64) -> bool {
        let (width, before) = (aggregates.len(), self.dues_us.len());
        while self.due_us() <= now_us {
            if self.older == 0 {
                for at in (0..self.tallies.len() - width).rev() {
                    let function = aggregates[at % width].function;
                    self.tallies[at] = self.tallies[at].and(self.tallies[at + width], function);
                }
                self.older = self.dues_us.len();
                self.newer_total.clear();
            }
            self.dues_us.pop_front();
            self.tallies.drain(..width);
            self.older -= 1;
        }
        self.dues_us.len() < before
    }

    pub fn results(&self, aggregates: &[Aggregate]) -> Results {
        let result = |(at, Aggregate { function, .. }): (usize, &Aggregate)| {
            let older = if self.older > 0 { self.tallies[at] } else { Tally::default() };
            let newer = self.newer_total.get(at).copied().unwrap_or_default();
            older.and(newer, *function).result(*function)
        };
        aggregates.iter().enumerate().map(result).collect()
    }

    /// Such as `COUNT() = 40, MAX(ms) = 950`.
    pub fn describe(&self, aggregates: &[Aggregate]) -> String {
        let describe = |(Aggregate { text, .. }, result): (&Aggregate, Option<Number>)| match result
        {
            Some(number) => format!("{text} = {number}"),
            None => format!("{text} is unknown"),
        };
        let mut parts = Vec::new();
        for part in aggregates.iter().zip(self.results(aggregates)).map(describe) {
            parts.extend((!parts.contains(&part)).then_some(part));
        }
        parts.join(", ")
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let lengths = [self.dues_us.len(), self.tallies.len(), self.newer_total.len()];
        for number in [self.is_true.into(), self.older].into_iter().chain(lengths) {
            put_varint(out, number as u64);
        }
        let mut before_us = 0;
        for due_us in &self.dues_us {
            put_varint(out, due_us.wrapping_sub(std::mem::replace(&mut before_us, *due_us)) as u64);
        }
        for tally in self.tallies.iter().chain(&self.newer_total) {
            // A round number's low bytes are zero, so this way round it is short.
            put_varint(out, tally.value.to_bits().swap_bytes());
            put_varint(out, tally.count);
        }
    }

    pub fn read(input: &mut &[u8]) -> Option<Self> {
        let [is_true, older, samples, tallies, totals] = [(); 5].map(|()| take_varint(input));
        let mut window = Self { is_true: is_true? == 1, older: older? as usize, ..Self::default() };
        for _ in 0..samples? {
            let before_us = window.dues_us.back().copied().unwrap_or(0);
            window.dues_us.push_back(before_us.wrapping_add(take_varint(input)? as i64));
        }
        let mut read = |_| {
            let value = f64::from_bits(take_varint(input)?.swap_bytes());
            Some(Tally { value, count: take_varint(input)? })
        };
        window.tallies = (0..tallies?).map(&mut read).collect::<Option<_>>()?;
        window.newer_total = (0..totals?).map(&mut read).collect::<Option<_>>()?;
        Some(window)
    }
}
