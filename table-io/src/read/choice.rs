//! Which rows of a row group are read.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use roaring::RoaringTreemap;

use crate::storage::total_length;

/// Fewer unwanted rows in a row than this are cheaper to decode and drop than to skip.
const MIN_SKIPPED_ROWS: usize = 512;

/// Rows of one row group: the ranges to decode, and which of their rows to keep.
#[derive(Debug, Clone)]
pub struct RowChoice {
    pub(super) group: usize,
    /// Ascending positions in the file.
    pub(super) ranges: Vec<Range<u64>>,
    /// A bit for each row of the ranges. Without it, all are kept.
    pub(super) mask: Option<BooleanBuffer>,
}

impl RowChoice {
    pub(super) fn new(group: usize, ranges: Vec<Range<u64>>) -> Self {
        Self { group, ranges, mask: None }
    }

    /// The number of rows.
    pub fn count(&self) -> u64 {
        self.mask.as_ref().map_or_else(|| self.decoded_count(), |mask| mask.count_set_bits() as u64)
    }

    /// The number of rows in the ranges.
    pub(super) fn decoded_count(&self) -> u64 {
        total_length(&self.ranges)
    }

    /// Which of these rows of the ranges are kept.
    pub(super) fn mask_of(&self, first: usize, rows: usize) -> BooleanBuffer {
        self.mask.as_ref().map_or_else(|| BooleanBuffer::new_set(rows), |mask| mask.slice(first, rows))
    }

    /// The position of each row.
    pub(super) fn positions(&self) -> impl Iterator<Item = u64> {
        let decoded = self.ranges.iter().cloned().flatten().enumerate();
        let kept = decoded.filter(|(place, _)| self.mask.as_ref().is_none_or(|mask| mask.value(*place)));
        kept.map(|(_, position)| position)
    }

    /// The choice with another mask over the same ranges, which then shrink to fit it.
    pub(super) fn with_mask(&self, mask: &BooleanBuffer) -> Self {
        let mut ranges = Vec::new();
        let mut kept = BooleanBufferBuilder::new(0);
        let mut rows_before = 0;
        for range in &self.ranges {
            let bits = mask.slice(rows_before, (range.end - range.start) as usize);
            rows_before += bits.len();
            for stretch in stretches(&bits) {
                ranges.push(range.start + stretch.start as u64..range.start + stretch.end as u64);
                kept.append_buffer(&bits.slice(stretch.start, stretch.len()));
            }
        }
        let kept = kept.finish();
        Self { group: self.group, ranges, mask: (kept.count_set_bits() < kept.len()).then_some(kept) }
    }

    /// The rows among these positions, of a choice that has no mask yet.
    pub(super) fn within(&self, positions: &Range<u64>) -> Self {
        debug_assert!(self.mask.is_none());
        let inside = self.ranges.iter().map(|range| range.start.max(positions.start)..range.end.min(positions.end));
        Self::new(self.group, inside.filter(|range| !range.is_empty()).collect())
    }

    pub(super) fn without(&self, deleted: &RoaringTreemap) -> Self {
        let mut mask = BooleanBufferBuilder::new(0);
        mask.append_buffer(&self.mask_of(0, self.decoded_count() as usize));
        let mut rows_before = 0;
        for range in &self.ranges {
            let mut positions = deleted.iter();
            positions.advance_to(range.start);
            let from_start = positions.skip_while(|&position| position < range.start);
            for position in from_start.take_while(|&position| position < range.end) {
                mask.set_bit((rows_before + position - range.start) as usize, false);
            }
            rows_before += range.end - range.start;
        }
        self.with_mask(&mask.finish())
    }

    /// At most this many rows, from the front.
    pub(super) fn first(&self, rows: u64) -> Self {
        if rows >= self.count() {
            return self.clone();
        }
        let decoded =
            self.mask.as_ref().and_then(|mask| mask.set_indices().nth(rows as usize)).unwrap_or(rows as usize);
        let mut left = decoded as u64;
        let shorten = |range: &Range<u64>| {
            let length = left.min(range.end - range.start);
            left -= length;
            (length > 0).then(|| range.start..range.start + length)
        };
        let ranges = self.ranges.iter().filter_map(shorten).collect();
        Self { group: self.group, ranges, mask: self.mask.as_ref().map(|mask| mask.slice(0, decoded)) }
    }
}

/// Ranges that hold all set bits, and start and end with one.
fn stretches(bits: &BooleanBuffer) -> Vec<Range<usize>> {
    let mut stretches: Vec<Range<usize>> = Vec::new();
    for (number, word) in bits.bit_chunks().iter_padded().enumerate().filter(|(_, word)| *word != 0) {
        let start = 64 * number + word.trailing_zeros() as usize;
        let end = 64 * (number + 1) - word.leading_zeros() as usize;
        match stretches.last_mut() {
            Some(last) if start - last.end < MIN_SKIPPED_ROWS => last.end = end,
            _ => stretches.push(start..end),
        }
    }
    stretches
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn narrowing_keeps_exactly_the_rows_that_are_left() {
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..200 {
            let mut choice = RowChoice::new(0, vec![1003..4000, 4001..4002, 7777..12_345]);
            let mut expected: Vec<u64> = choice.positions().collect();
            for _ in 0..3 {
                let deleted_share = [0.0, 0.01, 0.5, 0.998, 1.0][random.random_range(0..5)];
                let deleted: RoaringTreemap = (0..13_000).filter(|_| random.random_bool(deleted_share)).collect();
                let limit = random.random_range(0..2 * expected.len() + 1);
                choice = choice.without(&deleted).first(limit as u64);
                expected.retain(|&position| !deleted.contains(position));
                expected.truncate(limit);
                assert_eq!(choice.positions().collect::<Vec<_>>(), expected);
                assert_eq!(choice.count(), expected.len() as u64);
            }
        }
    }

    #[test]
    fn long_gaps_are_skipped_and_short_ones_masked() {
        let mask: BooleanBuffer = (0..10_000).map(|row| [5, 9, 8000].contains(&row)).collect();
        assert_eq!(RowChoice::new(0, vec![100..10_100]).with_mask(&mask).ranges, [105..110, 8100..8101]);
    }
}
