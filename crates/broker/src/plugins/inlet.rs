//! A channel's plug-in, which has each event before it is matched or stored.
//!
//! Its lock is held until the events are staged, so calls are in the order of the log, and a repeat of a
//! publish never reaches the plug-in.

use super::{Attachment, Chooser, Socket, Trigger, Verdict, absent};
use crate::publish::{Repeats, Sender};
use crate::tables::{self, PADS};
use crate::transaction::{Staged, Transaction};
use crate::{Core, Error, Ticket, commit};
use hashbrown::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard, RwLock};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;
use tidings_event::{Batch, Event, EventBuf, Publisher};
use tidings_store::Contents;

/// By the channel's prefix.
#[derive(Debug)]
pub(super) struct Inlets(RwLock<HashMap<String, Arc<Mutex<Inlet>>>>);

#[derive(Debug, Default)]
struct Inlet {
    /// With the generation of the staged changes that it was built on.
    socket: Option<(Socket, u64)>,
    last_ticket: Ticket,
}

/// An inlet in use by one transaction.
pub(crate) struct Open<'a> {
    pub prefix: &'a str,
    pub socket: Socket,
    generation: u64,
    inlet: MutexGuard<'a, Inlet>,
    pub notices: Batch,
}

impl Inlets {
    /// One for each channel that has a pad, which may have timers.
    pub fn load(stored: &dyn Contents) -> Result<Self, Error> {
        let (mut all, mut from) = (HashMap::new(), Vec::new());
        while let Some((key, _)) = stored.scan(PADS, &from, None, 1)?.pop() {
            let prefix = key.split(|byte| *byte == 0).next().unwrap_or_default();
            all.insert(
                String::from_utf8(prefix.into()).map_err(|_| tables::malformed(PADS))?,
                Arc::default(),
            );
            from = [prefix, &[1]].concat();
        }
        Ok(Self(RwLock::new(all)))
    }

    fn get(&self, prefix: &str) -> Arc<Mutex<Inlet>> {
        let known = self.0.read().get(prefix).cloned();
        known.unwrap_or_else(|| Arc::clone(self.0.write().entry_ref(prefix).or_default()))
    }
}

impl<'a> Open<'a> {
    /// Unless it is closed, its socket is read from the store again next time.
    fn begin(
        core: &Core,
        prefix: &'a str,
        mut inlet: MutexGuard<'a, Inlet>,
        attachment: Option<&Arc<Attachment>>,
    ) -> Result<Self, Error> {
        let registered = |it: &Arc<Attachment>| {
            core.plugins.get(&it.name).ok_or_else(|| {
                Error::Conflict(format!(
                    "{}, which the channel needs; register it",
                    absent(&it.name)
                ))
            })
        };
        let (plugin, generation) =
            (attachment.map(registered).transpose()?, core.commit.lock().generation);
        let mut socket = match inlet.socket.take() {
            Some((socket, own)) if own == generation => socket,
            _ => {
                // Whether it is written or fails, the store then has the last word.
                let _ = commit::wait(core, &inlet.last_ticket);
                Socket::load(core, (PADS, [prefix.as_bytes(), &[0]].concat()), prefix)?
            }
        };
        socket.plug(plugin.zip(attachment), core.now_us(), || core.network.totals().2);
        Ok(Self { prefix, socket, generation, inlet, notices: Batch::default() })
    }

    pub fn note_failure(&mut self, core: &Core, detail: &str) {
        let channel = if self.prefix.is_empty() { "**" } else { self.prefix };
        if let Some(plugin) = self.socket.plugin() {
            core.metrics.plugin_failures.inc();
            plugin.note_failure(
                detail,
                json!({"channel": channel}),
                core.now_us(),
                &mut self.notices,
            );
        }
    }

    /// Gives whether the event goes on after all.
    fn fail(&mut self, core: &Core, event: Event<'_>, detail: &str) -> bool {
        self.note_failure(core, detail);
        let Some(plugin) = self.socket.plugin().filter(|it| !it.passes_failures()) else {
            return true;
        };
        let mut letter = EventBuf {
            topic: format!("$tidings/plugins/{}/diverted", plugin.name),
            ..event.into()
        };
        for (name, value) in
            [("deadtopic", event.topic), ("deadreason", "plugin"), ("deaddetail", detail)]
        {
            letter.attributes.set_text(name, value);
        }
        self.notices.push_trusted(letter.as_event());
        false
    }

    pub fn write_changes(&mut self, transaction: &mut Transaction<'_>) {
        if self.socket.write_changes(&mut transaction.edits) {
            transaction.generation.get_or_insert(self.generation);
        }
    }

    fn close(mut self, ticket: Option<&Ticket>) {
        ticket
            .filter(|it| !it.is_done())
            .into_iter()
            .for_each(|it| self.inlet.last_ticket = it.clone());
        self.inlet.socket = Some((self.socket, self.generation));
    }
}

