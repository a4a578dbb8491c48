//! A pattern with no server around it, driven as the server drives it.

use crate::engines::ours::TOPIC;
use crate::engines::{Answers, Engine};
use anyhow::{Result, anyhow, bail};
use std::hint::black_box;
use std::sync::Arc;
use tidings_event::{Event, Origin, Stamp, TopicPattern};
use tidings_filter::Query;
use tidings_matcher::{Index, Scratch};
use tidings_pattern::limits::{FORESEEN_MAX, KEYS_MAX};
use tidings_pattern::{Composer, Options, Rule, Run};

/// Its clock moves a microsecond with each event. Each firing is an answer.
pub struct Running {
    pub run: Run,
    rule: Arc<Rule>,
    index: Index,
    scratch: Scratch,
    /// Of a few events, and where each one's ends.
    sightings: Vec<u8>,
    ends: Vec<usize>,
    composer: Composer,
    origin: Origin,
    count: u64,
}

impl Running {
    pub fn new(text: &str) -> Result<Self> {
        let Query::Pattern(pattern) = tidings_filter::parse_query(text)? else {
            bail!("`{text}` is no pattern")
        };
        let options = Options { max_keys: Some(KEYS_MAX), ..Options::default() };
        let rule = Arc::new(Rule::new(pattern, options).map_err(|fault| anyhow!(fault))?);
        let (index, topic) = (Index::default(), TopicPattern::parse(TOPIC)?);
        index.change(|editor| {
            for (watch, filter) in rule.filters() {
                editor.insert(&topic, filter, watch.into());
            }
            for path in rule.fields() {
                editor.hold(path);
            }
        });
        let (source, id_prefix) = ("/tidings/tidings".into(), "0123456789abcdef-".into());
        Ok(Self {
            run: Run::new(Arc::clone(&rule), 0, None),
            composer: Composer::new(&rule, Some("unpaid"), TOPIC, "p0123456789abcdef."),
            origin: Origin { source, id_prefix, ..Origin::default() },
            rule,
            index,
            scratch: Scratch::default(),
            sightings: Vec::new(),
            ends: vec![0],
            count: 0,
        })
    }
}

impl Engine for Running {
    fn answer(&mut self, events: &[Vec<u8>], answers: &mut Answers) -> Result<()> {
        const START_US: i64 = 1_800_000_000_000_000;
        let Self { run, rule, index, scratch, sightings, ends, composer, origin, count } = self;
        index.tune();
        let snapshot = index.snapshot();
        for some in events.chunks(FORESEEN_MAX) {
            let first = Stamp {
                origin,
                number: *count,
                sequence: *count,
                time_us: START_US + *count as i64,
                publisher: None,
            };
            let stamp =
                |at: usize| Stamp { time_us: first.time_us + at as i64, ..first.offset(at as u64) };
            sightings.clear();
            ends.truncate(1);
            for (at, body) in some.iter().enumerate() {
                let (event, mut watches) = (Event::new(TOPIC, body), 0);
                snapshot
                    .each_match(&event, Some(stamp(at)), scratch, |watch| watches |= 1 << watch);
                rule.read(
                    &snapshot.view(&event, Some(stamp(at)), scratch, true),
                    watches,
                    sightings,
                );
                ends.push(sightings.len());
            }
            let seen = ends.windows(2).map(|ends| &sightings[ends[0]..ends[1]]);
            run.foresee(seen.clone());
            for (at, (body, sighting)) in some.iter().zip(seen).enumerate() {
                run.advance(stamp(at).time_us, &mut { usize::MAX });
                run.see(stamp(at).time_us, Event::new(TOPIC, body), stamp(at), sighting);
            }
            *count += some.len() as u64;
        }
        for firing in run.take_firings() {
            black_box(composer.compose(&firing));
            answers.push(0);
        }
        answers.end_event();
        Ok(())
    }
}
