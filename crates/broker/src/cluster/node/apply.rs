//! Matching what the hub has released against this node's own subscriptions, in the hub's order.

use super::Node;
use super::fetch::{Asked, Fetcher};
use crate::cluster::deposit::Announcement;
use crate::cluster::message::{Extra, Released, Welcome};
use crate::cluster::proposal::malformed;
use crate::commit::Member;
use crate::durable::row;
use crate::gap::{self, Gap};
use crate::log::VOLATILE;
use crate::network::{self, Travel};
use crate::publish::{Fanout, Part};
use crate::{Core, Error, notice};
use std::sync::Arc;
use tidings_event::{Batch, Stamp, TopicPattern};
use tidings_store::{End, Entry, Sieve, Terms, unpack};

#[derive(Debug, Default)]
pub(super) struct Applier(Fanout, Fetcher);

impl Applier {
    pub fn take(
        &mut self,
        core: &Core,
        node: &Node,
        session: u32,
        Released { entries, extras, deposits, end }: Released,
    ) -> Result<(), Error> {
        let entries = unpack(&entries, core.run.incarnation).ok_or_else(malformed)?;
        let ask = |it: Announcement| {
            let is_wanted = it.topics.may_be_taken(&core.index.snapshot());
            (is_wanted.then(|| self.1.ask(core, node, &it)).flatten(), it)
        };
        let mut deposits = Vec::from_iter(deposits.into_iter().map(ask)).into_iter().peekable();
        let mut extras = extras.into_iter().peekable();
        for (entry, at) in entries.into_iter().zip(0..) {
            while let Some((asked, one)) = deposits.next_if(|it| it.1.sequence < entry.sequence) {
                self.take_deposit(core, node, &one, asked)?;
            }
            let Extra { picks, topics } =
                extras.next_if(|it| it.0 == at).map(|it| it.1).unwrap_or_default();
            let own = picks.into_iter().filter(|it| it.0 == session);
            let mut picks: Vec<_> = own
                .filter_map(|(_, index, number)| {
                    Some((index, node.interests.lock().member_of(number)?))
                })
                .collect();
            picks.sort_by_key(|it| it.0);
            self.apply(
                core,
                entry,
                &picks,
                topics.iter().filter_map(|it| TopicPattern::parse(it).ok()).collect(),
            );
        }
        deposits.try_for_each(|(asked, one)| self.take_deposit(core, node, &one, asked))?;
        core.commit.lock().follow_until(core, end, &mut self.0.wakers);
        self.0.wake();
        Ok(())
    }

    fn take_deposit(
        &mut self,
        core: &Core,
        node: &Node,
        announced: &Announcement,
        asked: Option<Asked>,
    ) -> Result<(), Error> {
        // As when events are staged, the snapshot is held until they have their place.
        let snapshot = core.index.snapshot();
        if !announced.topics.may_be_taken(&snapshot) {
            core.commit.lock().pass_over(core, announced, &mut self.0.wakers);
            return Ok(());
        }
        drop(snapshot);
        self.0.wake();
        for entry in self.1.entries(core, node, announced, asked)? {
            self.apply(core, entry, &[], Vec::new());
        }
        Ok(())
    }

