//! Holds every engine's answers equal to brute force.
//!
//! Brute force tries each subscription on each event of a sample, which is all of them where time
//! allows. The first engine is compared with that, and the others with the first on every event.

use crate::engines::{Answers, BATCH_EVENTS};
use crate::race::Runner;
use crate::report::count;
use anyhow::{Context, Result, bail};
use std::time::{Duration, Instant};

/// How long an engine other than the first may take to answer. It is compared as far as it came.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Checked {
    pub matches_per_event: f64,
    /// On how many events the answers were compared, and with what.
    pub extent: String,
}

/// `brute_force` gives the subscriptions that an event matches, in order.
pub fn engines(
    runners: &mut [Runner],
    events: &[Vec<u8>],
    sample_size: usize,
    mut brute_force: impl FnMut(usize) -> Vec<u32>,
) -> Result<Checked> {
    let (first, others) = runners.split_first_mut().context("no engine to check")?;
    let reference = answers(first, events, Duration::MAX)?;
    let sample = sample(&reference, sample_size);
    for &event in &sample {
        same(&reference[event], &brute_force(event), &events[event])
            .with_context(|| format!("{} disagrees with brute force", first.name))?;
    }
    let mut extent = count(sample.len());
    for other in others {
        let given = answers(other, events, PATIENCE)?;
        for ((given, expected), event) in given.iter().zip(&reference).zip(events) {
            same(given, expected, event)
                .with_context(|| format!("{} disagrees with {}", other.name, first.name))?;
        }
        if given.len() < events.len() {
            extent += &format!(" ({} compared on only {})", other.name, count(given.len()));
        }
    }
    let matches: usize = reference.iter().map(Vec::len).sum();
    Ok(Checked { matches_per_event: matches as f64 / events.len() as f64, extent })
}

/// Each event's matches in order. One that is reported twice stays so, and is a wrong answer.
pub fn answers(runner: &mut Runner, events: &[Vec<u8>], limit: Duration) -> Result<Vec<Vec<u32>>> {
    let mut answers = Answers::default();
    let start = Instant::now();
    for batch in events.chunks(BATCH_EVENTS).take_while(|_| start.elapsed() < limit) {
        runner.engine.answer(batch, &mut answers).context(runner.name)?;
    }
    let mut answers: Vec<_> = answers.iter().map(<[u32]>::to_vec).collect();
    answers.iter_mut().for_each(|matches| matches.sort_unstable());
    Ok(answers)
}

/// Events at even intervals, and for a tenth those with the most matches: an alarm's threshold is
/// passed so rarely that a small sample would never see it.
fn sample(answers: &[Vec<u32>], size: usize) -> Vec<usize> {
    let mut events: Vec<_> = (0..answers.len()).collect();
    if size < events.len() {
        events.sort_by_key(|event| std::cmp::Reverse(answers[*event].len()));
        events.truncate(size / 10);
        let spread = size - events.len();
        events.extend((0..spread).map(|step| step * answers.len() / spread));
        events.sort_unstable();
        events.dedup();
    }
    events
}

pub fn same(given: &[u32], expected: &[u32], event: &[u8]) -> Result<()> {
    if given == expected {
        return Ok(());
    }
    let only_in = |these: &[u32], those: &[u32]| -> Vec<u32> {
        these.iter().filter(|id| those.binary_search(id).is_err()).take(10).copied().collect()
    };
    bail!(
        "it gave {} matches for {}, leaving out subscriptions {:?} and adding {:?}, on {:.1000}",
        given.len(),
        expected.len(),
        only_in(expected, given),
        only_in(given, expected),
        String::from_utf8_lossy(event)
    )
}
