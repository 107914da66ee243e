//! One sampled column, with each row's place in sorted order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take;
use skipping_core::error::Result;
use skipping_core::stats::{ColumnStats, Detail};
use skipping_core::value::{Value, values_of};

pub(super) const MAX_PREFIX_LENGTH: usize = 256;
const PREFIX_LENGTHS: [usize; 4] = [32, 64, 128, MAX_PREFIX_LENGTH];

/// Rows without a place among the sorted values. Every real rank is below both.
const NULL_RANK: u32 = u32::MAX;
const NAN_RANK: u32 = u32::MAX - 1;

pub(super) struct SampledColumn {
    values: ArrayRef,
    /// The rows that are neither null nor NaN, by ascending value. An index into it is a *place*.
    sorted_rows: Vec<u32>,
    /// For each row, the middle of the places that have its value. Rows of 7, 5, 7, 7 get 2, 0, 2, 2.
    rank_of_row: Vec<u32>,
    /// The first place of each distinct value.
    pub(super) run_starts: Vec<u32>,
    /// How many other sampled rows have the value of a random row: 1.5 for 7, 5, 7, 7.
    pub(super) mean_duplicates: f64,
    pub(super) mean_length: usize,
    /// The length of its bounds.
    prefix: usize,
}

impl SampledColumn {
    pub(super) fn new(values: ArrayRef, detail: Option<Detail>) -> Self {
        let mut rank_of_row = vec![NULL_RANK; values.len()];
        let mut sorted = Vec::with_capacity(values.len());
        for (row, value) in values_of(&values).enumerate() {
            match value {
                Some(value) if value.is_nan() => rank_of_row[row] = NAN_RANK,
                Some(value) => sorted.push((value, row as u32)),
                None => {}
            }
        }
        sorted.sort_unstable_by(|a, b| a.0.compare(&b.0));

        let mut run_starts = Vec::new();
        let mut start = 0;
        let mut pairs = 0;
        for run in sorted.chunk_by(|a, b| a.0.compare(&b.0).is_eq()) {
            for &(_, row) in run {
                rank_of_row[row as usize] = (start + run.len() / 2) as u32;
            }
            run_starts.push(start as u32);
            start += run.len();
            pairs += run.len() * (run.len() - 1);
        }
        let count = sorted.len().max(1);
        Self {
            mean_duplicates: pairs as f64 / count as f64,
            mean_length: sorted.iter().map(|(value, _)| value.as_bytes().len()).sum::<usize>() / count,
            prefix: if let Some(Detail::Bounds { prefix: Some(length) }) = detail { length } else { usize::MAX },
            sorted_rows: sorted.iter().map(|&(_, row)| row).collect(),
            values,
            rank_of_row,
            run_starts,
        }
    }

    /// The number of places.
    pub(super) fn len(&self) -> usize {
        self.sorted_rows.len()
    }

    pub(super) fn has_nulls(&self) -> bool {
        self.values.null_count() > 0
    }

    /// The value at a place, or the greatest past the end. `None` without values.
    pub(super) fn value_at(&self, place: usize) -> Option<Value> {
        self.value_of(*self.sorted_rows.get(place).or(self.sorted_rows.last())?)
    }

    fn value_of(&self, row: u32) -> Option<Value> {
        values_of(&self.values.slice(row as usize, 1)).next()?
    }

    pub(super) fn place_of_row(&self, row: usize) -> Option<usize> {
        (self.rank_of_row[row] < NAN_RANK).then(|| self.rank_of_row[row] as usize)
    }

    /// The places for which `order`, which ascends with the values, gives `Equal`.
    pub(super) fn places(&self, order: impl Fn(&Value) -> std::cmp::Ordering) -> Range<usize> {
        let order_of = |&row: &u32| self.value_of(row).map_or(std::cmp::Ordering::Less, |value| order(&value));
        let start = self.sorted_rows.partition_point(|row| order_of(row).is_lt());
        start..self.sorted_rows.partition_point(|row| order_of(row).is_le()).max(start)
    }

    /// A range of `width` of the values, with `place` lying `along` the way through it; both are from 0 to 1.
    pub(super) fn around(&self, place: usize, width: f64, along: f64) -> Option<[Value; 2]> {
        let last = self.len().checked_sub(1)?;
        let span = (width * last as f64) as usize;
        let start = place.saturating_sub((span as f64 * along) as usize).min(last - span);
        Some([self.value_at(start)?, self.value_at(start + span)?])
    }

    /// The length that a string's bounds need to tell most of its quantiles apart, if theirs does not.
    pub(super) fn prefix_needed(&self) -> Option<usize> {
        let places = (0..self.len()).step_by(self.len() / 256 + 1);
        let quantiles: Vec<Value> = places.filter_map(|place| self.value_at(place)).collect();
        let pairs_told_apart = |length: usize| {
            quantiles.windows(2).filter(|pair| pair[0].prefix(length) != pair[1].prefix(length)).count()
        };
        let is_enough = |length: &usize| 2 * pairs_told_apart(*length) >= pairs_told_apart(usize::MAX);
        if is_enough(&self.prefix) { None } else { PREFIX_LENGTHS.into_iter().find(is_enough) }
    }

    pub(super) fn values_of_rows(&self, rows: &[u32]) -> Result<ArrayRef> {
        Ok(take(&self.values, &UInt32Array::from(rows.to_vec()), None)?)
    }

    /// Numbers in the order of these rows' values, which are quicker to cut than strings.
    pub(super) fn ranks_of_rows(&self, rows: &[u32]) -> ArrayRef {
        let rank = |&row: &u32| Some(self.rank_of_row[row as usize]).filter(|&rank| rank != NULL_RANK).map(i64::from);
        Arc::new(rows.iter().map(rank).collect::<Int64Array>())
    }

    /// The statistics of a file in which each of these sampled rows stands for `scale` rows.
    pub(super) fn stats_of(&self, rows: &[u32], scale: f64) -> ColumnStats {
        let mut low = NULL_RANK;
        let mut high = 0;
        let mut nulls = 0u32;
        let mut nans = 0u32;
        for &row in rows {
            match self.rank_of_row[row as usize] {
                NULL_RANK => nulls += 1,
                NAN_RANK => nans += 1,
                rank => {
                    low = low.min(rank);
                    high = high.max(rank);
                }
            }
        }
        // The rows that were not sampled reach about one gap further on each side. 11 rows over 100 ranks are 10
        // apart, so at a scale of 10 the margin is 9 ranks. At a scale of 1 it is 0.
        let mean_gap = f64::from(high.saturating_sub(low)) / (rows.len() as f64 - 1.0).max(1.0);
        let margin = (mean_gap * (1.0 - 1.0 / scale)).round() as usize;
        let has_values = low != NULL_RANK;
        let value_at = |place: usize| if has_values { self.value_at(place) } else { None };
        let scaled = |count: u32| (f64::from(count) * scale).round() as u64;
        ColumnStats {
            min: value_at((low as usize).saturating_sub(margin)).map(|min| min.prefix(self.prefix)),
            max: value_at(high as usize + margin).and_then(|max| max.shortened_upper_bound(self.prefix)),
            null_count: Some(scaled(nulls)),
            nan_count: self.values.data_type().is_floating().then(|| scaled(nulls + nans) - scaled(nulls)),
        }
    }
}
