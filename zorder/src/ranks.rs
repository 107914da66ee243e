//! The ranks that a sample gives to the values of one key.

use crate::keys::KeyColumn;

const STRAY_ROWS_ONE_IN: usize = 2000;

/// The sampled values of one key, and their ranks.
///
/// The values 7, 3, 7, 9 have the ranks 1, 0, 1, 3. The run of rank 1 ends at 3.
pub(crate) struct RankedKey {
    pub(crate) values: KeyColumn,
    pub(crate) weight: f64,
    pub(crate) is_float: bool,
    sorted_rows: Vec<u32>,
    /// For a key of bytes, the first rank of each value that is not null.
    distinct_ranks: Vec<u32>,
    /// For each row, how many sampled values are smaller.
    pub(crate) ranks: Vec<u32>,
    /// For each rank in use, how many sampled values are smaller or equal.
    pub(crate) run_ends: Vec<u32>,
}

impl RankedKey {
    pub(crate) fn new(values: KeyColumn, weight: u32, is_float: bool) -> Self {
        let mut sorted_rows: Vec<u32> = (0..values.len() as u32).collect();
        values.sort(&mut sorted_rows);
        let mut ranks = vec![0; values.len()];
        let mut run_ends = vec![0; values.len()];
        let mut distinct_ranks = Vec::new();
        let mut rank = 0;
        for run in sorted_rows.chunk_by(|&a, &b| values.compare(a, &values, b).is_eq()) {
            for &row in run {
                ranks[row as usize] = rank;
            }
            run_ends[rank as usize] = rank + run.len() as u32;
            distinct_ranks.extend(values.bytes_at(run[0]).map(|_| rank));
            rank += run.len() as u32;
        }
        Self { values, weight: weight.into(), is_float, sorted_rows, distinct_ranks, ranks, run_ends }
    }

    /// The [coordinate](crate::reads) of a sampled row.
    pub(crate) fn coordinate(&self, row: u32) -> f64 {
        let among_distinct =
            || self.distinct_ranks.binary_search(&self.ranks[row as usize]).map_or(f64::NAN, |place| place as f64);
        self.values.number_at(row, self.is_float).unwrap_or_else(among_distinct)
    }

    /// The same for a row of any column of this key.
    pub(crate) fn coordinate_in(&self, column: &KeyColumn, row: u32) -> f64 {
        let of_bytes = || column.bytes_at(row).map_or(f64::NAN, |bytes| self.coordinate_of_bytes(bytes));
        column.number_at(row, self.is_float).unwrap_or_else(of_bytes)
    }

    /// A string that was not sampled lies halfway between its neighbours.
    pub(crate) fn coordinate_of_bytes(&self, bytes: &[u8]) -> f64 {
        let order = |&rank: &u32| self.values.bytes_at(self.sorted_rows[rank as usize]).cmp(&Some(bytes));
        self.distinct_ranks.binary_search_by(order).map_or_else(|next| next as f64 - 0.5, |place| place as f64)
    }

    /// The greatest coordinate, but for a few rows that may be dated far ahead by mistake.
    pub(crate) fn newest(&self) -> f64 {
        let ordinary_row = self.sorted_rows.iter().rev().nth(self.sorted_rows.len() / STRAY_ROWS_ONE_IN);
        ordinary_row.map_or(f64::NAN, |&row| self.coordinate(row))
    }

    /// The middle of the ranks that any value would share with its equals in the sample.
    pub(crate) fn middle_rank(&self, column: &KeyColumn, row: u32) -> f64 {
        let below = self.sorted_rows.partition_point(|&sampled| self.values.compare(sampled, column, row).is_lt());
        let through = self.sorted_rows.partition_point(|&sampled| self.values.compare(sampled, column, row).is_le());
        (below + through) as f64 / 2.0
    }
}
