//! The `churn` workload: subscriptions come and go among a million of `accounts`.
//!
//! Changes alternate between removing a subscription at random and adding a new one, so the size
//! holds. First each is timed in a `change` of its own. Then matching takes turns with and without
//! another thread that makes them at a steady rate. Brute force checks answers given during the
//! changes, and after them.

use crate::accounts::generate::{Accounts, Facts, Subscription};
use crate::accounts::{self, BRUTE_FORCE_PAIRS};
use crate::engines::ours::{self, Ours};
use crate::race::{Runner, median};
use crate::report::{Table, Targets, count, figures, rate, ratio};
use crate::{Options, check};
use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use tidings_event::TopicPattern;
use tidings_matcher::{Index, TermId};

const SIZE: u32 = 1_000_000;
const SEED: u64 = 6;
const TIMED_PAIRS: usize = 20_000;
const CHANGES_PER_SECOND: u32 = 10_000;
/// The most changes that share one `change`, when the thread has fallen behind.
const DUE_MAX: u32 = 1_000;
const TURN: Duration = Duration::from_millis(900);

const CHANGE_US_TARGET: f64 = 20.0;
/// The least share of its rate that matching should keep.
const KEPT_TARGET: f64 = 0.8;
/// That share counts only if the changes kept this close to their pace.
const PACE_MIN: f64 = 0.98;

struct Churner<'a> {
    index: Arc<Index>,
    topic: TopicPattern,
    rng: Rng,
    /// Every subscription that was ever added, by its number.
    subscriptions: Vec<Subscription>,
    live: Vec<(TermId, u32)>,
    upcoming: Box<dyn Iterator<Item = (Subscription, String)> + Send + 'a>,
}

