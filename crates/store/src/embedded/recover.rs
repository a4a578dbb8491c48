//! Works out a store's state from its folder. Nothing here writes, so it serves `check` as well, and
//! a full disk can't stop it.

use super::folder::{self, Folder, IDENTITY, SegmentId, TABLES};
use super::format::identity::{self, Found};
use super::format::index::Index;
use super::format::manifest::{Listed, Manifest};
use super::format::{FORMAT, Place, summary};
use super::log::{Log, Segment};
use super::maintain::Chores;
use super::manifests::{Loaded, Manifests};
use super::replay::MAYBE_LOST;
use super::survey::Survey;
use super::tables::Tables;
use super::tail::Tail;
use super::{Engine, Options, TornTail};
use crate::{Damage, DiskLock, Edits, Fault, Identity};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Stands for the sequences or epochs that may have been used, when the record of them is lost.
const UNKNOWN_SPAN: u64 = 1 << 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Trusts the summaries.
    Quick,
    /// Reads every segment.
    Thorough,
}

struct Recovery<'a> {
    folder: &'a Folder,
    options: &'a Options,
    names: &'a [String],
    salt: u64,
    depth: Depth,
    tables: &'a Tables,
    log: Log,
    damage: Vec<Damage>,
    torn: Option<TornTail>,
    doubtful: Range<u64>,
}

pub fn recover(
    folder: Folder,
    lock: DiskLock,
    options: Options,
    depth: Depth,
) -> Result<Engine, Fault> {
    let names = folder.list()?;
    let (identity, salt, identity_damage) = read_identity(&folder, &names)?;
    let (manifests, Loaded { mut manifest, is_latest, damage }) = Manifests::load(&folder, &names)?;
    let mut damage: Vec<_> = identity_damage.into_iter().chain(damage).collect();
    list_segments(&mut manifest, is_latest, &names);
    let has_tables = names.iter().any(|name| name == TABLES);
    let (tables, tables_damage) = Tables::open(&folder, &options, &manifest, has_tables)?;
    damage.extend(tables_damage);
    for name in names.iter().filter(|name| folder::is_set_aside(name)) {
        damage.push(folder.damage(
            name,
            None,
            "it was set aside, and can be moved out of the folder",
        ));
    }

    let Manifest { epoch, end, is_closed, mut edits_from, segments, floors, .. } = manifest;
    if !is_latest {
        edits_from = edits_from.max(tables.layers.read().base_place());
    }
    let log = Log { floors: Arc::new(floors), end, epoch, is_closed, edits_from, ..Log::default() };
    let mut recovery = Recovery {
        folder: &folder,
        options: &options,
        names: &names,
        salt,
        depth,
        tables: &tables,
        log,
        damage,
        torn: None,
        doubtful: 0..0,
    };
    for (at, listed) in segments.iter().enumerate() {
        recovery.add(listed, at + 1 == segments.len())?;
    }
    let Recovery { mut log, damage, torn, doubtful, .. } = recovery;
    log.count_holdings();

    let last = log.segments.last().ok_or_else(|| folder.refusal("has no log; restore a backup"))?;
    tables.layers.write().apply(&Edits::default(), last.end());
    // Places that a checkpoint or a floor has passed are never used again.
    let is_spent = torn.as_ref().is_some_and(|torn| torn.was_synced)
        || last.file.is_none()
        || last.index.length == 0
        || last.id.generation > 0
        || last.is_damaged;
    let length = torn.as_ref().map_or(last.index.length, |torn| torn.bytes.start);
    let tail = Tail::after(last, length, doubtful, is_spent).into();
    let is_unlisted = |name: &&String| SegmentId::of(name).is_some_and(|id| log.find(id).is_none());
    let spent = names.iter().filter(is_unlisted).cloned().collect();
    Ok(Engine {
        chores: Chores::new(spent).into(),
        tail,
        manifests: manifests.into(),
        tables,
        log: log.into(),
        blocks: Default::default(),
        damage: Vec::from_iter(damage.into_iter().take(super::DAMAGE_REPORTS_MAX)).into(),
        segments_skipped: 0.into(),
        spare_bytes: 0.into(),
        other_bytes: 0.into(),
        is_manifest_due: false.into(),
        torn,
        identity,
        salt,
        options,
        folder,
        _lock: lock,
    })
}

