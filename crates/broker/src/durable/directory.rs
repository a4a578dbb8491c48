//! Keeping the index in step with the table of subscriptions.

use super::fields::Definition;
use super::{backfill, stored};
use crate::patterns::{self, Brief, Kind};
use crate::tables::{self, SUBSCRIPTIONS};
use crate::{Core, Error, Selection};
use hashbrown::HashMap;
use std::sync::mpsc;
use tidings_matcher::TermId;
use tidings_store::Row;

/// Tells a durable subscription's id, as a member of the index, from a session's slot and version.
const DURABLE: u64 = 1 << 62;
/// Subscriptions in one change of the index, so that other changes get their turn.
const TOGETHER_MAX: usize = 1024;

#[inline]
pub(crate) fn id_of(member: u64) -> Option<u64> {
    (member & DURABLE != 0).then_some(member & !DURABLE)
}

#[derive(Debug, Default)]
pub(super) struct Directory {
    /// By id, each one's term and name.
    pub members: HashMap<u64, (TermId, Box<str>)>,
    /// How many have been removed, each of which leaves rows behind.
    pub removals: u64,
}

/// A subscription's id, and its name and selection unless it has been removed.
type Update = (u64, Option<(Box<str>, Selection)>);

impl Directory {
    /// Publishers see all of these at once, so exactly one filter of a subscription meets each event.
    fn apply(&mut self, core: &Core, updates: &mut [Update]) {
        core.index.change(|editor| {
            for (id, update) in updates.iter_mut() {
                let member = *id | DURABLE;
                let (new, old) = match update {
                    Some((name, selection)) => {
                        let term = editor.insert(&selection.topic, &selection.filter, member);
                        (Some(term), self.members.insert(*id, (term, std::mem::take(name))))
                    }
                    None => (None, self.members.remove(id)),
                };
                self.removals += u64::from(new.is_none());
                if let Some((old, _)) = old.filter(|(old, _)| Some(*old) != new) {
                    editor.remove(old, member);
                }
            }
        });
        core.metrics.durables.set(self.members.len() as i64);
    }
}

/// Puts in force what the table now says of these subscriptions, each by name and id. Changes that
/// race all end with the table's last word.
pub(crate) fn refresh(core: &Core, changed: &[(String, u64)]) -> Result<(), Error> {
    for some in changed.chunks(TOGETHER_MAX) {
        let (mut directory, mut updates) = (core.durables.directory.lock(), Vec::new());
        let mut kinds = Vec::new();
        for (name, id) in some {
            let definition = stored(core, name)?.filter(|definition| definition.id == *id);
            core.durables.follow(*id, definition.as_ref())?;
            let republishes = definition.as_ref().is_some_and(|it| it.fields.to.is_some());
            core.durables.republishers.follow(*id, republishes.then_some(name));
            let selection = definition.as_ref().map(|it| it.fields.selection()).transpose()?;
            let kind = definition.zip(selection.as_ref()).map_or(Kind::Removed, |(it, own)| {
                it.brief(name, own).map(Box::new).map_or(Kind::Filter, Kind::Pattern)
            });
            kinds.push((*id, kind));
            updates.push((*id, selection.map(|selection| (name[..].into(), selection))));
        }
        directory.apply(core, &mut updates);
        patterns::follow(core, kinds)?;
    }
    Ok(())
}

/// A stored subscription on its way into the index.
struct Loaded {
    id: u64,
    name: String,
    selection: Selection,
    brief: Option<Box<Brief>>,
    term: Option<TermId>,
}

fn parse(core: &Core, rows: Vec<Row>) -> Result<Vec<Loaded>, Error> {
    let read = |(key, value): Row| {
        let (name, definition) =
            (tables::owned_name(&key), tables::decode::<Definition>(SUBSCRIPTIONS, &value)?);
        if definition.backfill.is_some() {
            core.durables.backfills.lock().push(name.clone());
        }
        if definition.fields.to.is_some() {
            core.durables.republishers.follow(definition.id, Some(&name));
        }
        let selection = definition.fields.selection()?;
        let brief = definition.brief(&name, &selection).map(Box::new);
        Ok(Loaded { id: definition.id, name, selection, brief, term: None })
    };
    rows.into_iter().map(read).collect()
}

/// Puts all the stored subscriptions in force. Indexing can't be shared out, so this thread does
/// nothing else. Another reads and parses them, and gets them back to list and to free.
pub(crate) fn load(core: &Core) -> Result<(), Error> {
    let ((to_index, parsed), (to_list, indexed)) = (mpsc::sync_channel(8), mpsc::channel());
    let read = move || {
        let members = &mut core.durables.directory.lock().members;
        let mut list = |page: Vec<Loaded>| {
            members.extend(
                page.into_iter().filter_map(|one| Some((one.id, (one.term?, one.name.into())))),
            );
        };
        for rows in tables::pages(&*core.tables, SUBSCRIPTIONS, Vec::new(), None) {
            if to_index.send(rows.and_then(|rows| parse(core, rows))).is_err() {
                return;
            }
            indexed.try_iter().for_each(&mut list);
        }
        drop(to_index);
        indexed.iter().for_each(list);
        core.metrics.durables.set(members.len() as i64);
    };
    let briefs = std::thread::scope(move |scope| {
        scope.spawn(read);
        let mut briefs = Vec::new();
        for page in parsed {
            let mut page = page?;
            core.index.change(|editor| {
                for Loaded { id, selection, term, .. } in &mut page {
                    *term = Some(editor.insert(&selection.topic, &selection.filter, *id | DURABLE));
                }
            });
            briefs.extend(page.iter_mut().filter_map(|one| one.brief.take()).map(|brief| *brief));
            // The other thread ends only after this one has.
            let _ = to_list.send(page);
        }
        drop(to_list);
        Ok::<_, Error>(briefs)
    })?;
    patterns::load(core, briefs)?;
    // On a disk that takes no changes, the upkeep goes on with this once it does.
    backfill::resume(core)
        .or_else(|error| if core.commit.lock().is_refusing() { Ok(()) } else { Err(error) })
}
