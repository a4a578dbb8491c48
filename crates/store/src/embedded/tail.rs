//! The end of the log: commits, new segments, and zeros written ahead.

use super::Engine;
use super::folder::{File, Folder, SegmentId};
use super::format::Place;
use super::format::frame::{self, SEGMENT_HEADER_BYTES, Salt};
use super::format::gist::Gist;
use super::format::index::{Block, Index};
use super::format::piece::Piece;
use super::framer::Framer;
use super::log::Segment;
use crate::{Edits, End, Entry, Fault, Writer};
use parking_lot::{Mutex, MutexGuard};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Zeros ahead save a sync from recording that the file has grown. For a commit larger than this,
/// writing them costs more than that.
const SMALL_COMMIT_BYTES: u64 = 256 << 10;
/// The most zeros that a commit may have to wait for.
const ZEROS_STEP_BYTES: u64 = 1 << 20;
const ZEROS_BYTES_MIN: u64 = 32 << 10;

/// Whoever holds this may write to the last segment, or start another.
#[derive(Debug, Default)]
pub struct Tail {
    id: SegmentId,
    file: Option<File>,
    gist: Arc<Mutex<Gist>>,
    length: u64,
    /// The file's length. All after `length` is zeros, unless a cut is due.
    prepared: u64,
    /// After the last event.
    sequence: u64,
    /// Only the writer that has this may commit.
    epoch: u64,
    /// Before the next commit, the manifest must be saved, the file cut to `length`, a segment begun.
    is_manifest_due: bool,
    is_cut_due: bool,
    is_roll_due: bool,
    /// Maintenance is spending the reserve, and commits must not take the room.
    pub is_cramped: bool,
    /// Written in small commits since maintenance last looked.
    small_bytes: u64,
    /// A commit that a start found whole, though the process may have died before its sync.
    doubtful: Range<u64>,
    buffer: Vec<u8>,
}

impl Tail {
    /// At the end of a segment's whole commits, after which there may be anything.
    pub fn after(segment: &Segment, length: u64, doubtful: Range<u64>, is_roll_due: bool) -> Self {
        let at = Self { length, prepared: length, ..Self::at(segment) };
        Self { is_manifest_due: true, is_cut_due: true, is_roll_due, doubtful, ..at }
    }

    fn at(segment: &Segment) -> Self {
        let (id, file, gist) = (segment.id, segment.file.clone(), Arc::clone(&segment.gist));
        let (length, sequence) = (segment.index.length, segment.index.sequences.end);
        Self { id, file, gist, length, prepared: length, sequence, ..Self::default() }
    }

    /// Makes all that a start found durable, before any reader sees it.
    pub fn confirm(&self) -> Result<(), Fault> {
        let Some(file) = self.file.as_ref().filter(|_| !self.doubtful.is_empty()) else {
            return Ok(());
        };
        // A sync alone would pass over bytes that an earlier sync failed to write.
        match file.write(self.doubtful.start, &file.read(self.doubtful.clone())?) {
            Ok(()) | Err(Fault::Full(_)) => file.sync(),
            Err(fault) => Err(fault),
        }
    }

    /// Leaves nothing after the last commit, durably.
    fn cut(&mut self) -> Result<(), Fault> {
        self.is_cut_due = true;
        if let Some(file) = &self.file {
            file.set_length(self.length)?;
            file.sync()?;
        }
        (self.prepared, self.is_cut_due) = (self.length, false);
        Ok(())
    }
}

/// Makes a segment with no commits, durably.
pub fn make_segment(folder: &Folder, id: SegmentId) -> Result<File, Fault> {
    let (file, ()) =
        folder.place(&id.log_name(), |file| file.write(0, &frame::segment_header(id)))?;
    folder.sync().map(|()| file)
}

impl Engine {
    /// Does what has to come before the next commit.
    pub fn settle(&self, tail: &mut Tail) -> Result<(), Fault> {
        // The manifest is first, since what is cut may be the only proof of earlier damage.
        if tail.is_manifest_due {
            self.log.write().is_closed = false;
            self.save_manifest()?;
            tail.is_manifest_due = false;
        }
        if tail.is_cut_due {
            tail.cut()?;
        }
        if tail.is_roll_due {
            self.roll(tail)?;
        }
        Ok(())
    }

