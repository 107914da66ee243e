//! The one Parquet reader: it applies deletes, skips row groups and pages, and gives rows in the table's types.

mod absent;
mod choice;
mod chunks;
mod deletes;
mod file;
mod key_map;
mod open;
mod part;
mod prune;
mod reader;
mod remote;
mod row_test;
mod sieve;
mod whole;
mod wide;

use skipping_core::error::{Error, ErrorKind};

pub use absent::{AbsentByFile, AbsentColumns};
pub use choice::RowChoice;
pub use deletes::read_position_deletes;
pub(crate) use file::batch_rows;
pub use open::KeptRows;
pub use part::{FilePart, FileSet};
pub use reader::{PartRead, ReadRequest, Reader};
pub use whole::read_parquet;
pub(crate) use wide::decode_in_groups;

/// Names the file, and adds the fix.
fn unreadable(location: &str, error: Error) -> Error {
    let error = match error.kind() {
        ErrorKind::NotFound => error.hint("it may have been vacuumed, or the table copied in part"),
        ErrorKind::Corrupt => error.hint("the file is damaged or cut short, so restore it from a copy"),
        _ => error,
    };
    error.context(format!("cannot read {location}"))
}
