//! The framing of a backup: chunks, each with a checksum of all of the archive up to its end.

use super::format::FORMAT;
use crate::Fault;
use std::io::{self, Read, Write};

const MAGIC: &[u8; 12] = b"TIDEARCHIVE\n";

/// The kinds of chunk, in the order that they come.
pub const START: u8 = 1;
pub const ROWS: u8 = 2;
pub const SEGMENT: u8 = 3;
pub const BYTES: u8 = 4;
pub const END: u8 = 5;

/// About the size of a chunk. A row is never cut.
pub const CHUNK_BYTES: usize = 1 << 20;

pub struct ArchiveWriter<'a> {
    out: &'a mut dyn Write,
    hasher: crc32fast::Hasher,
}

fn write_fault(error: io::Error) -> Fault {
    super::folder::fault("write", "the archive", &error)
}

impl<'a> ArchiveWriter<'a> {
    pub fn new(out: &'a mut dyn Write) -> Result<Self, Fault> {
        let mut writer = Self { out, hasher: crc32fast::Hasher::new() };
        writer.write(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat()).map(|()| writer)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.hasher.update(bytes);
        self.out.write_all(bytes).map_err(write_fault)
    }

    pub fn chunk(&mut self, kind: u8, payload: &[u8]) -> Result<(), Fault> {
        self.write(&[&[kind][..], &(payload.len() as u32).to_le_bytes()].concat())?;
        self.write(payload)?;
        self.out.write_all(&self.hasher.clone().finalize().to_le_bytes()).map_err(write_fault)
    }

    pub fn finish(mut self) -> Result<(), Fault> {
        self.chunk(END, &[])?;
        self.out.flush().map_err(write_fault)
    }
}

pub struct ArchiveReader<'a> {
    input: &'a mut dyn Read,
    hasher: crc32fast::Hasher,
    offset: u64,
    chunk_offset: u64,
}

impl<'a> ArchiveReader<'a> {
    pub fn new(input: &'a mut dyn Read) -> Result<Self, Fault> {
        let mut reader =
            Self { input, hasher: crc32fast::Hasher::new(), offset: 0, chunk_offset: 0 };
        let magic = reader.read_some(MAGIC.len() as u64)?;
        if magic != MAGIC {
            return Err(Fault::Refused(
                "the archive is not a Tidings backup; check its name".into(),
            ));
        }
        reader.hasher.update(MAGIC);
        let format = reader.read_number()?;
        reader.hasher.update(&format.to_le_bytes());
        if format > FORMAT {
            return Err(Fault::Refused(format!(
                "the archive has format {format}, which is newer than this Tidings' format \
                 {FORMAT}; upgrade Tidings"
            )));
        }
        Ok(reader)
    }

    /// Memory grows only as bytes come, so a damaged length costs no more than the archive's size.
    fn read_some(&mut self, most: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        let read = (&mut *self.input).take(most).read_to_end(&mut bytes);
        self.offset +=
            read.map_err(|error| super::folder::fault("read", "the archive", &error))? as u64;
        Ok(bytes)
    }

    fn read(&mut self, length: u32) -> Result<Vec<u8>, Fault> {
        let bytes = self.read_some(length.into())?;
        if bytes.len() < length as usize {
            return Err(Fault::Refused(format!(
                "the archive is cut short at byte {}; copy it again, or use another backup",
                self.offset
            )));
        }
        Ok(bytes)
    }

    fn read_number(&mut self) -> Result<u32, Fault> {
        Ok(u32::from_le_bytes(self.read(4)?.try_into().unwrap_or_default()))
    }

    /// A kind and a payload.
    pub fn chunk(&mut self) -> Result<(u8, Vec<u8>), Fault> {
        self.chunk_offset = self.offset;
        let (kind, length) = (self.read(1)?[0], self.read_number()?);
        let payload = self.read(length)?;
        for bytes in [&[kind][..], &length.to_le_bytes(), &payload] {
            self.hasher.update(bytes);
        }
        if self.read_number()? != self.hasher.clone().finalize() {
            return Err(self.damaged());
        }
        Ok((kind, payload))
    }

    /// For the latest chunk.
    pub fn damaged(&self) -> Fault {
        Fault::Refused(format!(
            "the archive is damaged from byte {} to {}; copy it again, or use another backup",
            self.chunk_offset, self.offset
        ))
    }
}
