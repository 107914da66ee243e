//! The files that sampled rows would make, laid out by the real split tree.

use arrow::array::ArrayRef;
use skipping_core::backend::DataFile;
use skipping_core::error::Result;
use table_io::write::ROW_GROUP_ROWS;
use zorder::{RowTargets, SplitTree};

use super::sample::{GroupSample, MIN_ROW_GROUP_ROWS, Sketch};
use crate::rewrite::ClusteringSpec;

/// A simulated file has at least this many sampled rows, even if that makes it larger than a real one.
const MIN_FILE_ROWS: u64 = 16;
/// The most sampled rows that a tree is built from. The others show where its files really reach.
const MAX_TREE_ROWS: usize = 1 << 17;

/// Some of a group's rows, and the files that they are to make.
pub(super) struct Simulation<'a> {
    group: &'a GroupSample,
    sampled_rows: Vec<u32>,
    /// The real rows that they stand for.
    rows: f64,
    row_bytes: f64,
    file_rows: u64,
}

impl<'a> Simulation<'a> {
    /// All of a group, with rows of the size that they have.
    pub(super) fn of(group: &'a GroupSample) -> Self {
        Self::roughly(group, group.len)
    }

    /// The same, going by at most this many sampled rows.
    pub(super) fn roughly(group: &'a GroupSample, count: usize) -> Self {
        Self::of_rows(group, thinned(0..group.len as u32, count))
    }

    fn of_rows(group: &'a GroupSample, sampled_rows: Vec<u32>) -> Self {
        let row_bytes = group.bytes as f64 / group.rows as f64;
        Self { group, sampled_rows, rows: group.rows as f64, row_bytes, file_rows: group.file_rows }
    }

    /// The rows of some of its files alone.
    pub(super) fn of_files(group: &'a GroupSample, files: &[&Sketch]) -> Self {
        let sampled_rows: Vec<u32> = files.iter().flat_map(|file| &file.sampled_rows).copied().collect();
        let bytes: u64 = files.iter().map(|own| own.file.bytes).sum();
        let as_whole_group = Self::of_rows(group, sampled_rows);
        Self { rows: (bytes as f64 / as_whole_group.row_bytes).max(1.0), ..as_whole_group }
    }

    /// The same, where a clustered row takes `row_bytes`.
    pub(super) fn with_row_bytes(self, spec: &ClusteringSpec, row_bytes: f64) -> Self {
        Self { row_bytes, file_rows: spec.sizing.rows_of(row_bytes), ..self }
    }

    pub(super) fn files(&self, spec: &ClusteringSpec) -> Result<Vec<Sketch>> {
        if self.sampled_rows.is_empty() {
            return Ok(Vec::new());
        }
        let tree_rows = thinned(self.sampled_rows.iter().copied(), MAX_TREE_ROWS);
        let sampled = |rows: u64| (rows as f64 * tree_rows.len() as f64 / self.rows).round() as u64;
        let file_rows = sampled(self.file_rows).max(MIN_FILE_ROWS);
        // A cell stands for a row group.
        let cell_rows = sampled(ROW_GROUP_ROWS as u64).max(MIN_ROW_GROUP_ROWS as u64);
        let sample = spec.sample(1.0, usize::MAX);
        sample.offer(&self.keys(spec, &tree_rows)?, 0)?;
        let tree = SplitTree::build(sample, RowTargets { file_rows, max_file_rows: None, cell_rows })?;

        let mut cells = vec![Vec::new(); tree.cells()];
        // Ties go by position, so each row gets the position of the tree's rows next to it.
        let rows_for_each = self.sampled_rows.len().div_ceil(tree_rows.len());
        for offset in 0..rows_for_each {
            let rows: Vec<u32> = self.sampled_rows.iter().copied().skip(offset).step_by(rows_for_each).collect();
            for (cell, row) in tree.route(&self.keys(spec, &rows)?, 0)?.into_iter().zip(rows) {
                cells[cell as usize].push(row);
            }
        }

        let sketch = |cells: &[Vec<u32>]| {
            let row_groups: Vec<&[u32]> = cells.iter().map(Vec::as_slice).filter(|rows| !rows.is_empty()).collect();
            let share = row_groups.iter().map(|rows| rows.len()).sum::<usize>() as f64 / self.sampled_rows.len() as f64;
            let file = DataFile {
                partition: self.group.partition.clone(),
                rows: Some((share * self.rows).ceil() as u64),
                bytes: (share * self.rows * self.row_bytes) as u64,
                ..DataFile::default()
            };
            (!row_groups.is_empty()).then(|| self.group.sketch(file, &row_groups))
        };
        Ok(tree.files().iter().filter_map(|own| sketch(&cells[own.clone()])).collect())
    }

    /// Queries need the values themselves. For even cuts, their order is enough.
    fn keys(&self, spec: &ClusteringSpec, rows: &[u32]) -> Result<Vec<ArrayRef>> {
        let columns = spec.tree_columns().iter().filter_map(|&id| self.group.column(id));
        match spec.fitted {
            Some(_) => columns.map(|column| column.values_of_rows(rows)).collect(),
            None => Ok(columns.map(|column| column.ranks_of_rows(rows)).collect()),
        }
    }
}

/// Every so many of the rows, from the first on. They are a random choice already, so no pattern in the data meets that.
fn thinned(rows: impl ExactSizeIterator<Item = u32>, most: usize) -> Vec<u32> {
    let step = rows.len().div_ceil(most.max(1)).max(1);
    rows.step_by(step).collect()
}
