//! The row by which nodes agree on who writes. It has no time in it: the holder counts it up, and the
//! others watch it by their own steady clocks. It only spares them a fight, since a writer is fenced anyway.

use super::pool::{PATIENCE, Pool};
use crate::Fault;

#[derive(Debug)]
pub struct WritersLease(pub(super) Pool);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub term: i64,
    beat: i64,
    /// Where it is reached. `None` once it has let go.
    pub address: Option<String>,
}

impl WritersLease {
    pub fn look(&self) -> Result<Holder, Fault> {
        let rows = self.0.once(PATIENCE, "SELECT term, beat, address FROM tidings.lease", &[])?;
        let row = rows
            .first()
            .ok_or_else(|| Fault::Io("the database has lost the row of tidings.lease".into()))?;
        Ok(Holder { term: row.get(0), beat: row.get(1), address: row.get(2) })
    }

    /// Gives the new term, unless the lease has changed since it was seen.
    pub fn take(&self, seen: &Holder, address: &str) -> Result<Option<i64>, Fault> {
        const SQL: &str = "UPDATE tidings.lease SET term = term + 1, address = $3 WHERE term = $1 AND beat = $2 RETURNING term";
        Ok(self
            .0
            .once(PATIENCE, SQL, &[&seen.term, &seen.beat, &address])?
            .first()
            .map(|it| it.get(0)))
    }

    /// Gives whether that term still lasts.
    pub fn renew(&self, term: i64) -> Result<bool, Fault> {
        const SQL: &str = "UPDATE tidings.lease SET beat = beat + 1 WHERE term = $1 RETURNING term";
        Ok(!self.0.once(PATIENCE, SQL, &[&term])?.is_empty())
    }

    pub fn give_up(&self, term: i64) -> Result<(), Fault> {
        self.0
            .once(
                PATIENCE,
                "UPDATE tidings.lease SET beat = beat + 1, address = NULL WHERE term = $1",
                &[&term],
            )
            .map(drop)
    }
}
