//! A uniform sample of key rows.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, filter};
use arrow::datatypes::UInt64Type;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::Result;
use crate::demand::Demand;
use crate::keys::KeyColumn;
use crate::ranks::RankedKey;
use crate::reads::Reads;

/// What ranking one sampled value costs, on top of the value itself.
const RANKING_BYTES: usize = 64;

/// A uniform sample of the key columns, filled from any number of threads.
///
/// Every row has a *position*: a number of the caller's choice that is unique and grows in input
/// order. Whether a row is kept depends on its position alone, so the order of offers is irrelevant.
pub struct Sample {
    max_bytes: usize,
    weights: Vec<u32>,
    demand: Option<Demand>,
    state: Mutex<SampleState>,
}

/// The rows kept so far.
struct SampleState {
    /// A row is kept if its scrambled position is at most this: a quarter of `u64::MAX` keeps a quarter of the rows.
    threshold: u64,
    rows_offered: u64,
    bytes: usize,
    chunks: Vec<Chunk>,
}

/// Some rows of every key, with their positions.
struct Chunk {
    keys: Vec<ArrayRef>,
    positions: Vec<u64>,
}

impl Sample {
    /// A sample that keeps about `rate` of the rows, and thins itself to stay under `max_bytes`.
    pub fn new(rate: f64, max_bytes: usize) -> Self {
        let threshold = (rate * u64::MAX as f64) as u64;
        Self {
            max_bytes,
            weights: Vec::new(),
            demand: None,
            state: Mutex::new(SampleState { threshold, rows_offered: 0, bytes: 0, chunks: Vec::new() }),
        }
    }

    /// Has a tree cut each key this many times as finely as one of weight 1, which is the default.
    pub fn weighted(self, weights: &[u32]) -> Self {
        Self { weights: weights.to_vec(), ..self }
    }

    /// Has a tree choose its cuts by what they save these queries, wherever they save any.
    pub fn fitted_to(self, demand: Option<Demand>) -> Self {
        Self { demand, ..self }
    }

    /// Offers rows whose positions count up from `first_position`.
    pub fn offer(&self, keys: &[ArrayRef], first_position: u64) -> Result<()> {
        let rows = keys.first().map_or(0, |key| key.len()) as u64;
        let offered = Chunk { keys: keys.to_vec(), positions: (first_position..first_position + rows).collect() };
        // Most rows are dropped outside the lock. The threshold only ever falls.
        let threshold = self.state().threshold;
        self.add(offered.thinned(threshold)?, rows, threshold)
    }

    /// The sample for [`Self::merge`]: its rows offered, its threshold, and its rows as an Arrow stream.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let (keys, positions) = self.rows()?;
        let state = self.state();
        let mut bytes = [state.rows_offered, state.threshold].map(u64::to_le_bytes).concat();
        let positions: ArrayRef = Arc::new(UInt64Array::from(positions));
        let columns = std::iter::once(positions).chain(keys);
        let named_columns = columns.enumerate().map(|(place, column)| (place.to_string(), column));
        let rows = RecordBatch::try_from_iter(named_columns)?;
        StreamWriter::try_new(&mut bytes, rows.schema_ref())?.write(&rows)?;
        Ok(bytes)
    }

    /// Adds a sample of other positions. The two are thinned to one rate.
    pub fn merge(&self, bytes: &[u8]) -> Result<()> {
        let cut_short = || ArrowError::IpcError("a sample is cut short".into());
        let (rows_offered, rest) = bytes.split_first_chunk().ok_or_else(cut_short)?;
        let (threshold, stream) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let rows_offered = u64::from_le_bytes(*rows_offered);
        let threshold = u64::from_le_bytes(*threshold);
        for rows in StreamReader::try_new(stream, None)? {
            if let [positions, keys @ ..] = rows?.columns()
                && !keys.is_empty()
                && let Some(positions) = positions.as_primitive_opt::<UInt64Type>()
            {
                let chunk = Chunk { keys: keys.to_vec(), positions: positions.values().to_vec() };
                self.add(chunk, rows_offered, threshold)?;
            }
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, SampleState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `chunk` is what `threshold` left of `rows` rows.
    fn add(&self, chunk: Chunk, rows: u64, threshold: u64) -> Result<()> {
        let mut state = self.state();
        if threshold < state.threshold {
            state.thin(threshold)?;
        }
        let kept = chunk.thinned(state.threshold)?;
        state.rows_offered += rows;
        state.bytes += kept.bytes();
        state.chunks.push(kept);
        while state.bytes > self.max_bytes && state.threshold > 0 {
            let half = state.threshold / 2;
            state.thin(half)?;
        }
        Ok(())
    }

    /// The sampled rows of each key, and their positions, which ascend. There are no keys if nothing was offered.
    pub fn rows(&self) -> Result<(Vec<ArrayRef>, Vec<u64>)> {
        let chunks = &mut self.state().chunks;
        chunks.sort_by_key(|chunk| chunk.positions.first().copied());
        let key_count = chunks.first().map_or(0, |chunk| chunk.keys.len());
        let mut keys = Vec::new();
        for key in 0..key_count {
            let arrays: Vec<_> = chunks.iter().map(|chunk| chunk.keys[key].as_ref()).collect();
            keys.push(concat(&arrays)?);
        }
        let positions = chunks.iter().flat_map(|chunk| &chunk.positions).copied().collect();
        Ok((keys, positions))
    }

    pub(crate) fn rank(self) -> Result<RankedSample> {
        let (keys, positions) = self.rows()?;
        let SampleState { rows_offered, .. } = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        let weights = self.weights.into_iter().chain(std::iter::repeat(1));
        let mut ranked_keys = Vec::new();
        for (key, weight) in keys.iter().zip(weights) {
            ranked_keys.push(RankedKey::new(KeyColumn::new(key)?, weight, key.data_type().is_floating()));
        }
        let reads = self.demand.map(|demand| Reads::new(demand, &ranked_keys));
        Ok(RankedSample { keys: ranked_keys, positions, rows_offered, reads })
    }
}

impl SampleState {
    fn thin(&mut self, threshold: u64) -> Result<()> {
        self.chunks = self.chunks.iter().map(|chunk| chunk.thinned(threshold)).collect::<Result<_>>()?;
        self.threshold = threshold;
        self.bytes = self.chunks.iter().map(Chunk::bytes).sum();
        Ok(())
    }
}

impl Chunk {
    fn thinned(&self, threshold: u64) -> Result<Self> {
        let keeps = |row: usize| scramble(self.positions[row]) <= threshold;
        let mask = BooleanArray::from(BooleanBuffer::collect_bool(self.positions.len(), keeps));
        Ok(Self {
            keys: self.keys.iter().map(|key| filter(key, &mask)).collect::<Result<_>>()?,
            positions: mask.values().set_indices().map(|row| self.positions[row]).collect(),
        })
    }

    fn bytes(&self) -> usize {
        let value_bytes = |key: &ArrayRef| key.to_data().get_slice_memory_size().unwrap_or(0);
        self.keys.iter().map(|key| value_bytes(key) + RANKING_BYTES * key.len()).sum()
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
pub(crate) struct RankedSample {
    pub(crate) keys: Vec<RankedKey>,
    pub(crate) positions: Vec<u64>,
    pub(crate) rows_offered: u64,
    pub(crate) reads: Option<Reads>,
}

impl RankedSample {
    /// The share of the offered rows that were kept.
    pub(crate) fn rate(&self) -> f64 {
        self.positions.len().max(1) as f64 / self.rows_offered.max(1) as f64
    }
}
