//! What a gateway has to remember of a client. The broker doesn't look inside.

use crate::tables::{self, NOTES};
use crate::transaction::Transaction;
use crate::{Broker, Core, Error, Ticket};
use tidings_store::{Edit, Edits, Row};

/// Changes to one client's notes, which can be made in one step with a publish. The default is for
/// a caller that is no stored client, and takes none.
#[derive(Debug, Default)]
pub struct Notes {
    client: u64,
    pub(crate) edits: Edits,
}

impl Notes {
    pub(super) fn of(client: u64) -> Self {
        Self { client, edits: Edits::default() }
    }

    pub fn are_kept(&self) -> bool {
        self.client != 0
    }

    fn edit(&mut self, key: &[u8], edit: Edit<'_>) {
        if self.are_kept() {
            self.edits.push(NOTES, &[&self.client.to_be_bytes(), key].concat(), edit);
        }
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.edit(key, Edit::Put(value));
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.edit(key, Edit::Delete);
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// Gives the changes so far, and goes on with none.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::of(self.client))
    }
}

/// Those that have been written.
pub(super) fn all(core: &Core, client: u64) -> Result<Vec<Row>, Error> {
    let [from, until] = [client, client + 1].map(|id| id.to_be_bytes().to_vec());
    let mut all = Vec::new();
    for rows in tables::pages(&*core.tables, NOTES, from, Some(until)) {
        all.extend(
            rows?.into_iter().map(|(mut key, value)| (key.split_off(size_of::<u64>()), value)),
        );
    }
    Ok(all)
}

impl Broker {
    /// Stages changes to notes. Unless the ticket is waited for, they go with some later sync.
    pub fn note(&self, notes: Notes) -> Result<Ticket, Error> {
        let mut transaction = Transaction::new(&self.core);
        transaction.edits = notes.edits;
        Ok(transaction.stage()?.ticket)
    }
}
