//! Driving a run as a server does, with a map for a disk.

use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use tidings_event::body::{Document, Paths};
use tidings_event::{Event, Origin, Stamp, View};
use tidings_filter::eval::Scalar;
use tidings_filter::{Query, parse_query};
use tidings_pattern::{Composer, Firing, Journal, Options, Rule, Run, time_of};

pub const SECOND_US: i64 = 1_000_000;

/// The seeds to try: `usual` of them, or as many as `TIDINGS_SEEDS` says.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("TIDINGS_SEEDS").map_or(usual, |count| count.parse().expect("a number"))
}

/// `options` is an object like a subscription's.
pub fn rule(text: &str, options: &Value) -> Result<Arc<Rule>, String> {
    let Query::Pattern(pattern) = parse_query(text).map_err(|fault| fault.to_string())? else {
        return Err("it is a filter".into());
    };
    let text = |name: &str| options[name].as_str().map(str::to_owned);
    let options = Options {
        resolved: options["resolved"].as_bool(),
        repeat: text("repeat"),
        expect: options["expect"].as_array().cloned(),
        time: text("time"),
        tolerance: text("tolerance"),
        max_keys: options["max_keys"].as_u64(),
    };
    Rule::new(pattern, options).map(Arc::new)
}

/// Runs every case before it fails, so that one run shows all that is wrong.
pub fn check_all<T>(
    cases: impl IntoIterator<Item = T>,
    check: impl FnMut(T) -> Result<(), String>,
) {
    let outcomes: Vec<_> = cases.into_iter().map(check).collect();
    assert!(!outcomes.is_empty(), "there are no cases");
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

/// A composite event, as its subscriber reads it.
#[derive(Debug, Clone, PartialEq)]
pub struct Told {
    pub time_us: i64,
    pub topic: String,
    pub attributes: BTreeMap<&'static str, String>,
    pub data: Value,
}

impl Told {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    pub fn id(&self) -> &str {
        &self.attributes["id"]
    }

    pub fn kind(&self) -> &'static str {
        match (self.get("type"), self.get("firing")) {
            (Some("tidings.pattern"), None) => "fired",
            (Some("tidings.pattern"), Some(_)) => "repeated",
            (Some("tidings.resolved"), Some(_)) => "resolved",
            other => panic!("no kind of composite event has {other:?}"),
        }
    }

    pub fn causes(&self) -> Vec<usize> {
        numbers(&self.data["events"])
    }
}

/// An event's id is its place among those that were published.
pub fn numbers(events: &Value) -> Vec<usize> {
    let number = |event: &Value| event["id"].as_str().unwrap().parse().unwrap();
    events.as_array().unwrap().iter().map(number).collect()
}

pub fn micros(time: &str) -> i64 {
    time_of(Scalar::Text(time)).unwrap()
}

pub struct Driver {
    pub run: Run,
    pub composer: Composer,
    pub journal: Journal,
    pub pages: BTreeMap<u64, Vec<u8>>,
    pub told: Vec<Told>,
    pub now_us: i64,
    published: u64,
    seed: u64,
}

impl Driver {
    pub fn new(text: &str, options: &Value) -> Self {
        Self::start(rule(text, options).unwrap(), 1, 0)
    }

    pub fn start(rule: Arc<Rule>, seed: u64, now_us: i64) -> Self {
        let composer = Composer::new(&rule, Some("watcher"), "tidings/clock", "");
        let (mut run, journal) = (Run::new(Arc::clone(&rule), seed, None), Journal::default());
        journal.open(&mut run);
        run.start(rule, now_us);
        let (pages, told, published) = Default::default();
        Self { run, composer, journal, pages, told, now_us, published, seed }
    }

    /// Does what is due before this time, as far as `effort` goes. Gives whether that is all.
    pub fn step_to(&mut self, now_us: i64, mut effort: usize) -> bool {
        self.now_us = now_us;
        let is_done = self.run.advance(now_us, &mut effort);
        let firings = self.run.take_past_firings();
        self.tell(firings);
        is_done
    }

    pub fn advance(&mut self, now_us: i64) {
        assert!(self.step_to(now_us, usize::MAX));
    }

    pub fn publish(&mut self, now_us: i64, body: &str) {
        self.publish_on(now_us, "t", body);
    }

    pub fn publish_on(&mut self, now_us: i64, topic: &str, body: &str) {
        self.show(now_us, Event { implied_json: true, ..Event::new(topic, body.as_bytes()) });
    }

    /// Gives the event's sighting.
    pub fn show(&mut self, now_us: i64, event: Event<'_>) -> Vec<u8> {
        self.advance(now_us);
        let (rule, origin, number) = (self.run.rule(), Origin::default(), self.published);
        let stamp =
            Stamp { origin: &origin, number, sequence: number, time_us: now_us, publisher: None };
        // A server parses only the fields that somebody names.
        let (mut paths, mut document) = (Paths::default(), Document::default());
        let mut want = |path: &tidings_filter::Path| _ = paths.want(path.keys());
        rule.filters().for_each(|(_, filter)| filter.body_paths(&mut want));
        rule.fields().into_iter().for_each(want);
        let view = View::new(event, Some(stamp), document.read(&event, Some(&paths)));
        let passed = rule.filters().filter(|(_, filter)| filter.matches(&view));
        let (watches, mut sighting) = (passed.fold(0, |bits, (at, _)| bits | 1 << at), Vec::new());
        if rule.read(&view, watches, &mut sighting) {
            self.run.see(now_us, event, stamp, &sighting);
        }
        self.published += 1;
        sighting
    }

    /// Takes even the firings of the present instant.
    pub fn flush(&mut self) {
        let firings = self.run.take_firings();
        self.tell(firings);
    }

    fn tell(&mut self, firings: Vec<Firing>) {
        const NAMES: [&str; 8] =
            ["id", "type", "time", "subscription", "firing", "since", "measured", "truncated"];
        for firing in firings {
            let event = self.composer.compose(&firing);
            let attribute = |name| Some((name, event.attributes.get(name)?.to_owned()));
            let attributes: BTreeMap<_, _> = NAMES.into_iter().filter_map(attribute).collect();
            assert_eq!(micros(&attributes["time"]), firing.time_us);
            // A body that is too deep for `serde_json` is left as text.
            let data = serde_json::from_slice(event.body)
                .unwrap_or_else(|_| String::from_utf8_lossy(event.body).into());
            let (time_us, topic) = (firing.time_us, event.topic.to_owned());
            self.told.push(Told { time_us, topic, attributes, data });
        }
    }

    pub fn save(&mut self) {
        self.flush();
        let pages = &mut self.pages;
        self.journal.save(&mut self.run, b"note", |number, page| match page {
            Some(page) => assert!(pages.insert(number, page.into()).is_none()),
            None => assert!(pages.remove(&number).is_some()),
        });
        assert!(pages.keys().copied().eq(self.journal.pages.clone()));
        assert_eq!(self.run.unsaved(), 0);
    }

    /// Saves, and goes on with a run that is made from the pages alone.
    pub fn restart(&mut self) {
        self.save();
        let rule = Arc::clone(self.run.rule());
        let mut run = Run::new(Arc::clone(&rule), self.seed, None);
        self.journal = Journal::default();
        for (number, page) in &self.pages {
            assert_eq!(self.journal.read(&mut run, *number, page), Some(&b"note"[..]));
        }
        self.journal.open(&mut run);
        run.start(rule, self.now_us);
        assert_eq!(run.totals(), self.run.totals());
        self.run = run;
    }

    pub fn disk_bytes(&self) -> usize {
        self.pages.values().map(Vec::len).sum()
    }
}
