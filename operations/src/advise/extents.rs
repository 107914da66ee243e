//! Where a column's values lie over the whole table. A sample is of single partitions, and so sees only a part of
//! a column that goes with the partitioning, such as a time.

use skipping_core::backend::{DataFile, FileFacts, TableInfo};
use skipping_core::predicate::Facts;
use skipping_core::schema::ColumnId;
use skipping_core::value::Value;

/// Past this many files, an even choice of them stands for all.
const MAX_FILES: usize = 4096;

/// The bounds of each file that has any, by their lower end.
pub(super) struct Extents(Vec<[Value; 2]>);

impl Extents {
    pub(super) fn new(table: &TableInfo, files: &[DataFile], column: ColumnId) -> Self {
        let ranges = files.iter().step_by(files.len().div_ceil(MAX_FILES).max(1));
        let ranges = ranges.map(|file| FileFacts::of_file(table, file).range(column));
        let mut known: Vec<[Value; 2]> = ranges.filter_map(|range| Some([range.low?, range.high?])).collect();
        known.sort_by(|a, b| a[0].compare(&b[0]));
        Self(known)
    }

    /// The bounds of at most `count` files from all over the table.
    pub(super) fn some(&self, count: usize) -> impl Iterator<Item = &[Value; 2]> {
        self.0.iter().step_by(self.0.len().div_ceil(count).max(1))
    }

    /// Whether there are several files, and few of them have any one value.
    pub(super) fn are_in_order(&self) -> bool {
        let is_in_few_files = |end: &Value| self.share(&[end.clone(), end.clone()]) <= 0.5;
        self.0.len() >= 4 && self.some(16).flatten().all(is_in_few_files)
    }

    /// The share of the files that may have values between these; all, where that is not known.
    pub(super) fn share(&self, [low, high]: &[Value; 2]) -> f64 {
        let overlaps = |bounds: &&[Value; 2]| bounds[0].compare(high).is_le() && bounds[1].compare(low).is_ge();
        match self.0.iter().filter(overlaps).count() {
            0 => 1.0,
            count => count as f64 / self.0.len() as f64,
        }
    }

    /// A range over `width` of the files, with `value` lying `along` the way through it; both are from 0 to 1.
    pub(super) fn around(&self, value: &Value, width: f64, along: f64) -> Option<[Value; 2]> {
        let count = ((width * self.0.len() as f64).round() as usize).clamp(1, self.0.len().max(1));
        let place = self.0.partition_point(|bounds| bounds[0].compare(value).is_lt());
        let start = place.saturating_sub((along * count as f64) as usize).min(self.0.len().checked_sub(count)?);
        let high = self.0[start..start + count].iter().map(|bounds| &bounds[1]).max_by(|a, b| a.compare(b))?;
        Some([self.0[start][0].clone(), high.clone()])
    }
}
