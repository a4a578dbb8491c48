//! Times engines on one thread. In each round every engine takes one turn, so that a slow spell of
//! the machine falls on all alike, and an engine's rate is the median of its turns.

use crate::Options;
use crate::engines::{Answers, BATCH_EVENTS, Engine};
use anyhow::{Context, Result};
use std::hint::black_box;
use std::time::{Duration, Instant};

const TURN: Duration = Duration::from_millis(450);

pub struct Runner {
    pub name: &'static str,
    pub engine: Box<dyn Engine>,
    /// The next batch. A slow engine goes on where it stopped, and so meets many different events.
    batch: usize,
}

impl Runner {
    pub fn new(name: &'static str, engine: impl Engine + 'static) -> Self {
        Self { name, engine: Box::new(engine), batch: 0 }
    }

    /// Events a second, after an untimed fifth of a turn to win back the caches from the others.
    pub fn turn(&mut self, events: &[Vec<u8>], length: Duration) -> Result<f64> {
        self.run(events, length / 5)?;
        self.run(events, length)
    }

    fn run(&mut self, events: &[Vec<u8>], length: Duration) -> Result<f64> {
        let mut answers = Answers::default();
        let mut done = 0;
        let start = Instant::now();
        while start.elapsed() < length {
            let batch = events.chunks(BATCH_EVENTS).nth(self.batch).context("no events")?;
            self.batch = (self.batch + 1) % events.len().div_ceil(BATCH_EVENTS);
            answers.clear();
            self.engine.answer(batch, &mut answers).context(self.name)?;
            black_box(&answers);
            done += batch.len();
        }
        Ok(done as f64 / start.elapsed().as_secs_f64())
    }
}

/// Each runner's events a second, on its own events.
pub fn in_turns(lanes: &mut [(&mut Runner, &[Vec<u8>])], options: &Options) -> Result<Vec<f64>> {
    let mut rates = vec![Vec::new(); lanes.len()];
    for _ in 0..options.rounds() {
        for ((runner, events), rates) in lanes.iter_mut().zip(&mut rates) {
            rates.push(runner.turn(events, options.turn(TURN))?);
        }
    }
    Ok(rates.into_iter().map(median).collect())
}

/// Each runner's events a second, all on the same events.
pub fn on_same(runners: &mut [Runner], events: &[Vec<u8>], options: &Options) -> Result<Vec<f64>> {
    in_turns(&mut runners.iter_mut().map(|runner| (runner, events)).collect::<Vec<_>>(), options)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