    /// Seals the last segment, and starts another.
    pub fn seal(&self, tail: &mut Tail) -> Result<(), Fault> {
        // Once the next file may exist, this one must never be torn. So there is no way back.
        tail.is_roll_due = true;
        tail.is_cut_due |= tail.prepared > tail.length;
        self.settle(tail)
    }

    fn roll(&self, tail: &mut Tail) -> Result<(), Fault> {
        let id = SegmentId { number: tail.id.number + 1, generation: 0 };
        let segment = Segment {
            id,
            file: Some(make_segment(&self.folder, id)?),
            index: Index::empty(SEGMENT_HEADER_BYTES, tail.sequence),
            gist: Arc::new(Gist::new(self.options.segment_bytes).into()),
            ..Segment::default()
        };
        let Tail { epoch, is_cramped, small_bytes, .. } = *tail;
        *tail =
            Tail { epoch, is_cramped, small_bytes, is_manifest_due: true, ..Tail::at(&segment) };
        self.log.write().segments.push(segment);
        self.settle(tail)
    }

    /// Starts a segment if the last is full, and writes zeros for the commits that are likely next.
    pub fn prepare(&self) -> Result<(), Fault> {
        let (mut tail, segment_bytes) = (self.tail.lock(), self.options.segment_bytes);
        let recent = std::mem::take(&mut tail.small_bytes);
        if tail.length + recent.min(segment_bytes / 8) >= segment_bytes {
            self.seal(&mut tail)?;
        }
        let ahead = (4 * recent).max(ZEROS_BYTES_MIN).min(self.options.prepared_bytes);
        if recent == 0 || tail.prepared - tail.length >= ahead / 2 {
            return Ok(());
        }
        let (id, goal) = (tail.id, (tail.length + ahead).min(segment_bytes));
        while tail.id == id && tail.prepared < goal && !(tail.is_cut_due || tail.is_manifest_due) {
            let zeros = tail.prepared..goal.min(tail.prepared + ZEROS_STEP_BYTES);
            let Some(file) = tail.file.as_ref().filter(|_| !tail.is_roll_due) else { break };
            if file.write_zeros(zeros.clone()).and_then(|()| file.sync()).is_err() {
                // Commits can do without, and may need the room.
                return tail.cut();
            }
            tail.prepared = zeros.end;
            self.spare_bytes.store(tail.prepared - tail.length, Relaxed);
            MutexGuard::bump(&mut tail);
        }
        Ok(())
    }

    pub fn claim_tail(self: Arc<Self>) -> EmbeddedWriter {
        let mut tail = self.tail.lock();
        let epoch = {
            let mut log = self.log.write();
            log.epoch += 1;
            log.epoch
        };
        (tail.epoch, tail.is_manifest_due) = (epoch, true);
        // On a full disk there must still be a writer. Its first commit tries this again.
        let _ = self.settle(&mut tail);
        drop(tail);
        EmbeddedWriter { engine: self, epoch }
    }

    fn commit(
        &self,
        tail: &mut Tail,
        entries: &[Arc<Entry>],
        edits: &Edits,
        end: End,
    ) -> Result<(), Fault> {
        let follow = |sequence, entry: &Arc<Entry>| {
            (entry.sequence >= sequence && !entry.batch.is_empty()).then(|| entry.end())
        };
        let sequence = entries.iter().try_fold(tail.sequence, follow).ok_or_else(|| {
            Fault::Refused("a commit has an entry that is empty or out of order".into())
        })?;
        if tail.is_cramped {
            return Err(Fault::Full(format!("room is being freed in {}", self.folder.name())));
        }
        if tail.length >= 2 * self.options.segment_bytes {
            self.seal(tail)?;
        }
        self.settle(tail)?;
        let start = tail.length;
        // A failed sync may have dropped any of the bytes, so none of them is used again.
        let (length, blocks) =
            self.write(tail, entries, edits, end).inspect_err(|_| drop(tail.cut()))?;
        (tail.length, tail.prepared, tail.sequence) = (length, tail.prepared.max(length), sequence);
        if length - start <= SMALL_COMMIT_BYTES {
            tail.small_bytes += length - start;
        }
        self.spare_bytes.store(tail.prepared - length, Relaxed);
        self.publish(tail, blocks, entries, edits, end);
        Ok(())
    }

