//! A uniform sample of key rows, and the ranks that it gives to values.

use std::sync::{Mutex, PoisonError};

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::filter;

use crate::Result;
use crate::keys::KeyColumn;

/// What ranking one sampled value costs, on top of the value itself.
const RANKING_BYTES: usize = 64;

/// A uniform sample of the key columns, filled from any number of threads.
///
/// Every row has a *position*: a number of the caller's choice that is unique and grows in input
/// order. Whether a row is kept depends on its position alone, so the order of offers is irrelevant.
pub struct Sample {
    max_bytes: usize,
    state: Mutex<State>,
}

struct State {
    threshold: u64,
    rows_offered: u64,
    bytes: usize,
    chunks: Vec<Chunk>,
}

struct Chunk {
    keys: Vec<ArrayRef>,
    positions: Vec<u64>,
}

impl Sample {
    /// A sample that keeps about `rate` of the rows, and thins itself to stay under `max_bytes`.
    pub fn new(rate: f64, max_bytes: usize) -> Self {
        let threshold = (rate * u64::MAX as f64) as u64;
        Self { max_bytes, state: Mutex::new(State { threshold, rows_offered: 0, bytes: 0, chunks: Vec::new() }) }
    }

    /// Offers rows whose positions count up from `first_position`.
    pub fn offer(&self, keys: &[ArrayRef], first_position: u64) -> Result<()> {
        let rows = keys.first().map_or(0, |key| key.len()) as u64;
        let offered = Chunk { keys: keys.to_vec(), positions: (first_position..first_position + rows).collect() };
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = offered.thinned(state.threshold)?;
        state.rows_offered += rows;
        state.bytes += kept.bytes();
        state.chunks.push(kept);
        while state.bytes > self.max_bytes && state.threshold > 0 {
            state.threshold /= 2;
            state.chunks = state.chunks.iter().map(|chunk| chunk.thinned(state.threshold)).collect::<Result<_>>()?;
            state.bytes = state.chunks.iter().map(Chunk::bytes).sum();
        }
        Ok(())
    }

    pub(crate) fn rank(self) -> Result<Ranked> {
        let State { rows_offered, mut chunks, .. } = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        chunks.sort_by_key(|chunk| chunk.positions.first().copied());
        let positions = chunks.iter().flat_map(|chunk| &chunk.positions).copied().collect();
        let columns = KeyColumn::concatenated(&chunks.into_iter().map(|chunk| chunk.keys).collect::<Vec<_>>())?;
        Ok(Ranked { keys: columns.into_iter().map(RankedKey::new).collect(), positions, rows_offered })
    }
}

impl Chunk {
    fn thinned(&self, threshold: u64) -> Result<Self> {
        let keeps = |position: &u64| scramble(*position) <= threshold;
        let mask = BooleanArray::from(self.positions.iter().map(keeps).collect::<Vec<_>>());
        Ok(Self {
            keys: self.keys.iter().map(|key| filter(key, &mask)).collect::<Result<_>>()?,
            positions: mask.values().set_indices().map(|row| self.positions[row]).collect(),
        })
    }

    fn bytes(&self) -> usize {
        let values = |key: &ArrayRef| key.to_data().get_slice_memory_size().unwrap_or(0);
        self.keys.iter().map(|key| values(key) + RANKING_BYTES * key.len()).sum()
    }
}

/// The SplitMix64 output function: consecutive inputs give unrelated outputs.
pub(crate) fn scramble(value: u64) -> u64 {
    let value = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// A finished sample, whose rows are in input order.
pub(crate) struct Ranked {
    pub(crate) keys: Vec<RankedKey>,
    pub(crate) positions: Vec<u64>,
    pub(crate) rows_offered: u64,
}

pub(crate) struct RankedKey {
    pub(crate) values: KeyColumn,
    sorted_rows: Vec<u32>,
    /// For each row, how many sampled values are smaller.
    pub(crate) ranks: Vec<u32>,
    /// For each rank in use, how many sampled values are smaller or equal.
    pub(crate) run_ends: Vec<u32>,
}

impl RankedKey {
    fn new(values: KeyColumn) -> Self {
        let mut sorted_rows: Vec<u32> = (0..values.len() as u32).collect();
        values.sort(&mut sorted_rows);
        let (mut ranks, mut run_ends) = (vec![0; values.len()], vec![0; values.len()]);
        let mut rank = 0;
        for run in sorted_rows.chunk_by(|&a, &b| values.compare(a, &values, b).is_eq()) {
            for &row in run {
                ranks[row as usize] = rank;
            }
            run_ends[rank as usize] = rank + run.len() as u32;
            rank += run.len() as u32;
        }
        Self { values, sorted_rows, ranks, run_ends }
    }

    /// The middle of the ranks that any value would share with its equals in the sample.
    pub(crate) fn middle_rank(&self, column: &KeyColumn, row: u32) -> f64 {
        let below = self.sorted_rows.partition_point(|&sampled| self.values.compare(sampled, column, row).is_lt());
        let through = self.sorted_rows.partition_point(|&sampled| self.values.compare(sampled, column, row).is_le());
        (below + through) as f64 / 2.0
    }
}
