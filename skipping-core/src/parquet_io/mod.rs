//! The one Parquet reader and writer.

mod calendar;
mod conform;
mod deletes;
mod encode;
mod fetch;
mod file;
mod layout;
mod output;
mod prune;
mod reader;

pub(crate) use calendar::Calendar;
pub(crate) use conform::{Conversion, Origin};
pub use deletes::read_position_deletes;
pub(crate) use file::{batch_rows, reader_metadata};
pub(crate) use layout::{PAGE_ROWS, ROW_GROUP_ROWS};
pub(crate) use output::{Cube, Output, RollingWriter, Sizing};
pub(crate) use reader::{Part, Reader, Request};

/// The bytes of a batch's own rows, even where it is a slice of a larger one.
pub(crate) fn batch_bytes(batch: &arrow::array::RecordBatch) -> usize {
    let bytes = |column: &arrow::array::ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size())
    };
    batch.columns().iter().map(bytes).sum()
}
