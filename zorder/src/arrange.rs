//! The order of rows inside one cell: the same splitting, with cuts at exact block sizes.

use arrow::array::ArrayRef;

use crate::Result;
use crate::fitted::{CutSearch, Parts, Points, some_of};
use crate::keys::KeyColumn;
use crate::split::{left_share, widest};
use crate::tree::MAX_FITTED_DEPTH;
use crate::tree::SplitTree;

/// The rows that a cut for the queries is judged on, for each block that it leads to.
const POINTS_PER_BLOCK: usize = 128;

/// A batch's number, and a row in it.
pub type Place = (u32, u32);

impl SplitTree {
    /// Orders the rows of one cell, given the key columns of each of its chunks.
    ///
    /// `blocks` are nested block sizes from large to small, such as a row group and a page: each
    /// block of the result covers a box of its own. Rows in the smallest block keep their input
    /// order, which keeps whatever made the other columns compress. One key gives a stable sort.
    pub fn arrange(&self, chunks: &[Vec<ArrayRef>], blocks: &[usize]) -> Result<Vec<Place>> {
        let keys = KeyColumn::concatenated(chunks)?;
        let mut rows: Vec<u32> = (0..keys.first().map_or(0, KeyColumn::len) as u32).collect();
        match keys.as_slice() {
            [only] => only.sort(&mut rows),
            _ => self.divide(&keys, &mut rows, blocks),
        }
        let places_in = |(chunk, keys): (u32, &Vec<ArrayRef>)| {
            let row_count = keys.first().map_or(0, |key| key.len()) as u32;
            (0..row_count).map(move |row| (chunk, row))
        };
        let origins: Vec<Place> = (0..).zip(chunks).flat_map(places_in).collect();
        Ok(rows.iter().map(|&row| origins[row as usize]).collect())
    }

    /// `rows` ascend, and still do within each block afterwards.
    fn divide(&self, keys: &[KeyColumn], rows: &mut [u32], blocks: &[usize]) {
        let Some((&block, smaller)) = blocks.split_first() else { return };
        let parts = rows.len().div_ceil(block.max(1));
        if parts <= 1 {
            return self.divide(keys, rows, smaller);
        }
        let (key, left_parts) = self.cut_for_queries(keys, rows, block.max(1)).unwrap_or_else(|| {
            let widths: Vec<f64> = (0..keys.len()).map(|key| self.rank_range(key, &keys[key], rows)).collect();
            (widest(&widths), left_share(&widths, parts))
        });
        let left_rows = left_parts * block.max(1);
        keys[key].select(rows, left_rows);
        let (left, right) = rows.split_at_mut(left_rows);
        self.divide(keys, left, blocks);
        self.divide(keys, right, blocks);
    }

    /// The key to cut and the parts that go left, if the sample's queries gain by any cut.
    fn cut_for_queries(&self, keys: &[KeyColumn], rows: &[u32], block: usize) -> Option<(usize, usize)> {
        let parts = rows.len().div_ceil(block);
        let reads = self.sample.reads.as_ref().filter(|_| parts <= MAX_FITTED_DEPTH)?;
        let ranked = self.sample.keys.get(..keys.len())?;
        let judged_rows = some_of(rows, POINTS_PER_BLOCK * parts);
        let points = Points::new(keys.len(), &judged_rows, |key, row| ranked[key].coordinate_in(&keys[key], row));
        // Blocks have exact sizes, so a cut cannot move to the edge of a run.
        let blocks = Parts { count: parts, share: block as f64 / rows.len() as f64, left_of: &|_| None };
        CutSearch::run(reads, &points, blocks).map(|choice| (choice.key, choice.left_parts))
    }

    /// Zero only if the rows agree on the key, even where the sample is too coarse to tell them apart.
    fn rank_range(&self, key: usize, column: &KeyColumn, rows: &[u32]) -> f64 {
        match column.extremes(rows).zip(self.sample.keys.get(key)) {
            Some(((low, high), ranked)) if column.compare(low, column, high).is_ne() => {
                ranked.weight * (ranked.middle_rank(column, high) - ranked.middle_rank(column, low) + 1.0)
            }
            _ => 0.0,
        }
    }
}
