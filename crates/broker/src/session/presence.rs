//! The notices that tell others of a session: its subscriptions coming and going, and its gaps.

use crate::notice::{self, Audience};
use crate::outbox::Outbox;
use crate::publish::Sender;
use crate::{Core, Selection, feedback};
use serde_json::{Value, json};
use tidings_event::Batch;
use tidings_filter::Expr;
use tidings_store::Entry;

/// The most notices that are published as one batch.
pub(crate) const BATCH_MAX: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// Of a filter, as a notice shows it.
const WHERE_BYTES_MAX: usize = 64 << 10;

/// What a notice is about, and so who doesn't get it. It is recorded as the notice's producer: a
/// bit that no durable subscription's id has, the connection, and a version or 0 for all.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cause(u64);

impl Cause {
    pub fn new(connection: u64, version: Option<u32>) -> Self {
        Self(1 << 63 | connection << 32 | u64::from(version.unwrap_or(0)))
    }

    /// That of an entry of this run, if it lies with the connection.
    #[inline]
    pub fn of(entry: &Entry, connection: u64) -> Option<Self> {
        let is_own = |producer: &u64| producer >> 32 == Self::new(connection, None).0 >> 32;
        entry.terms.producer.filter(is_own).map(Self)
    }

    pub fn is(self, version: u32) -> bool {
        [0, version].contains(&(self.0 as u32))
    }

    pub fn sender(self) -> Sender {
        Sender { producer: Some(self.0), ..Sender::default() }
    }
}

pub(super) fn joined(core: &Core, outbox: &Outbox, version: u32, selection: &Selection) {
    let sender = Cause::new(outbox.connection, Some(version)).sender();
    notice::offer(core, notice::SUBSCRIBERS, notice::JOINED, sender, || {
        outbox.sign(describe(selection.asked()))
    });
}

pub(crate) fn left(core: &Core, outbox: &Outbox, selections: &[Selection]) {
    let mut batch = Batch::default();
    for (selection, count) in selections.iter().zip(1..) {
        let data = outbox.sign(describe(selection.asked()));
        notice::push(&mut batch, notice::SUBSCRIBERS, notice::LEFT, &data);
        let is_full = batch.len() == BATCH_MAX || batch.records().len() >= BATCH_BYTES;
        if is_full || count == selections.len() {
            notice::publish(core, std::mem::take(&mut batch), Audience::Present, Sender::default());
        }
    }
}

/// Whoever knows a feedback topic can read it, so none is shown, even from within a filter.
fn describe(selection: &Selection) -> Value {
    let mut topic = selection.topic.to_string();
    let mut filter = match selection.rule() {
        Some(_) => Some(selection.text().to_owned()),
        None => (*selection.filter != Expr::everything()).then(|| selection.filter.to_string()),
    };
    if topic.split('/').next() == Some(feedback::ROOT) {
        (topic, filter) = (feedback::ROOT.into(), None);
    }
    if filter.as_ref().is_some_and(|text| text.contains(feedback::ROOT)) {
        filter = Some("…".into());
    } else if let Some(text) = filter.as_mut().filter(|text| text.len() > WHERE_BYTES_MAX) {
        text.replace_range(text.floor_char_boundary(WHERE_BYTES_MAX).., "…");
    }
    json!({"topic": topic, "where": filter})
}