    /// Takes from the store what was released since its last session, which was with the hub of this epoch, or 0.
    pub fn catch_up(&mut self, core: &Core, welcome: &Welcome, epoch: u64) -> Result<(), Error> {
        let from = core.log.released();
        let has_missed_volatile = epoch != welcome.epoch || welcome.volatile_end > from;
        // A node that has just started has no subscriber.
        let read = |own: &mut Self, until: u64| {
            for page in core.log.stored_pages(
                core.log.released()..if epoch == 0 { 0 } else { until },
                &Sieve::default(),
            ) {
                page?.entries.into_iter().for_each(|entry| {
                    own.apply(core, Arc::unwrap_or_clone(entry), &[], Vec::new())
                });
                own.0.wake();
            }
            Ok::<_, Error>(())
        };
        if has_missed_volatile {
            core.log.forget_volatile(welcome.start, core.now_us());
        }
        read(self, welcome.spare)?;
        let mut topics: Vec<_> = core
            .catalogue
            .volatile()
            .into_iter()
            .map(|it| it.1)
            .filter(|_| has_missed_volatile)
            .collect();
        topics.extend(
            core.tables
                .holdings()
                .values()
                .any(|it| it.kept_from > from)
                .then(TopicPattern::everything),
        );
        if epoch != 0 && !topics.is_empty() && core.log.released() <= welcome.spare {
            let (batch, arrival_us) = (
                notice::one(gap::TOPIC, gap::TYPE, &Gap::Restart.data()),
                core.commit.lock().end.arrival_us,
            );
            let terms = Terms {
                channel: VOLATILE,
                passage: Some(network::gap_passage()),
                ..Terms::default()
            };
            let (run, number) = (Arc::clone(&core.run), core.take_numbers(1));
            self.apply(
                core,
                Entry {
                    batch,
                    run,
                    terms,
                    number,
                    time_us: core.now_us(),
                    sequence: welcome.spare,
                    arrival_us,
                },
                &[],
                topics,
            );
        }
        read(self, welcome.start)?;
        if epoch == 0 {
            core.log.forget_recent(welcome.start);
        }
        core.commit.lock().follow_until(core, welcome.start, &mut self.0.wakers);
        self.0.wake();
        Ok(())
    }

    /// `picks` are the members of groups that get its events, by their places. A gap is for the subscriptions to `topics`, or with none to any.
    fn apply(
        &mut self,
        core: &Core,
        entry: Entry,
        picks: &[(u32, Member)],
        mut topics: Vec<TopicPattern>,
    ) {
        if network::is_gap(&entry) && topics.is_empty() {
            topics.push(TopicPattern::everything());
        }
        let travel = (!topics.is_empty()).then(|| Travel::gap(core, &topics));
        let Entry { batch, run, terms, number, time_us, sequence, arrival_us } = entry;
        let (fanout, part) = (
            &mut self.0,
            Part { batch, terms, number, is_for_producer: false, travel, given: None },
        );
        // As when events are staged, the snapshot is held until they have their place.
        let snapshot = core.index.snapshot();
        fanout.clear();
        fanout.picks.extend(picks);
        let stamp = Stamp {
            origin: &run.origin,
            number,
            sequence: 0,
            time_us,
            publisher: part.terms.publisher.as_deref(),
        };
        let found = fanout.find(core, &snapshot, &part, stamp, None);
        let entry = Entry {
            batch: part.batch,
            run,
            terms: part.terms,
            number,
            time_us,
            sequence,
            arrival_us,
        };
        if found.is_err() && entry.batch.len() > 1 {
            // It has too many matches for one step, and is too late to refuse.
            drop(snapshot);
            let middle = entry.batch.len() / 2;
            for places in [0..middle, middle..entry.batch.len()] {
                let mut batch = Batch::default();
                places.clone().for_each(|at| batch.push_trusted(entry.batch.event(at)));
                let own = picks.iter().filter(|it| places.contains(&(it.0 as usize)));
                let own: Vec<_> = own.map(|it| (it.0 - places.start as u32, it.1)).collect();
                self.apply(
                    core,
                    crate::parcel::recut(&entry, places.start, batch),
                    &own,
                    Vec::new(),
                );
            }
            return;
        }
        let commit = &mut *core.commit.lock();
        let (mut marks, end) = (
            Default::default(),
            End { sequence: entry.end(), arrival_us: arrival_us.max(commit.end.arrival_us) },
        );
        if found.is_ok() {
            row::add_runs(&mut marks, &entry, fanout.durable_runs(0));
            // The hub has queued these itself.
            commit.note_marks(&marks, sequence, entry.terms.producer);
            commit.add_entry(entry, fanout, 0, None);
        }
        commit.end = end;
        commit.follow_until(core, end.sequence, &mut fanout.wakers);
    }
}
