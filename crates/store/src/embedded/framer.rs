//! Writes one commit to a segment, as frames. It syncs nothing.

use super::folder::File;
use super::format::frame::{EDITS, ENDS_COMMIT, ENTRIES, OPENS_EDITS, SPARE_EDITS};
use super::format::frame::{HEADER_BYTES, Header, Salt};
use super::format::index::Block;
use super::format::piece::{Context, Piece};
use crate::{End, Entry, Fault};

/// A larger commit is written in parts, so that it is not all in memory twice.
const WRITE_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Framer<'a> {
    file: &'a File,
    salt: Salt,
    frame_bytes: usize,
    /// Whole frames, and then the open one.
    buffer: &'a mut Vec<u8>,
    /// Of the buffer's start.
    offset: u64,
    /// Where the open frame starts in the buffer.
    open: Option<usize>,
    header: Header,
    context: Context,
    block: Option<Block>,
    /// One for each finished frame of entries.
    blocks: Vec<Block>,
}

impl<'a> Framer<'a> {
    pub fn new(
        (file, offset): (&'a File, u64),
        salt: Salt,
        end: End,
        frame_bytes: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Self {
        buffer.clear();
        let header = Header { kind: ENTRIES, flags: 0, commit_offset: offset, end };
        let (context, block, blocks) = Default::default();
        Self { file, salt, frame_bytes, buffer, offset, open: None, header, context, block, blocks }
    }

    /// Writes a copy of the edits, if they fit in one frame. This comes before all the entries.
    pub fn spare_edits(&mut self, edits: &[u8]) -> Result<(), Fault> {
        if (1..=self.frame_bytes).contains(&edits.len()) {
            self.start_frame(SPARE_EDITS, 0)?;
            self.buffer.extend_from_slice(edits);
            self.end_frame();
        }
        Ok(())
    }

    /// Cuts the entry at events if it is larger than a frame.
    pub fn entry(&mut self, entry: &Entry) -> Result<(), Fault> {
        let mut rest = Piece::whole(entry);
        let mut taken = 0;
        while rest.records.len() > self.frame_bytes && rest.count > 1 {
            let (mut count, mut bytes) = (0, 0);
            while let size = entry.batch.record(taken + count).len()
                && (count == 0 || bytes + size <= self.frame_bytes)
            {
                (count, bytes) = (count + 1, bytes + size);
            }
            taken += count;
            let ((records, later), count) = (rest.records.split_at(bytes), count as u64);
            self.piece(&Piece { records, count, ..rest })?;
            (rest.sequence, rest.number) = (rest.sequence + count, rest.number.wrapping_add(count));
            (rest.records, rest.count, rest.continues) = (later, rest.count - count, true);
        }
        self.piece(&rest)
    }

    pub fn piece(&mut self, piece: &Piece<'_>) -> Result<(), Fault> {
        let fits = |start| self.buffer.len() - start + piece.records.len() <= self.frame_bytes;
        if !self.open.is_some_and(fits) {
            self.start_frame(ENTRIES, 0)?;
        }
        self.context.put(self.buffer, piece);
        Block::extend(&mut self.block, &(0..0), piece);
        Ok(())
    }

    /// These come after all the entries.
    pub fn edits(&mut self, edits: &[u8]) -> Result<(), Fault> {
        for (at, part) in edits.chunks(self.frame_bytes).enumerate() {
            self.start_frame(EDITS, if at == 0 { OPENS_EDITS } else { 0 })?;
            self.buffer.extend_from_slice(part);
        }
        Ok(())
    }

    /// Gives the end of the commit, and a block for each of its frames of entries.
    pub fn finish(mut self) -> Result<(u64, Vec<Block>), Fault> {
        if self.open.is_none() {
            self.start_frame(ENTRIES, 0)?;
        }
        self.header.flags |= ENDS_COMMIT;
        self.end_frame();
        self.write()?;
        Ok((self.offset, self.blocks))
    }

    fn start_frame(&mut self, kind: u8, flags: u8) -> Result<(), Fault> {
        self.end_frame();
        if self.buffer.len() >= WRITE_BYTES {
            self.write()?;
        }
        (self.header.kind, self.header.flags) = (kind, flags);
        (self.open, self.context) = (Some(self.buffer.len()), Context::default());
        self.buffer.extend_from_slice(&[0; HEADER_BYTES]);
        Ok(())
    }

    fn end_frame(&mut self) {
        let Some(start) = self.open.take() else { return };
        let bytes = self.offset + start as u64..self.offset + self.buffer.len() as u64;
        self.salt.finish(&mut self.buffer[start..], bytes.start, self.header);
        self.blocks.extend(self.block.take().map(|block| Block { bytes, ..block }));
    }

    fn write(&mut self) -> Result<(), Fault> {
        if self.offset + self.buffer.len() as u64 - self.header.commit_offset > u32::MAX.into() {
            return Err(Fault::Refused(
                "a commit is larger than 4 GiB; commit less at once".into(),
            ));
        }
        self.file.write(self.offset, self.buffer)?;
        self.offset += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}
