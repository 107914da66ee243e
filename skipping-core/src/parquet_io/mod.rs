//! The one Parquet reader and writer.

mod absent;
mod calendar;
mod checksum;
mod conform;
mod deletes;
mod encode;
mod export;
mod fetch;
mod file;
mod footer;
mod layout;
mod origin;
mod output;
mod prune;
mod reader;
mod slices;
mod upload;
mod whole;
mod wide;

pub(crate) use absent::{AbsentByFile, AbsentColumns};
pub(crate) use calendar::Calendar;
pub(crate) use checksum::Checksum;
pub(crate) use conform::Conversion;
pub use deletes::read_position_deletes;
pub(crate) use export::export;
pub(crate) use file::batch_rows;
pub(crate) use footer::reader_metadata;
pub(crate) use layout::{PAGE_ROWS, ROW_GROUP_ROWS};
pub(crate) use origin::Origin;
pub(crate) use output::{Cube, Output, Sizing, Written};
pub(crate) use reader::{Part, Reader, Request};
pub(crate) use slices::batch_bytes;
pub(crate) use upload::Uploads;
pub use whole::read_parquet;
pub(crate) use wide::{DecodeBudget, decode_in_groups};

use crate::{Error, ErrorKind};

/// Names the file, and adds the fix.
fn unreadable(location: &str, error: Error) -> Error {
    let error = match error.kind() {
        ErrorKind::NotFound => error.hint("it may have been vacuumed, or the table copied in part"),
        ErrorKind::Corrupt => error.hint("the file is damaged or cut short, so restore it from a copy"),
        _ => error,
    };
    error.context(format!("cannot read {location}"))
}