/// Stages a transaction that has its events, and what the inlets have to add to it.
fn finish(transaction: &mut Transaction<'_>, mut open: Vec<Open<'_>>) -> Result<Staged, Error> {
    for one in &mut open {
        one.write_changes(transaction);
        transaction.add(std::mem::take(&mut one.notices), Sender::default());
    }
    let chooses = open.iter().any(|it| it.socket.has(Trigger::Choice));
    let staged = transaction.stage_choosing(chooses.then(|| Chooser::new(&mut open)))?;
    for mut one in open {
        let notices = std::mem::take(&mut one.notices);
        one.close(Some(&staged.ticket).filter(|_| !transaction.edits.is_empty()));
        if !notices.is_empty() {
            crate::notice::publish(
                transaction.core,
                notices,
                crate::notice::Audience::Anyone,
                Sender::default(),
            );
        }
    }
    Ok(staged)
}

/// Stages a transaction whose first events are what the plug-ins make of these.
pub(crate) fn stage(
    transaction: &mut Transaction<'_>,
    batch: Batch,
    sender: Sender,
) -> Result<Staged, Error> {
    let core = transaction.core;
    // By topic, and then in the order in which they are locked.
    let (mut prefixes, mut attachments) = (HashMap::new(), BTreeMap::new());
    for (_, event) in batch.novelties() {
        prefixes.entry(event.topic).or_insert_with(|| {
            let (prefix, attachment) = core.catalogue.plugin_of(event.topic)?;
            attachments.insert(prefix, attachment);
            Some(prefix)
        });
    }
    let inlets: Vec<_> = attachments.keys().map(|prefix| core.plugins.inlets.get(prefix)).collect();
    let mut open = Vec::with_capacity(inlets.len());
    for ((prefix, attachment), inlet) in attachments.iter().zip(&inlets) {
        open.push(Open::begin(core, prefix, inlet.lock(), Some(attachment))?);
    }

    let given_id = batch.event(batch.len() - 1).attributes.get("id");
    let repeats = match transaction.find_repeats(given_id) {
        Repeats::None => HashSet::new(),
        Repeats::Some(places) => places,
        Repeats::Whole(first) => {
            open.into_iter().for_each(|it| it.close(None));
            return Ok(Staged {
                ticket: core.commit.lock().barrier(),
                published: first.again(core),
                ..Staged::default()
            });
        }
    };
    // Mostly all pass, and nothing is copied.
    let (mut changed, mut last): (Option<Batch>, _) = (None, ("", None));
    for (index, event) in batch.iter().enumerate() {
        if !std::ptr::eq(last.0, event.topic) {
            last = (
                event.topic,
                prefixes[event.topic]
                    .and_then(|own| open.binary_search_by_key(&own, |it| it.prefix).ok()),
            );
        }
        let replacements = match last.1.map(|at| &mut open[at]) {
            _ if !repeats.is_empty() && repeats.contains(&index) => Some(Vec::new()),
            None => None,
            Some(one) => match one.socket.take_event(event, sender.publisher.as_ref()) {
                Verdict::Passed => None,
                Verdict::Replaced(events, _) => Some(events),
                Verdict::Failed(detail) => (!one.fail(core, event, &detail)).then(Vec::new),
            },
        };
        match (replacements, &mut changed) {
            (None, None) => {}
            (None, Some(changed)) => changed.push_trusted(event),
            (Some(events), changed) => {
                let changed = changed.get_or_insert_with(|| {
                    let mut before = Batch::default();
                    batch.iter().take(index).for_each(|it| before.push_trusted(it));
                    before
                });
                events.iter().try_for_each(|it| changed.push(it.as_event()))?;
            }
        }
    }
    let given_id = given_id.map(String::from);
    transaction.add_outputs(changed.unwrap_or_else(|| batch.clone()), sender, given_id);
    finish(transaction, open)
}

/// Fires the channels' timers, and publishes what was delayed. Gives whether there may be more.
pub(crate) fn fire_due(core: &Core) -> Result<bool, Error> {
    let all: Vec<_> = core
        .plugins
        .inlets
        .0
        .read()
        .iter()
        .map(|(prefix, it)| (prefix.clone(), Arc::clone(it)))
        .collect();
    let mut has_more = false;
    for (prefix, inlet) in &all {
        let (channel, inlet) = (core.catalogue.plugin_at(prefix), inlet.lock());
        let is_due = |socket: &Socket| match &channel {
            None => !socket.is_empty(),
            Some(attachment) => {
                socket.due_us().is_some_and(|it| it <= core.now_us() || attachment.is_none())
            }
        };
        let generation = core.commit.lock().generation;
        if inlet.socket.as_ref().is_some_and(|(socket, own)| *own == generation && !is_due(socket))
        {
            continue;
        }
        let mut open =
            match Open::begin(core, prefix, inlet, channel.as_ref().and_then(Option::as_ref)) {
                // It waits for its plug-in to be registered.
                Err(Error::Conflict(_)) => continue,
                open => open?,
            };
        let publisher = open.socket.plugin().map(|it| {
            Arc::new(Publisher { principal: format!("plugin:{}", it.name), tenant: String::new() })
        });
        let (released, mut transaction) =
            (open.socket.release_due(publisher.as_ref()), Transaction::new(core));
        released.failures.iter().for_each(|detail| open.note_failure(core, detail));
        for (event, publisher) in released.events {
            transaction.add(Batch::of(event.as_event()), Sender { publisher, ..Sender::default() });
        }
        if channel.is_none() && open.socket.due_us().is_none() {
            open.socket.clear();
        }
        has_more |= is_due(&open.socket);
        commit::wait(core, &finish(&mut transaction, vec![open])?.ticket)?;
    }
    Ok(has_more)
}
