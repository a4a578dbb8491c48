//! Seeded runs of one connection through replays, changes of filter, stalls, priorities, expiry,
//! channels that drop their oldest, broken connections and restarts.

use crate::check::{Fact, Facts, Story};
use crate::support::*;
use fastrand::Rng;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use tidings_broker::{Clock, PublishOptions, Selection, Session};
use tidings_event::{AttributesBuf, Batch, Event};

const PRIORITIES: [&str; 4] = ["low", "normal", "high", "urgent"];

struct Run {
    rig: Rig,
    random: Rng,
    session: Session,
    facts: Facts,
    /// By subscription, with the position that it last started after.
    stories: BTreeMap<u32, (Story, String)>,
    priorities: usize,
}

/// It tests an attribute, since parsing the large bodies would take most of a run's time.
fn multiples(by: u64) -> Selection {
    selecting("**", &format!("@divisors CONTAINS '{by}'"))
}

fn with_divisors(plain: &Batch, first: u64) -> Batch {
    let mut batch = Batch::default();
    for (event, n) in plain.iter().zip(first..) {
        let divisors: Vec<u64> = (1..4).filter(|by| n.is_multiple_of(*by)).collect();
        let mut attributes = AttributesBuf::default();
        attributes.set_text("divisors", &format!("{divisors:?}"));
        batch.push_trusted(Event { attributes: attributes.as_attributes(), ..event });
    }
    batch
}

impl Run {
    fn new(seed: u64) -> Self {
        let rig = Rig::new();
        rig.channel("short", json!({"max_size": "1MiB"}));
        rig.channel("volatile", json!({"template": "volatile"}));
        let (session, random, priorities) =
            (rig.broker.session(), Rng::with_seed(seed), [4, 2, 1][seed as usize % 3]);
        Self { rig, random, session, facts: Facts::new(), stories: BTreeMap::new(), priorities }
    }

    fn publish(&mut self, is_stalled: bool) {
        let random = &mut self.random;
        let topic = ["long", "short", "volatile"][random.usize(..3)];
        let priority = if random.bool() { 0 } else { random.usize(..self.priorities) };
        let ttl = (random.u8(..6) == 0).then_some("3s");
        let (first, count) = (self.facts.len() as u64, random.u64(1..6));
        let padding = if is_stalled && random.bool() { 150_000 } else { 10 };
        let options =
            PublishOptions { priority: Some(PRIORITIES[priority]), ttl, ..Default::default() };
        let batch = with_divisors(&batch(topic, first..first + count, padding), first);
        let last = self.rig.publish_with(batch, options);
        let expires_us = ttl.map(|_| self.rig.clock.now_us() + 3 * SECOND_US);
        for back in 0..count {
            let (n, is_fragile) = (first + count - 1 - back, topic != "long");
            let fact = Fact { n, priority, expires_us, is_fragile };
            self.facts.insert(sequence_of(&last) - back, fact);
        }
    }

    fn take(&mut self, most: usize) {
        for got in take(&mut self.session, most) {
            let (story, _) = self.stories.get_mut(&got.id).expect("no event after an unsubscribe");
            story.got.push((got, self.rig.clock.now_us()));
        }
        self.rig.broker.flush();
    }

    async fn subscribe_or_change(&mut self, may_change: bool) {
        let (id, by) = (self.random.u32(..3), self.random.u64(1..4));
        if let Some((story, _)) = self.stories.get_mut(&id) {
            if may_change {
                let position = self.session.change(id, multiples(by)).await.expect("a change");
                story.filters.push((sequence_of(&position) + 1, by));
            }
            return;
        }
        // Without changes it replays, so that its positions have nothing of others' behind them.
        let back = if may_change { self.random.usize(..60).saturating_sub(30) } else { 30 };
        let earlier = self.facts.keys().rev().take(back).next_back();
        let (present, _) = self.rig.read(multiples(1), "now");
        let from = match earlier {
            Some(sequence) => format!("{}{sequence}", &present[..18]),
            None if may_change => "now".into(),
            None => present,
        };
        let position = self.session.subscribe(id, multiples(by), from.parse().expect("a start"));
        let position = position.await.expect("a subscription");
        let story = Story { filters: vec![(sequence_of(&position) + 1, by)], got: Vec::new() };
        self.stories.insert(id, (story, position));
    }

    /// The connection breaks, the last few deliveries are lost with it, and each subscription resumes.
    async fn resume(&mut self) {
        if self.random.bool() {
            self.rig.restart();
        }
        self.session = self.rig.broker.session();
        for (id, (story, first)) in &mut self.stories {
            story.got.truncate(story.got.len().saturating_sub(self.random.usize(..30)));
            let from = story.got.last().map_or(&*first, |(got, _)| &got.position);
            let (wanted, start) = (multiples(story.filters[0].1), from.parse().expect("a start"));
            self.session.subscribe(*id, wanted, start).await.expect("a subscription");
        }
    }
}

#[tokio::test]
async fn every_match_comes_once_and_in_order_or_a_gap_stands_for_it() {
    let mut seen = BTreeSet::new();
    for seed in seeds(6) {
        // A subscription resumes with one filter, so a run has either changes or broken connections.
        let (mut run, has_changes) = (Run::new(seed), seed % 2 == 0);
        for round in 0..600 {
            let is_stalled = round / 150 % 2 == 1 || round / 150 == 2 && run.random.u8(..3) > 0;
            match run.random.u8(..100) {
                0..6 => run.subscribe_or_change(has_changes).await,
                6 if has_changes => {
                    if let Some((id, _)) = run.stories.pop_first() {
                        run.session.unsubscribe(id).unwrap();
                    }
                }
                6 if !is_stalled || run.random.bool() => run.resume().await,
                7..12 => run.rig.keep(),
                12..18 => run.rig.clock.pass(SECOND_US),
                18..50 if !is_stalled => {
                    let most = run.random.usize(1..20);
                    run.take(most);
                }
                _ => run.publish(is_stalled),
            }
        }
        if !has_changes {
            let most = run.random.usize(1..500);
            run.take(most);
            run.resume().await;
        }
        run.take(usize::MAX);
        for (story, _) in run.stories.values() {
            story.check(&run.facts, seed);
            for (got, _) in &story.got {
                seen.insert(got.data["reason"].as_str().unwrap_or(&got.position[..1]).to_owned());
            }
        }
    }
    for kind in ["p", "q", "slow", "expired", "retention"] {
        assert!(seen.contains(kind), "no run had `{kind}`: {seen:?}");
    }
}
