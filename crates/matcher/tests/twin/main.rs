//! Holds the index equal to its plain twin: every subscription tried in turn by the plain evaluator.
//!
//! `TIDINGS_SEEDS=1000 cargo test --release -p tidings-matcher` tries more seeds than CI does.

mod covering;
mod dialects;
mod generate;
mod selectors;
mod states;

use fastrand::Rng;
use generate::{Generator, STATE_TOPICS};
use states::Values;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use tidings_event::body::Document;
use tidings_event::{Event, EventBuf, Origin, Publisher, Stamp, TopicPattern, View};
use tidings_filter::eval::Scope;
use tidings_filter::{Expr, Truth, parse};
use tidings_matcher::{Index, Scratch, TermId};

struct Subscription {
    pattern: TopicPattern,
    filter: Expr,
    term: TermId,
    member: u64,
}

struct Twins {
    states: Arc<Values>,
    index: Index,
    scratch: Scratch,
    plain: Vec<Subscription>,
    next_member: u64,
}

fn is_taker(member: u64) -> bool {
    member.is_multiple_of(16)
}

impl Default for Twins {
    fn default() -> Self {
        let (states, scratch, plain, next_member): (Arc<Values>, _, _, _) = Default::default();
        let index = Index::with_states(states.clone()).with_takers(is_taker);
        Self { index, states, scratch, plain, next_member }
    }
}

impl Twins {
    /// Sets or removes the value of one topic.
    fn change_state(&self, random: &mut Generator) {
        let topic = STATE_TOPICS[random.0.usize(..STATE_TOPICS.len())];
        match random.0.u8(..5) {
            0 => self.states.current.lock().remove(topic),
            _ => self.states.current.lock().insert(topic.into(), Arc::new(random.event())),
        };
    }

    fn add(&mut self, pattern: &str, filter: Expr) {
        self.replace(&[], [(pattern.to_owned(), filter)]);
    }

    /// In one change, adds subscriptions and removes those at `places`, turn about.
    fn replace(&mut self, places: &[usize], added: impl IntoIterator<Item = (String, Expr)>) {
        let (mut places, mut added) = (places.iter(), added.into_iter().fuse());
        self.index.change(|editor| {
            while let (one, place) = (added.next(), places.next())
                && (one.is_some() || place.is_some())
            {
                if let Some((pattern, filter)) = one {
                    let pattern = TopicPattern::parse(&pattern).expect("a pattern");
                    self.next_member += 1;
                    let (term, member) =
                        (editor.insert(&pattern, &filter, self.next_member), self.next_member);
                    self.plain.push(Subscription { pattern, filter, term, member });
                }
                if let Some(place) = place.filter(|_| !self.plain.is_empty()) {
                    let gone = self.plain.swap_remove(place % self.plain.len());
                    editor.remove(gone.term, gone.member);
                }
            }
        });
    }

    /// Gives the number of matches.
    fn check(&mut self, event: &Event<'_>, seed: u64) -> usize {
        self.check_stamped(event, None, seed)
    }

    fn check_stamped(&mut self, event: &Event<'_>, stamp: Option<Stamp<'_>>, seed: u64) -> usize {
        let mut found = Vec::new();
        self.states.asked.lock().clear();
        self.index
            .snapshot()
            .each_match(event, stamp, &mut self.scratch, |member| found.push(member));
        found.sort_unstable();
        let mut asked = self.states.asked.lock().clone();
        asked.sort_unstable();
        assert!(asked.is_sorted_by(|a, b| a < b), "seed {seed}: a state was fetched twice");
        let mut document = Document::default();
        let view = View::new(*event, stamp, document.read(event, None)).with_states(&*self.states);
        let mut count = 0;
        for Subscription { pattern, filter, member, .. } in &self.plain {
            let expected = filter.matches(&view) && pattern.matches(event.topic);
            let body = String::from_utf8_lossy(event.body);
            let (topic, indexed) = (event.topic, found.binary_search(member).is_ok());
            assert_eq!(
                indexed, expected,
                "seed {seed}: {pattern} where {filter} on {topic} {body}"
            );
            count += usize::from(expected);
        }
        assert_eq!(found.len(), count, "seed {seed}: a match came twice, or for a removed member");
        self.check_takers(event.topic, seed);
        count
    }

