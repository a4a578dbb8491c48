//! Keeping durable subscriptions within their owners' grants, as those change.
//!
//! A filter only needs its new gate, since each pending event is checked again as it is handed out.
//! That can't be done with a pattern's firings and partial matches. So its row lists the grants under
//! which those were made, and once the owner has lost one of them the pattern starts afresh, and its
//! earlier firings are withheld. Until then, nobody who lacks those grants can use the subscription. The same
//! holds for digests that have been made.

use super::definition::Definition;
use super::manage::COURSES;
use super::{refresh, stored};
use crate::access::{GrantFields, Principal};
use crate::draft::Draft;
use crate::gap::{self, Gap};
use crate::patterns::Course;
use crate::tables::{Owned, SUBSCRIPTIONS};
use crate::{Core, Error};

/// Subscriptions in one transaction.
const TOGETHER_MAX: usize = 1024;

impl Definition {
    /// Brings the row in line with its owner, and gives whether that changed it. `grants` are those
    /// of its gate. Its pattern must have been [stopped](stop_patterns) if the owner has lost some.
    pub(super) fn regrant(
        &mut self,
        owner: &Principal,
        has_pattern: bool,
        grants: &[GrantFields],
        sequence: u64,
    ) -> bool {
        let is_lost = !owner.holds(&self.grants);
        if is_lost {
            (self.grants, self.withheld_before) = (Vec::new(), sequence);
        }
        let is_gated = (has_pattern || self.has_digests) && self.owner.is_some();
        let new = grants.iter().filter(|grant| is_gated && !self.grants.contains(grant));
        let new: Vec<GrantFields> = new.cloned().collect();
        self.grants.extend_from_slice(&new);
        is_lost || !new.is_empty()
    }
}

/// Ends the patterns of those of these subscriptions whose grants `owner` of each no longer holds.
/// Nothing that they fire is staged after this.
pub(super) fn stop_patterns<'a, P: std::ops::Deref<Target = Principal>>(
    core: &Core,
    names: impl Iterator<Item = &'a Owned>,
    owner: impl Fn(&Definition) -> P,
) -> Result<(), Error> {
    let (mut draft, mut stopped) = (Draft::begin(core)?, Vec::new());
    for name in names {
        let row = draft.get::<Definition>(SUBSCRIPTIONS, name.key())?;
        if let Some(row) = row.filter(|it| it.course.is_some() && !owner(it).holds(&it.grants)) {
            gap::queue(&mut draft.transaction, row.id, name, Gap::Regranted.data());
            stopped.push((name.clone(), row.id));
            draft.put(SUBSCRIPTIONS, name.key(), &Definition { course: None, ..row });
        }
    }
    if stopped.is_empty() { Ok(()) } else { draft.write().and_then(|()| refresh(core, &stopped)) }
}

/// Puts in force again each subscription whose owner has been ended, or whose row was found at the
/// start to lag behind its owner. This blocks.
pub(crate) fn regrant(core: &Core) -> Result<(), Error> {
    let due = core.durables.directory.lock().outdated();
    for some in due.chunks(TOGETHER_MAX) {
        let owner = |row: &Definition| core.access.owner(row.owner.as_ref());
        // Even if the disk refuses the rest, no more is matched under the old grants.
        refresh(core, some)?;
        let mut patterns = Vec::new();
        for (name, id) in some {
            let Some(row) = stored(core, name)?.filter(|row| row.id == *id) else { continue };
            let gated = row.gated(core)?;
            if row.lags(&owner(&row), &gated) {
                patterns.push((name, gated));
            }
        }
        if patterns.is_empty() {
            continue;
        }
        stop_patterns(core, patterns.iter().map(|(name, _)| *name), owner)?;
        let (mut draft, mut changed) = (Draft::begin(core)?, Vec::new());
        let mut numbers = draft.take_ids(COURSES, patterns.len() as u64)?..;
        for (name, gated) in patterns {
            let Some(mut row) = draft.get::<Definition>(SUBSCRIPTIONS, name.key())? else {
                continue;
            };
            let has_pattern = gated.selection.rule().is_some();
            row.regrant(&owner(&row), has_pattern, &gated.grants, draft.sequence);
            if has_pattern && row.course.is_none() && !gated.grants.is_empty() {
                let course = Course::present(draft.sequence, draft.now_us());
                (row.course, row.since) = (course.numbered(numbers.next()), draft.sequence);
            }
            draft.put(SUBSCRIPTIONS, name.key(), &row);
            changed.push((name.clone(), row.id));
        }
        draft.write()?;
        refresh(core, &changed)?;
    }
    Ok(())
}

/// Goes on with what a crash or a fault left unfinished.
pub(crate) fn resume(core: &Core) -> Result<(), Error> {
    let has_any = core.durables.directory.try_lock().is_some_and(|it| !it.lagging.is_empty());
    let changing = has_any.then(|| core.access.changing.try_write()).flatten();
    changing.map_or(Ok(()), |_changing| regrant(core))
}
