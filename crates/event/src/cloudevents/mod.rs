//! The JSON format of CloudEvents 1.0.

mod read;
mod write;

pub use read::{check_required, read, read_any, read_batch, strip_delivery};
pub use write::Writer;