fn read_identity(
    folder: &Folder,
    names: &[String],
) -> Result<(Identity, u64, Option<Damage>), Fault> {
    if names.iter().any(|name| name == folder::RESTORING) {
        return Err(
            folder.refusal("has a restore that never finished; empty it, and restore again")
        );
    }
    if !names.iter().any(|name| name == IDENTITY) {
        return Err(folder.refusal(format_args!(
            "has no {IDENTITY}, so it is not a Tidings store; check its name"
        )));
    }
    match identity::decode(&folder.open(IDENTITY)?.read(0..4096)?) {
        Found::Store { identity, salt, damaged } => {
            let cause = "one of its two copies fails its checksum";
            Ok((identity, salt, damaged.map(|bytes| folder.damage(IDENTITY, Some(bytes), cause))))
        }
        Found::Newer(format) => Err(folder.refusal(format_args!(
            "has format {format}, which is newer than this Tidings' format {FORMAT}; upgrade Tidings"
        ))),
        Found::Foreign if !names.iter().any(|name| SegmentId::of(name).is_some()) => {
            Err(folder.refusal(format_args!(
                "has a {IDENTITY} that Tidings did not write; move that away, or use another folder"
            )))
        }
        Found::Damaged | Found::Foreign => Err(folder.refusal(format_args!(
            "has a {IDENTITY} that is damaged; put back an earlier copy of that file, or restore \
             a backup"
        ))),
    }
}

/// Adds the segments that the manifest doesn't know. If it is not the latest, the folder decides.
fn list_segments(manifest: &mut Manifest, is_latest: bool, names: &[String]) {
    let mut found = BTreeMap::new();
    for id in
        names.iter().filter(|name| name.ends_with(".log")).filter_map(|name| SegmentId::of(name))
    {
        found.entry(id.number).and_modify(|known| *known = id.max(*known)).or_insert(id);
    }
    let last = manifest.segments.last().map_or(0, |listed| listed.id.number);
    let unlisted =
        |id| Listed { id, length: 0, sequences: 0..0, last_arrival_us: 0, is_damaged: false };
    if is_latest || found.is_empty() {
        let later = found.values().copied().filter(|id| id.number > last).map(unlisted);
        manifest.is_closed &= later.clone().next().is_none();
        manifest.segments.extend(later);
        return;
    }
    let known = std::mem::take(&mut manifest.segments);
    let listed = |id| known.iter().find(|listed| listed.id == id).cloned();
    manifest.segments =
        found.into_values().map(|id| listed(id).unwrap_or_else(|| unlisted(id))).collect();
    // Unless the log is all there, it can't make up for a tables file that is no use.
    let follows =
        |one: &Listed, next: &Listed| one.id.generation == 0 && one.id.number + 1 == next.id.number;
    let run = manifest.segments.chunk_by(follows).next_back().map_or(1, |run| run[0].id.number);
    if run > 1 {
        manifest.edits_from = manifest.edits_from.max(Place { segment: 1, offset: 0 });
    }
    (manifest.epoch, manifest.is_closed) = (manifest.epoch + UNKNOWN_SPAN, false);
}

