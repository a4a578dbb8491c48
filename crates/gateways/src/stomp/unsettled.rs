//! The messages of one subscription that its client has yet to acknowledge.

use hashbrown::HashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Debug, Default)]
pub struct Unsettled {
    /// In the order of sending, each one's id and receipt.
    sent: BTreeMap<u64, (Arc<str>, Box<str>)>,
    places: HashMap<Arc<str>, u64>,
    count: u64,
}

impl Unsettled {
    /// Beyond `most`, the oldest is forgotten. The broker has then taken it back, after its timeout.
    pub fn push(&mut self, id: &str, receipt: &str, most: usize) {
        let id = Arc::<str>::from(id);
        self.count += 1;
        if let Some(earlier) = self.places.insert(Arc::clone(&id), self.count) {
            self.sent.remove(&earlier);
        }
        self.sent.insert(self.count, (id, receipt.into()));
        if self.sent.len() > most
            && let Some((_, (id, _))) = self.sent.pop_first()
        {
            self.places.remove(&id);
        }
    }

    /// Gives `each` the receipt of one message, and perhaps those of all before it.
    pub fn take(&mut self, id: &str, is_cumulative: bool, mut each: impl FnMut(Box<str>)) {
        let Some(last) = self.places.get(id).copied() else { return };
        let first = if is_cumulative { 0 } else { last };
        for (_, (id, receipt)) in self.sent.extract_if(first..=last, |_, _| true) {
            self.places.remove(&id);
            each(receipt);
        }
    }
}