    fn write(
        &self,
        tail: &mut Tail,
        entries: &[Arc<Entry>],
        edits: &Edits,
        end: End,
    ) -> Result<(u64, Vec<Block>), Fault> {
        let missing = || self.folder.damage(&tail.id.log_name(), None, "it is missing");
        let file = tail.file.as_ref().ok_or_else(|| Fault::Damaged(missing()))?;
        let (salt, frame_bytes) = (Salt::new(self.salt, tail.id), self.options.frame_bytes);
        let mut framer = Framer::new((file, tail.length), salt, end, frame_bytes, &mut tail.buffer);
        framer.spare_edits(edits.as_bytes())?;
        entries.iter().try_for_each(|entry| framer.entry(entry))?;
        framer.edits(edits.as_bytes())?;
        let written = framer.finish()?;
        tail.buffer.shrink_to(4 << 20);
        file.sync().map(|()| written)
    }

    /// Shows a durable commit to readers, its entries and its edits at the same moment.
    fn publish(
        &self,
        tail: &Tail,
        blocks: Vec<Block>,
        entries: &[Arc<Entry>],
        edits: &Edits,
        end: End,
    ) {
        let mut gist = tail.gist.lock();
        for entry in entries {
            gist.add(&entry.batch, &entry.run.origin.id_prefix, entry.number);
        }
        drop(gist);
        let mut layers = self.tables.layers.write();
        layers.apply(edits, Place { segment: tail.id.number, offset: tail.length });
        let log = &mut *self.log.write();
        log.end = end;
        let Some(segment) = log.segments.last_mut() else { return };
        if layers.active.weight > 0 {
            // A start has to read these bytes too, to find the edits among them.
            layers.active.weight += (tail.length - segment.index.length) as usize / 16;
        }
        drop(layers);
        (segment.index.length, segment.last_arrival_us) = (tail.length, end.arrival_us);
        if !edits.is_empty() {
            segment.index.edits_end = tail.length;
        }
        for frame in blocks {
            segment.index.add_frame(frame, self.options.frame_bytes);
        }
        for alike in entries.chunk_by(|one, next| one.terms.channel == next.terms.channel) {
            let holding =
                Arc::make_mut(&mut log.holdings).entry(alike[0].terms.channel).or_default();
            for piece in alike.iter().map(|entry| Piece::whole(entry)) {
                segment.index.add_piece(&piece);
                holding.events += piece.count;
                holding.bytes += piece.records.len() as u64;
            }
        }
        log.recent.extend(entries, self.options.recent_bytes);
    }
}

#[derive(Debug)]
pub struct EmbeddedWriter {
    engine: Arc<Engine>,
    epoch: u64,
}

impl EmbeddedWriter {
    fn tail(&self) -> Result<MutexGuard<'_, Tail>, Fault> {
        Some(self.engine.tail.lock()).filter(|tail| tail.epoch == self.epoch).ok_or(Fault::Fenced)
    }
}

impl Writer for EmbeddedWriter {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn end(&self) -> End {
        self.engine.log.read().end
    }

    fn commit(&mut self, entries: &[Arc<Entry>], edits: &Edits, end: End) -> Result<(), Fault> {
        let Engine { tables, options, .. } = &*self.engine;
        if !edits.is_empty() && tables.weight() >= options.overlay_bytes_max {
            self.engine.noting(tables.checkpoint(options.overlay_bytes_max))?;
        }
        self.engine.commit(&mut *self.tail()?, entries, edits, end)
    }

    fn close(&mut self) -> Result<(), Fault> {
        let engine = &self.engine;
        // Maintenance takes this lock before the tail's.
        let mut chores = engine.chores.lock();
        let mut tail = self.tail()?;
        tail.is_cut_due |= tail.prepared > tail.length;
        engine.settle(&mut tail)?;
        engine.spare_bytes.store(0, Relaxed);
        let is_due = engine.tables.weight() > 0;
        let checkpointed = if is_due { engine.tables.checkpoint(0) } else { Ok(()) };
        let summarised = engine.summarise(usize::MAX);
        (tail.is_manifest_due, tail.small_bytes, engine.log.write().is_closed) = (true, 0, true);
        engine.save_manifest()?;
        engine.remove_spent(&mut chores).and(checkpointed).and(summarised)
    }
}