impl Churner<'_> {
    /// The number and filter of the next subscription to add.
    fn newcomer(&mut self) -> Result<(u32, String)> {
        let (subscription, text) = self.upcoming.next().context("no more subscriptions")?;
        self.subscriptions.push(subscription);
        Ok((self.subscriptions.len() as u32 - 1, text))
    }

    fn leaver(&mut self) -> (TermId, u32) {
        self.live.swap_remove(self.rng.usize(..self.live.len()))
    }

    /// The microseconds of one add, with the parsing of its filter, and of one remove.
    fn time_pair(&mut self) -> Result<(f64, f64)> {
        let (id, text) = self.newcomer()?;
        let start = Instant::now();
        let filter = ours::parse(&text)?;
        let term = self.index.change(|editor| editor.insert(&self.topic, &filter, id.into()));
        drop(filter);
        let add = start.elapsed();
        self.live.push((term, id));

        let (term, id) = self.leaver();
        let start = Instant::now();
        self.index.change(|editor| editor.remove(term, id.into()));
        Ok((add.as_secs_f64() * 1e6, start.elapsed().as_secs_f64() * 1e6))
    }

    /// Makes each change when it is due, those due together in one `change`. Gives their rate.
    fn keep_pace(&mut self, stop: &AtomicBool) -> Result<f64> {
        let interval = Duration::from_secs(1) / CHANGES_PER_SECOND;
        let start = Instant::now();
        let mut done = 0;
        while !stop.load(Ordering::Relaxed) {
            std::thread::sleep((interval * (done + 1)).saturating_sub(start.elapsed()));
            let due = (start.elapsed().div_duration_f64(interval) as u32).min(done + DUE_MAX);
            let (mut adds, mut removes) = (Vec::new(), Vec::new());
            for change in done..due {
                if change % 2 == 0 {
                    let (id, text) = self.newcomer()?;
                    adds.push((id, ours::parse(&text)?));
                } else if !self.live.is_empty() {
                    removes.push(self.leaver());
                }
            }
            self.index.change(|editor| {
                for (id, filter) in &adds {
                    self.live.push((editor.insert(&self.topic, filter, (*id).into()), *id));
                }
                for (term, id) in removes {
                    editor.remove(term, id.into());
                }
            });
            done = due;
        }
        Ok(f64::from(done) / start.elapsed().as_secs_f64())
    }

    /// Does `work` while another thread makes changes. Gives its result and their rate.
    fn beside<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
        /// Stops the changes even if `work` panics.
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let stop = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let changes = scope.spawn(|| self.keep_pace(&stop));
            let guard = Stop(&stop);
            let result = work();
            drop(guard);
            Ok((result?, changes.join().map_err(|_| anyhow!("a change panicked"))??))
        })
    }

    /// For each subscription ever added, whether it is in the index now.
    fn presence(&self) -> Vec<bool> {
        let mut present = vec![false; self.subscriptions.len()];
        self.live.iter().for_each(|(_, id)| present[*id as usize] = true);
        present
    }

    /// Checks answers given during changes, and then answers given at rest. Gives the extent.
    fn check(
        &mut self,
        runner: &mut Runner,
        facts: &[Facts],
        events: &[Vec<u8>],
        sample: usize,
    ) -> Result<String> {
        let before = self.presence();
        let (during, _) = self.beside(|| check::answers(runner, events, Duration::MAX))?;
        let after = self.presence();
        for (event, given) in during.iter().enumerate().step_by(events.len().div_ceil(sample)) {
            // One that came or went meanwhile may be reported or not, so long as it matches.
            let mut expected = facts[event].brute_force(&self.subscriptions);
            expected.retain(|id| match (before.get(*id as usize), after[*id as usize]) {
                (Some(true), true) => true,
                (Some(false), _) => false,
                _ => given.contains(id),
            });
            check::same(given, &expected, &events[event])
                .context("during changes, Tidings disagrees with brute force")?;
        }
        let checked = check::engines(std::slice::from_mut(runner), events, sample, |event| {
            let mut expected = facts[event].brute_force(&self.subscriptions);
            expected.retain(|id| after[*id as usize]);
            expected
        })?;
        Ok(checked.extent)
    }
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## churn");
    let size = options.size_or(SIZE);
    let accounts = Accounts::new(size);
    let (facts, events) = accounts.events();
    let mut series = accounts.subscriptions();
    let subscriptions: Vec<_> = series.by_ref().take(size as usize).collect();
    let engine = Ours::build(accounts::texts(subscriptions.iter().copied()))?;
    let texts = accounts::texts(accounts.subscriptions().skip(size as usize));
    let mut churner = Churner {
        index: Arc::clone(&engine.index),
        topic: TopicPattern::parse(ours::TOPIC)?,
        rng: Rng::with_seed(SEED),
        subscriptions,
        live: engine.terms.iter().copied().zip(0..).collect(),
        upcoming: Box::new(series.zip(texts)),
    };
    let mut runner = Runner::new(ours::NAME, engine);

    let pairs = (0..TIMED_PAIRS).map(|_| churner.time_pair());
    let (adds, removes): (Vec<_>, Vec<_>) = pairs.collect::<Result<_>>()?;
    let mut times = Table::new(&format!("µs, at {} subscriptions", count(size)));
    for (name, mut each) in [("add", adds), ("remove", removes)] {
        each.sort_by(f64::total_cmp);
        let mean = each.iter().sum::<f64>() / each.len() as f64;
        times.set(name, "mean", figures(mean));
        times.set(name, "median", figures(each[each.len() / 2]));
        times.set(name, "p99", figures(each[each.len() * 99 / 100]));
        times.set(name, "greatest", figures(each[each.len() - 1]));
        if size == SIZE {
            targets.at_most(&format!("churn: mean time to {name}"), mean, CHANGE_US_TARGET, "µs");
        }
    }
    times.print();

    let turn = options.turn(TURN);
    let mut rounds = Vec::new();
    for _ in 0..options.rounds() {
        let quiet = runner.turn(&events, turn)?;
        let (busy, pace) = churner.beside(|| runner.turn(&events, turn))?;
        rounds.push([quiet, busy, pace]);
    }
    let [quiet, busy, pace] = [0, 1, 2].map(|at| median(rounds.iter().map(|round| round[at])));
    let mut rates = Table::new("matching");
    rates.set("with no changes", "events/s", rate(quiet));
    rates.set("with changes", "events/s", rate(busy));
    rates.set("with changes", "changes/s", count(pace.round()));
    rates.print();
    if size == SIZE {
        targets.add(
            "churn: matching with changes against without",
            format!("over {KEPT_TARGET}x at {} changes/s", count(CHANGES_PER_SECOND)),
            format!("{} at {}", ratio(busy / quiet), count(pace.round())),
            busy / quiet > KEPT_TARGET && pace >= PACE_MIN * f64::from(CHANGES_PER_SECOND),
        );
    }

    if !options.alone {
        let sample = options.sample(BRUTE_FORCE_PAIRS / 2, size);
        let extent = churner.check(&mut runner, &facts, &events, sample)?;
        println!(
            "\nBrute force checked {extent} events after the changes, and a like sample during them."
        );
    }
    Ok(())
}
