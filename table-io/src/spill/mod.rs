//! Rows that wait in cells, in memory or on disk, and the copying of rows between batches.

mod cells;
mod gather;
mod pack;

pub use cells::Cells;
pub use gather::gather;

type Result<T> = std::result::Result<T, arrow::error::ArrowError>;

#[cfg(test)]
mod tests;