    fn check_takers(&self, topic: &str, seed: u64) {
        let snapshot = self.index.snapshot();
        let is_taken = self.plain.iter().any(|it| is_taker(it.member) && it.pattern.matches(topic));
        assert_eq!(snapshot.has_takers_on(topic), is_taken, "seed {seed}: {topic}");
        for end in topic.match_indices('/').map(|it| it.0).chain([0, topic.len()]) {
            assert!(!is_taken || snapshot.has_takers_under(&topic[..end]), "seed {seed}: {topic}");
        }
    }

    fn remove_all(mut self) {
        while !self.plain.is_empty() {
            self.replace(&[0, 1, 2], []);
        }
        assert!(self.index.is_empty(), "removing everything left something behind");
        assert!(!self.index.snapshot().has_takers_under(""));
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TIDINGS_SEEDS").map_or(6, |count| count.parse().expect("a number of seeds"))
}

fn truth(filter: &Expr, event: &EventBuf) -> Truth {
    let (event, mut document) = (event.as_event(), Document::default());
    filter.evaluate(Scope::of(&View::new(event, None, document.read(&event, None))))
}

fn matches_of(index: &Index, body: &str) -> Vec<u64> {
    let mut found = Vec::new();
    let event = Event::new("t", body.as_bytes());
    index.snapshot().each_match(&event, None, &mut Scratch::default(), |member| found.push(member));
    found
}

#[test]
fn terms_for_one_publisher_agree_with_the_plain_evaluator() {
    const NAMES: [&str; 4] = ["a", "b", "a/b", ""];
    let mut matches = 0;
    for seed in seeds() {
        let (mut random, mut twins) = (Generator(Rng::with_seed(seed)), Twins::default());
        let name = |random: &mut Generator| NAMES[random.0.usize(..NAMES.len())];
        for _ in 0..300 {
            let of_publisher = |random: &mut Generator| {
                let attribute = Publisher::ATTRIBUTES[random.0.usize(..2)];
                let relation = ["=", "=", "!="][random.0.usize(..3)];
                format!("@{attribute} {relation} '{}'", name(random))
            };
            let filter = match (of_publisher(&mut random), random.0.u8(..4)) {
                (own, 0) => own,
                (own, 1) => format!("{own} AND {}", of_publisher(&mut random)),
                (own, 2) => format!("({}) AND {own}", random.filter(1)),
                (own, _) => format!("({}) OR {own}", random.filter(1)),
            };
            let places = Vec::from_iter((random.0.u8(..3) == 0).then(|| random.0.usize(..)));
            twins.replace(&places, parse(&filter).ok().map(|it| (random.topic_pattern(), it)));
            let event = random.event();
            for _ in 0..3 {
                let (principal, tenant) = (name(&mut random).into(), name(&mut random).into());
                let (publisher, mut event) = (Publisher { principal, tenant }, event.clone());
                let is_copy = random.0.u8(..4) == 0;
                if is_copy {
                    publisher.add_to(&mut event.attributes);
                }
                let (origin, publisher) = (&Origin::default(), (!is_copy).then_some(&publisher));
                let stamp = Stamp { origin, number: 0, sequence: 0, time_us: 0, publisher };
                matches += twins.check_stamped(&event.as_event(), Some(stamp), seed);
            }
        }
        twins.remove_all();
    }
    assert!(matches > 1000, "only {matches} matches");
}

#[test]
fn the_index_agrees_with_the_plain_evaluator_through_adds_and_removes() {
    let mut matches = 0;
    for seed in seeds() {
        let mut random = Generator(Rng::with_seed(seed));
        let mut twins = Twins::default();
        // A few subscriptions stay in the top bucket, and thousands fill nodes below nodes.
        let per_round = [3, 60, 700][seed as usize % 3];
        for _ in 0..6 {
            let mut left = per_round;
            while left > 0 {
                let count = random.0.usize(1..=left.min(30));
                left -= count;
                let places: Vec<_> =
                    (0..random.0.usize(..=count / 2)).map(|_| random.0.usize(..)).collect();
                let drawn = (0..count)
                    .map(|_| Some((random.topic_pattern(), parse(&random.filter(2)).ok()?)));
                twins.replace(&places, drawn.flatten());
            }
            for _ in 0..40 {
                // Which copy of the tables is read changes each time.
                twins.replace(&[], []);
                twins.change_state(&mut random);
                matches += twins.check(&random.event().as_event(), seed);
            }
        }
        twins.remove_all();
    }
    assert!(matches > 1000, "only {matches} matches: the generator has stopped testing much");
}

/// Narrow intervals and small circles, with events at their very edges.
#[test]
fn keys_that_round_never_miss() {
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        let mut twins = Twins::default();
        let mut bodies = Vec::new();
        for _ in 0..100 {
            let mut sized = |exponents| (random.f64() - 0.5) * 10_f64.powi(random.i32(exponents));
            let (low, width, step) = (sized(-3..19), sized(-9..12).abs(), sized(-6..2));
            let high = low + width;
            twins.add("**", parse(&format!("x BETWEEN {low:e} AND {high:e}")).unwrap());
            twins.add("**", parse(&format!("x >= {low:e} AND x <= {high:e}")).unwrap());

            let latitude = (random.f64() * 190.0 - 95.0).clamp(-90.0, 90.0);
            let longitude = (random.f64() * 380.0 - 190.0).clamp(-180.0, 180.0);
            let edge = ((latitude + step).clamp(-90.0, 90.0), longitude + step * random.f64());
            let point = |(a, b)| tidings_filter::geo::Point::new(a, b).unwrap();
            let radius = point(edge).distance_m(point((latitude, longitude)));
            let circle = format!("DISTANCE(lat, lon, {latitude}, {longitude}) <= {radius}");
            twins.add("**", parse(&circle).unwrap());
            bodies.extend(
                [low, high].map(|x| format!(r#"{{"x":{x:e},"lat":{},"lon":{}}}"#, edge.0, edge.1)),
            );
        }
        for body in bodies {
            assert!(twins.check(&Event::new("t", body.as_bytes()), seed) >= 2);
        }
        twins.remove_all();
    }
}

#[test]
fn long_texts_lists_and_arrays_go_the_same_way() {
    let long = "é".repeat(300);
    let list: Vec<_> = (0..3000).map(|n| n.to_string()).collect();
    let mut twins = Twins::default();
    for n in 0..20 {
        for test in ["=", "STARTS WITH", "ENDS WITH", "CONTAINS"] {
            twins.add("**", parse(&format!("s {test} '{long}{n}{long}'")).unwrap());
        }
        twins.add("**", parse(&format!("n IN ({})", list[n * 100..].join(","))).unwrap());
        twins.add("**", parse(&format!("s CONTAINS 'éé' AND n != {n}")).unwrap());
        twins.add("**", parse(&format!("ANY p (DISTANCE(lat, lon, {n}, 0) < 1km)")).unwrap());
    }
    let places = (0..400).map(|n| format!(r#"{{"lat":{},"lon":0}}"#, n % 10)).collect::<Vec<_>>();
    for (body, count) in [
        (format!(r#"{{"s":"{long}7{long}","n":150}}"#), 26),
        (format!(r#"{{"s":"{}","n":[{}]}}"#, long.repeat(20), list[5..].join(",")), 25),
        (format!(r#"{{"p":[{}]}}"#, places.join(",")), 10),
    ] {
        assert_eq!(twins.check(&Event::new("t", body.as_bytes()), 0), count);
    }
    twins.remove_all();
}

#[test]
fn tuning_moves_terms_and_changes_no_answer() {
    for seed in seeds().step_by(3) {
        let mut random = Generator(Rng::with_seed(seed));
        let mut twins = Twins::default();
        while twins.plain.len() < 1200 {
            if let Ok(filter) = parse(&random.filter(2)) {
                twins.add("**", filter);
            }
        }
        // Tuning sees a few events again and again, so it moves much that other events need.
        let usual: Vec<_> = (0..random.0.usize(2..8)).map(|_| random.event()).collect();
        let moved = usual.iter().cycle().take(50_000).find_map(|event| {
            let event = Event { topic: "x", ..event.as_event() };
            twins.index.snapshot().each_match(&event, None, &mut twins.scratch, |_| {});
            twins.states.asked.lock().clear();
            let moved = twins.index.tune();
            assert!(twins.states.asked.lock().is_empty(), "seed {seed}: tuning read a state");
            Some(moved).filter(|moved| *moved > 0)
        });
        assert!(moved.is_some(), "seed {seed}: nothing was ever tuned");
        for _ in 0..150 {
            twins.change_state(&mut random);
            twins.check(&random.event().as_event(), seed);
        }
        twins.remove_all();
    }
}

#[test]
fn equal_filters_share_a_term() {
    let index = Index::default();
    let insert = |source: &str, member| {
        index.change(|editor| {
            editor.insert(&TopicPattern::everything(), &parse(source).unwrap(), member)
        })
    };
    let term = insert("a = 1 AND b IN ('x', 'y')", 1);
    assert_eq!(insert("b in ('y','x') && a == 1.0", 2), term);
    assert_ne!(insert("a = 1", 3), term);
    index.change(|editor| editor.remove(term, 1));
    let mut found = matches_of(&index, r#"{"a":1,"b":"x"}"#);
    found.sort_unstable();
    assert_eq!(found, [2, 3]);
}

#[test]
fn matching_goes_on_while_a_change_is_under_way() {
    let index = &Index::default();
    let (all, filter) = (&TopicPattern::everything(), &parse("a = 1").unwrap());
    index.change(|editor| editor.insert(all, filter, 1));
    let ((begun, has_begun), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            index.change(|editor| {
                editor.insert(all, filter, 2);
                begun.send(()).unwrap();
                may_finish.recv().unwrap()
            })
        });
        has_begun.recv().unwrap();
        assert_eq!(matches_of(index, r#"{"a":1}"#), [1]);
        finish.send(()).unwrap();
    });
    assert_eq!(matches_of(index, r#"{"a":1}"#), [1, 2]);
}

#[test]
fn readers_see_each_change_whole_and_in_order() {
    let (index, done) = (Index::default(), AtomicBool::new(false));
    let all = TopicPattern::everything();
    let filter = |n: u64| parse(&format!("a > -{n}")).unwrap();
    let mut term = index.change(|editor| editor.insert(&all, &filter(0), 0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut latest = 0;
            while !done.load(Ordering::Relaxed) {
                let found = matches_of(&index, r#"{"a":1}"#);
                assert!(matches!(found[..], [one] if one >= latest), "{found:?} after {latest}");
                latest = found[0];
            }
        });
        for n in 1..3000 {
            term = index.change(|editor| {
                editor.remove(term, n - 1);
                editor.insert(&all, &filter(n), n)
            });
        }
        done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn one_set_of_samples_mends_more_than_one_change_holds_while_terms_come_and_go() {
    let mut twins = Twins::default();
    let filter = |n| ("t".into(), parse(&format!("usual > -{n} AND rare > {n}")).unwrap());
    twins.replace(&[], (1..=10_000).map(filter));
    let event = Event::new("t", br#"{"usual":0,"rare":0}"#);
    let first = (0..50_000).find_map(|_| {
        twins.index.snapshot().each_match(&event, None, &mut twins.scratch, |_| {});
        Some(twins.index.tune()).filter(|moved| *moved > 0)
    });
    assert!(first.is_some_and(|moved| moved < 10_000));
    twins.replace(&Vec::from_iter(0..500), (10_001..=10_200).map(filter));
    assert!(twins.index.tune() > 0, "the rest waited for more events");
    assert!(twins.check(&Event::new("t", br#"{"usual":0,"rare":20000}"#), 0) == 9700);
    twins.remove_all();
}
