//! Trying a pattern on files of events, by the times that they state.

use super::order::{Held, Order};
use crate::input::{self, Faults, Reading};
use crate::output::Output;
use crate::{Status, report};
use anyhow::{Context, anyhow, bail};
use std::path::PathBuf;
use std::sync::Arc;
use tidings_broker::units;
use tidings_event::body::Document;
use tidings_event::cloudevents::Writer;
use tidings_event::file::Item;
use tidings_event::{Origin, Stamp, TopicPattern, View};
use tidings_filter::Path;
use tidings_filter::eval::{Scalar, Scope};
use tidings_filter::pattern::Pattern;
use tidings_matcher::{Index, Scratch};
use tidings_pattern::{CLOCK_TOPIC, Composer, Firing, Options, Rule, Run, time_of};

/// Timers that fire between two writes.
const TIMERS_AT_ONCE: usize = 1024;

/// What is asked of the pattern, beside its options.
#[derive(Debug)]
pub struct Request<'a> {
    pub files: &'a [PathBuf],
    pub until: Option<&'a str>,
    pub count_alone: bool,
}

pub fn run(pattern: Pattern, mut options: Options, request: Request<'_>) -> anyhow::Result<Status> {
    let field = options.time.take().unwrap_or("@time".into());
    let clock = tidings_filter::parse_field(&field)
        .context("--time must name one field or attribute, such as @time or reading.at")?;
    let tolerance_us = options.tolerance.take().map(|text| units::delay_us("--tolerance", &text));
    let until_us = request.until.map(|text| {
        time_of(Scalar::Untyped(text)).context("--until must be an RFC 3339 time, or Unix time")
    });
    let rule = Arc::new(Rule::new(pattern, options).map_err(|fault| anyhow!(fault))?);
    if rule.reads_state() {
        crate::filter::warn_of_absent_states();
    }
    // A pipe may never end, so its events can't wait to be sorted.
    let is_piped = match request.files {
        [] => !input::is_regular("-".as_ref()),
        files => !files.iter().all(|file| input::is_regular(file)),
    };
    let tolerance_us = tolerance_us.transpose()?.or(is_piped.then_some(0));
    let mut reader = Reader::new(Arc::clone(&rule), clock);
    let mut trial = Trial::new(rule, request.count_alone);
    let (mut order, mut output) = (Order::new(tolerance_us, until_us.transpose()?), Output::new());

    let faults = input::read_all(request.files, &mut output, |reading, output| match reading {
        Reading::Event(item, faults) => {
            if let Some((time_us, sighting)) = reader.read(item, faults) {
                order.push(time_us, sighting.map(|sighting| (item.event.as_event(), sighting)));
            }
            trial.take(&mut order, output)
        }
        Reading::Pause if is_piped => trial.print(Run::take_firings, output),
        Reading::Pause => Ok(()),
    })?;
    order.finish();
    trial.take(&mut order, &mut output)?;
    trial.print(Run::take_firings, &mut output)?;
    if request.count_alone {
        output.text(&trial.printed.to_string())?;
    }
    output.flush()?;
    order.warn_of_late();
    for (snag, count) in trial.run.take_snags() {
        let (events, detail) = (report::counted(count, "event"), snag.detail(trial.run.rule()));
        report::warning(format_args!("the pattern could not take {events}: {detail}"));
    }
    if order.first_us.is_none() && reader.events > 0 && faults == 0 {
        bail!("no event has a time in {field}; name the field that has it, with --time");
    }
    if trial.printed == 0 && faults == 0 {
        let is_waiting = trial.run.totals().keys > 0 && trial.run.next_due_us().is_some();
        reader.why_nothing(is_waiting, request.until.is_some()).into_iter().for_each(report::note);
    }
    Ok(Status::of_search(trial.printed, faults))
}

/// Finds each event's time, and what the pattern needs of it.
struct Reader {
    rule: Arc<Rule>,
    clock: Path,
    index: Index,
    scratch: Scratch,
    document: Document,
    sighting: Vec<u8>,
    events: u64,
    taken: u64,
    /// The line and the watch of the first that passed a step and was not taken.
    first_ignored: Option<(usize, usize)>,
}

impl Reader {
    fn new(rule: Arc<Rule>, clock: Path) -> Self {
        let index = Index::default();
        index.change(|editor| {
            for (watch, filter) in rule.filters() {
                editor.insert(&TopicPattern::everything(), filter, watch.into());
            }
            let fields = rule.fields().into_iter().chain([&clock]);
            for path in fields.filter(|path| path.root == tidings_filter::Root::Body) {
                editor.hold(path);
            }
        });
        let (scratch, document, sighting, events, taken, first_ignored) = Default::default();
        Self { rule, clock, index, scratch, document, sighting, events, taken, first_ignored }
    }

