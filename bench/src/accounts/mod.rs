//! The `accounts` workload: every subscription names an account, so a `HashMap` written for the
//! purpose is the engine to beat. quamina and a-tree race at the sizes that they can build.

pub mod generate;
pub mod trial;

use crate::engines::atree::{self, ATree};
use crate::engines::by_hand::{self, ByHand};
use crate::engines::ours::{self, Ours};
use crate::engines::parsers;
use crate::engines::quamina::{self, Quamina};
use crate::race::{self, Runner};
use crate::report::{Table, Targets, count, figures, mean_bytes, rate, ratio};
use crate::{Options, check};
use anyhow::{Result, bail};
use clap::ValueEnum;
use generate::{Accounts, Facts, Subscription};
use std::time::Duration;
use trial::Outcome;

/// Each size, and the least that our rate should be against "by hand".
const TARGETS: [(u32, f64); 3] = [(1_000, 1.0), (100_000, 1.5), (1_000_000, 2.0)];
/// A size, and the most bytes that a subscription should take there.
const MEMORY_TARGET: (u32, f64) = (1_000_000, 300.0);
/// Below this size, resident memory grows in steps too coarse to divide.
const MEMORY_SIZE_MIN: u32 = 100_000;
pub const BRUTE_FORCE_PAIRS: usize = 1_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Entrant {
    Ours,
    ByHand,
    Quamina,
    ATree,
}

impl Entrant {
    fn name(self) -> &'static str {
        match self {
            Self::Ours => ours::NAME,
            Self::ByHand => by_hand::NAME,
            Self::Quamina => quamina::NAME,
            Self::ATree => atree::NAME,
        }
    }

    /// Whether the race makes no sense without it.
    fn needed(self) -> bool {
        matches!(self, Self::Ours | Self::ByHand)
    }

    /// How long it may take to build.
    fn patience(self, options: &Options) -> Duration {
        Duration::from_secs(match (self.needed(), options.quick) {
            (true, _) => 300,
            (false, false) => 30,
            (false, true) => 5,
        })
    }

    pub fn build(self, accounts: &Accounts, size: u32) -> Result<Runner> {
        let subscriptions = accounts.subscriptions().take(size as usize);
        let (name, fields) = (self.name(), &generate::fields());
        let filter = Subscription::filter;
        Ok(match self {
            Self::Ours => Runner::new(name, Ours::build(texts(subscriptions))?),
            Self::ByHand => Runner::new(name, ByHand::build(subscriptions)),
            Self::Quamina => Runner::new(name, Quamina::build(fields, subscriptions.map(filter))?),
            Self::ATree => Runner::new(name, ATree::build(fields, subscriptions.map(filter))?),
        })
    }
}

/// Subscriptions in our filter language.
pub fn texts(subscriptions: impl Iterator<Item = Subscription>) -> impl Iterator<Item = String> {
    let fields = generate::fields();
    subscriptions.map(move |subscription| ours::text(&fields, &subscription.filter()))
}

/// The results at all sizes, a column for each.
struct Results<'a> {
    options: &'a Options,
    targets: &'a mut Targets,
    shape: Table,
    rates: Table,
    ratios: Table,
    memory: Table,
    /// Peers that failed at one size, and are not tried at greater ones.
    left_out: Vec<(Entrant, String)>,
}

pub fn run(options: &Options, targets: &mut Targets) -> Result<()> {
    println!("\n## accounts");
    let mut results = Results {
        options,
        targets,
        shape: Table::new("subscriptions"),
        rates: Table::new("events/s"),
        ratios: Table::new("Tidings against"),
        memory: Table::new("bytes a subscription"),
        left_out: Vec::new(),
    };
    for size in options.sizes(&TARGETS.map(|(size, _)| size)) {
        results.race(size)?;
    }
    for table in [results.shape, results.rates, results.ratios, results.memory] {
        table.print();
    }
    for (_, why) in results.left_out {
        println!("\n{why}");
    }
    Ok(())
}

impl Results<'_> {
    fn race(&mut self, size: u32) -> Result<()> {
        let column = &count(size);
        let accounts = Accounts::new(size);
        let (facts, events) = accounts.events();
        let entrants = if self.options.alone { vec![Entrant::Ours] } else { self.admit(size)? };
        let runners = entrants.iter().map(|entrant| entrant.build(&accounts, size));
        let mut runners = runners.collect::<Result<Vec<_>>>()?;

        if !self.options.alone {
            let subscriptions: Vec<_> = accounts.subscriptions().take(size as usize).collect();
            let sample = self.options.sample(BRUTE_FORCE_PAIRS, size);
            let checked = check::engines(&mut runners, &events, sample, |event| {
                facts[event].brute_force(&subscriptions)
            })?;
            let candidates = candidates_per_event(&facts, &subscriptions);
            self.shape.set("events", column, count(events.len()));
            self.shape.set("bytes an event", column, mean_bytes(&events));
            self.shape.set("subscriptions of an event's account", column, figures(candidates));
            self.shape.set("matches an event", column, figures(checked.matches_per_event));
            self.shape.set("events checked by brute force", column, checked.extent);
            runners.extend(parsers::all(&generate::fields()));
            runners.push(parsers::into_order());
        }

        let rates = race::on_same(&mut runners, &events, self.options)?;
        for (runner, per_second) in runners.iter().zip(&rates) {
            self.rates.set(runner.name, column, rate(*per_second));
        }
        for (peer, per_second) in entrants.iter().zip(&rates).skip(1) {
            let measured = rates[0] / per_second;
            self.ratios.set(peer.name(), column, ratio(measured));
            let target = TARGETS.iter().find(|(at, _)| *at == size && *peer == Entrant::ByHand);
            if let Some((_, least)) = target {
                self.targets.ratio(
                    &format!("accounts, {column}: against by hand"),
                    measured,
                    *least,
                );
            }
        }
        Ok(())
    }

    /// The engines that pass their trial at this size, ours first. Notes their memory on the way.
    fn admit(&mut self, size: u32) -> Result<Vec<Entrant>> {
        let column = &count(size);
        let mut admitted = Vec::new();
        for &entrant in Entrant::value_variants() {
            let name = entrant.name();
            self.rates.set(name, column, "left out");
            if self.left_out.iter().any(|(peer, _)| *peer == entrant) {
                continue;
            }
            match trial::run(entrant, size, entrant.patience(self.options))? {
                Outcome::Failed { reason } if entrant.needed() => bail!("{name}: {reason}"),
                Outcome::Failed { reason } => {
                    let why = format!("{name} is left out from {column} up: {reason}.");
                    self.left_out.push((entrant, why));
                }
                Outcome::Built { bytes_per_subscription: bytes } => {
                    admitted.push(entrant);
                    if size >= MEMORY_SIZE_MIN {
                        self.memory.set(name, column, count(bytes.round()));
                    }
                    if entrant == Entrant::Ours && size == MEMORY_TARGET.0 {
                        let what = format!("accounts, {column}: memory a subscription");
                        self.targets.at_most(&what, bytes, MEMORY_TARGET.1, "B");
                    }
                }
            }
        }
        Ok(admitted)
    }
}

fn candidates_per_event(events: &[Facts], subscriptions: &[Subscription]) -> f64 {
    let mut of_account = vec![0u64; subscriptions.len()];
    for subscription in subscriptions {
        of_account[subscription.account as usize] += 1;
    }
    let met: u64 = events.iter().map(|event| of_account[event.account as usize]).sum();
    met as f64 / events.len() as f64
}
