//! All that the embedded store asks of a file system: one flat folder of files.
//!
//! A write lasts through a power cut only after [`DiskFile::sync`], and a name that was made, changed
//! or removed only after [`Disk::sync`]. A write that is cut short harms no bytes but its own.

mod pretend;
mod pretend_file;
mod pretend_machine;
mod system;

pub use pretend::{Counts, PretendDisk};
pub use system::SystemDisk;

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

/// Dropping it frees the folder, and so does the end of the process.
pub type DiskLock = Box<dyn Debug + Send + Sync>;

pub trait Disk: Debug + Send + Sync {
    /// What messages call the folder.
    fn name(&self) -> String;

    /// `None` if the folder is in use.
    fn lock(&self) -> io::Result<Option<DiskLock>>;

    fn list(&self) -> io::Result<Vec<String>>;

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;

    /// Makes an empty file, or empties the one that is there.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;

    /// Atomically, and in place of any file called `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Whoever has the file open can still read it.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the folder's names durable.
    fn sync(&self) -> io::Result<()>;

    /// The bytes left, and the bytes in all.
    fn room(&self) -> Option<(u64, u64)>;

    /// The source of a new store's secret. It is here so that a seed can replay a whole test.
    fn fill_random(&self, bytes: &mut [u8]) -> io::Result<()>;
}

pub trait DiskFile: Debug + Send + Sync {
    fn length(&self) -> io::Result<u64>;

    /// Fills `bytes`, unless the file ends first, and says how many it read.
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<usize>;

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn set_length(&self, length: u64) -> io::Result<()>;

    /// Grows the file by taking room for these bytes without writing them, if it can.
    fn allocate(&self, _bytes: std::ops::Range<u64>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Makes the bytes and the length durable. After a failure, what was written since the last sync
    /// may be lost, even if the next one succeeds.
    fn sync(&self) -> io::Result<()>;
}