    /// The likely cause, if nothing has fired.
    fn why_nothing(&self, is_waiting: bool, has_until: bool) -> Option<String> {
        let cause = match self.first_ignored.filter(|_| self.taken == 0) {
            Some((line, watch)) => format!("For example, line {line}: {}.", self.rule.lacks(watch)),
            None if is_waiting && !has_until => {
                "Deadlines lie ahead, and --until runs the clock on.".into()
            }
            None if !is_waiting && self.taken == 0 && self.events > 0 => {
                "No event passes a step, and `tidings why` shows why.".into()
            }
            None => return None,
        };
        Some(format!("Nothing fired. {cause}"))
    }

    /// `None` if it has no time. It has a sighting if the pattern takes it.
    fn read(&mut self, item: &Item, faults: &mut Faults) -> Option<(i64, Option<&[u8]>)> {
        let (event, snapshot, mut watches) = (item.event.as_event(), self.index.snapshot(), 0);
        // No topic was asked for, but `**` leaves out the server's own.
        let view = if event.topic.starts_with('$') {
            let view = View::new(event, None, self.document.read(&event, None));
            watches = self.rule.watches_passed(&view);
            view
        } else {
            snapshot.each_match(&event, None, &mut self.scratch, |watch| watches |= 1 << watch);
            snapshot.view(&event, None, &mut self.scratch, true)
        };
        self.events += 1;
        self.sighting.clear();
        let is_taken = self.rule.read(&view, watches, &mut self.sighting);
        self.taken += u64::from(is_taken);
        if !is_taken && watches != 0 {
            self.first_ignored.get_or_insert((item.line, watches.trailing_zeros() as usize));
        }
        let time_us = Scope::of(&view).single(&self.clock).and_then(time_of);
        if time_us.is_none() && is_taken {
            let clock = &self.clock;
            let fault = format!(
                "the event has no RFC 3339 or Unix time in {clock}; name its field with --time"
            );
            faults.report_line(item.line, fault);
        }
        Some((time_us?, is_taken.then_some(&self.sighting)))
    }
}

/// The pattern at work, and its firings on their way out.
struct Trial {
    run: Run,
    is_started: bool,
    composer: Composer,
    writer: Writer,
    origin: Origin,
    count_alone: bool,
    printed: u64,
}

impl Trial {
    fn new(rule: Arc<Rule>, count_alone: bool) -> Self {
        Self {
            composer: Composer::new(&rule, None, CLOCK_TOPIC, ""),
            run: Run::new(rule, 0, None),
            is_started: false,
            writer: Writer::default(),
            origin: Origin {
                source: "/tidings/match".into(),
                id_prefix: "event-".into(),
                ..Origin::default()
            },
            count_alone,
            printed: 0,
        }
    }

    /// Takes the events whose turn has come, and runs the clock on as far as it can go.
    fn take(&mut self, order: &mut Order, output: &mut Output) -> anyhow::Result<()> {
        while let Some(held @ Held { time_us, number, .. }) = order.pop() {
            let (event, sighting) = held.open();
            self.advance(order, time_us, output)?;
            let stamp =
                Stamp { origin: &self.origin, number, sequence: number, time_us, publisher: None };
            self.run.see(time_us, event, stamp, sighting);
        }
        order.clock_us().map_or(Ok(()), |clock_us| self.advance(order, clock_us, output))
    }

    fn advance(&mut self, order: &Order, time_us: i64, output: &mut Output) -> anyhow::Result<()> {
        if !std::mem::replace(&mut self.is_started, true) {
            self.run.start(Arc::clone(self.run.rule()), order.first_us.unwrap_or(time_us));
        }
        loop {
            let is_done = self.run.advance(time_us, &mut { TIMERS_AT_ONCE });
            self.print(Run::take_past_firings, output)?;
            if is_done {
                return Ok(());
            }
        }
    }

    fn print(
        &mut self,
        take: fn(&mut Run) -> Vec<Firing>,
        output: &mut Output,
    ) -> anyhow::Result<()> {
        if self.run.firings() == 0 {
            return Ok(());
        }
        let firings = take(&mut self.run);
        self.printed += firings.len() as u64;
        firings.iter().filter(|_| !self.count_alone).try_for_each(|firing| {
            let stamp = Stamp {
                origin: &self.origin,
                number: 0,
                sequence: 0,
                time_us: firing.time_us,
                publisher: None,
            };
            output.json_with(|out| self.writer.write(&self.composer.compose(firing), &stamp, out))
        })
    }
}