impl Recovery<'_> {
    fn has(&self, name: &String) -> bool {
        self.names.binary_search(name).is_ok()
    }

    fn add(&mut self, listed: &Listed, is_last: bool) -> Result<(), Fault> {
        let before = self.log.segments.last().map_or(0, |segment| segment.index.sequences.end);
        let from = listed.sequences.start.max(before);
        let mut segment = if !self.has(&listed.id.log_name()) {
            self.missing(listed, from, is_last)
        } else if let Some(segment) = self.summarised(listed, is_last)? {
            segment
        } else {
            self.surveyed(listed, from, is_last)?
        };
        if let Some(first) = segment.index.blocks.first().map(|block| block.sequences.start)
            && let Some(previous) = self.log.segments.last_mut().filter(|_| first < before)
        {
            // Without a manifest, a segment may be found beside the rewrite that took its events.
            if previous.id.generation > 0 && !previous.is_damaged {
                return Ok(());
            }
            // Otherwise the end of some damage was a guess, and too high.
            previous.index.sequences.end = first;
            previous.lost.iter_mut().for_each(|lost| lost.end = lost.end.min(first));
            segment.index.sequences.start = first;
        }
        segment.last_arrival_us = segment.last_arrival_us.max(listed.last_arrival_us);
        let end = &mut self.log.end;
        end.sequence = end.sequence.max(segment.index.sequences.end);
        end.arrival_us = end.arrival_us.max(segment.last_arrival_us);
        self.log.segments.push(segment);
        Ok(())
    }

    fn missing(&mut self, listed: &Listed, from: u64, is_last: bool) -> Segment {
        let mut sequences = from..listed.sequences.end.max(from);
        if is_last && !self.log.is_closed {
            sequences.end = self.log.end.sequence.saturating_add(UNKNOWN_SPAN);
        }
        let lost = Some(sequences.clone()).filter(|lost| !lost.is_empty());
        let cause = format!("it is missing{MAYBE_LOST}");
        let damage = self.folder.damage(&listed.id.log_name(), Some(0..listed.length), &cause);
        self.damage.push(Damage { sequences: lost.clone(), ..damage });
        let (id, length) = (listed.id, listed.length);
        let index = Index { length, sequences, edits_end: length, ..Index::default() };
        Segment {
            id,
            index,
            lost: lost.into_iter().collect(),
            is_damaged: true,
            ..Segment::default()
        }
    }

    /// The segment as its summary has it, if there is no need to read it.
    fn summarised(&mut self, listed: &Listed, is_last: bool) -> Result<Option<Segment>, Fault> {
        let (id, name) = (listed.id, listed.id.summary_name());
        if is_last || listed.is_damaged || !self.has(&name) {
            return Ok(None);
        }
        let bytes = self.folder.open(&name)?.read_all()?;
        let summary_bytes = bytes.len() as u64;
        let Some((index, gist)) = summary::decode(id, &bytes) else {
            let cause = "it fails its checksum; the server makes it again from its segment";
            self.damage.push(self.folder.damage(&name, Some(0..summary_bytes), cause));
            return Ok(None);
        };
        let file = self.folder.open(&id.log_name())?;
        let is_whole = file.length()? == index.length;
        let last_arrival_us = index.blocks.last().map_or(0, |block| block.last_arrival_us);
        let (file, gist) = (Some(file), Arc::new(gist.into()));
        let segment =
            Segment { id, file, index, gist, last_arrival_us, summary_bytes, ..Segment::default() };
        let is_replayed = segment.edits_end() > self.tables.layers.read().base_place();
        Ok((is_whole && !is_replayed && self.depth == Depth::Quick).then_some(segment))
    }

    fn surveyed(&mut self, listed: &Listed, from: u64, is_last: bool) -> Result<Segment, Fault> {
        let (id, layers) = (listed.id, &mut *self.tables.layers.write());
        let checkpoint = layers.base_place();
        let checkpointed = if checkpoint.segment == id.number { checkpoint.offset } else { 0 };
        let survey = Survey {
            id,
            file: &self.folder.open(&id.log_name())?,
            salt: self.salt,
            options: self.options,
            is_last,
            synced_bytes: listed.length.max(checkpointed),
            sequences: from..listed.sequences.end,
            listed_bytes: listed.length,
            reach: match self.log.is_closed {
                true => 0,
                false => self.log.end.sequence.saturating_add(UNKNOWN_SPAN),
            },
            checkpointed_bytes: match checkpoint.max(layers.durable) {
                place if place.segment > id.number => u64::MAX,
                place if place.segment == id.number => place.offset,
                _ => 0,
            },
        };
        let surveyed = survey.run(|edits, offset| {
            let place = Place { segment: id.number, offset };
            if place > checkpoint
                && layers.broken.is_none()
                && let Some(edits) = Edits::from_bytes(edits)
            {
                layers.apply(&edits, place);
            }
        })?;
        if !is_last {
            surveyed.segment.gist.lock().shrink();
        }
        self.log.end.sequence = self.log.end.sequence.max(surveyed.end.sequence);
        self.damage.extend(surveyed.damage);
        if is_last {
            (self.torn, self.doubtful) = (surveyed.torn, surveyed.doubtful);
        }
        Ok(surveyed.segment)
    }
}
