//! Z-order clustering of Arrow rows, with cuts on cell borders.
//!
//! Interleaving key bits and cutting the curve every N rows gives files that span a jump of the
//! curve, and so a huge bounding box. This crate cuts the key space instead. From a [`Sample`], a
//! [`SplitTree`] splits the rows at a quantile of one key, then splits each side on the key with the
//! widest remaining rank range, until a cell is one file. Walking the leaves in order is a Z-order
//! walk over a grid fitted to the data, and the cells' boxes do not overlap.
//!
//! Given a [`Demand`], the tree instead takes each cut that saves those queries most rows.
//!
//! No global sort is needed:
//!
//! 1. offer the key columns to a [`Sample`], and build the [`SplitTree`];
//! 2. [`SplitTree::route`] each row to its cell, and keep each cell's rows together, in memory or on disk;
//! 3. [`SplitTree::arrange`] each cell on its own, which carries on splitting for row groups and pages.
//!
//! ```
//! use std::sync::Arc;
//! use arrow::array::{ArrayRef, Int64Array};
//! use zorder::{Sample, RowTargets, SplitTree};
//!
//! let x: ArrayRef = Arc::new(Int64Array::from_iter_values((0..400).map(|i| i % 20)));
//! let y: ArrayRef = Arc::new(Int64Array::from_iter_values((0..400).map(|i| i / 20)));
//! let keys = [x, y];
//! let sample = Sample::new(1.0, usize::MAX);
//! sample.offer(&keys, 0)?;
//! let tree = SplitTree::build(sample, RowTargets { file_rows: 100, max_file_rows: None, cell_rows: 100 })?;
//! let cells = tree.route(&keys, 0)?;
//! assert_eq!(tree.files().len(), 4);
//! assert_eq!(cells.iter().filter(|&&cell| cell == 0).count(), 100);
//! # Ok::<(), arrow::error::ArrowError>(())
//! ```

mod arrange;
mod demand;
mod fitted;
mod keys;
mod quality;
mod ranks;
mod reads;
mod sample;
mod split;
mod tree;

pub use arrange::Place;
pub use demand::{Demand, KeyTest, KeyValue, Pattern, Spans, Zone};
pub use quality::overlap_depth;
pub use sample::Sample;
pub use tree::{RowTargets, SplitTree};

type Result<T> = std::result::Result<T, arrow::error::ArrowError>;

#[cfg(test)]
mod tests;
