//! Sampled rows of the filtered columns, as ranks, and the files that they would make under some order.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use skipping_core::backend::{DataFile, Partition};
use skipping_core::error::Result;
use skipping_core::properties::Selection;
use skipping_core::schema::ColumnId;
use skipping_core::stats::{ColumnStats, Detail, FileStats};
use skipping_core::value::{Value, values_of};
use table_io::read::{FilePart, FileSet, ReadRequest, Reader};
use table_io::resources::Resources;
use table_io::source::DynBackend;
use zorder::{RowTargets, Sample, SplitTree};

use crate::rewrite::{ClusteringSpec, Group, GroupSource, PART_POSITION_BITS, ResourceBudget, Rewriter};

/// Over all groups: the rows kept, and the parts of about 16 MiB whose filtered columns are read.
const SAMPLE_ROWS: usize = 1 << 19;
const SAMPLE_PARTS: usize = 512;

/// Only the most filtered columns are sampled. The others get statistics, and are taken to skip nothing.
const MAX_COLUMNS: usize = 32;

/// A simulated file has at least this many sampled rows, even if that makes it larger than a real one.
const MIN_FILE_ROWS: u64 = 16;

pub(super) const MAX_PREFIX_LENGTH: usize = 256;
const PREFIX_LENGTHS: [usize; 4] = [32, 64, 128, MAX_PREFIX_LENGTH];

/// Rows without a place among the sorted values. Every real rank is below both.
const NULL_RANK: u32 = u32::MAX;
const NAN_RANK: u32 = u32::MAX - 1;

/// A sample of the files that would be clustered together.
pub(super) struct GroupSample {
    partition: Partition,
    /// The live rows and the bytes of all its files.
    rows: u64,
    pub(super) bytes: u64,
    /// The rows of a clustered file.
    file_rows: u64,
    columns: BTreeMap<ColumnId, Ranks>,
    /// The sampled rows' numbers in random order, so that any prefix is a smaller sample.
    shuffled: Vec<u32>,
    /// The files that rows were sampled from, with the statistics of those rows.
    pub(super) files: Vec<DataFile>,
    /// Its place among the groups that were asked for, and how many like it it stands for.
    pub(super) place: usize,
    pub(super) weight: f64,
}

/// One sampled column, with each row's value replaced by its place in sorted order.
struct Ranks {
    /// The values that are neither null nor NaN, ascending.
    sorted: Vec<Value>,
    /// For each row, the middle of the places in `sorted` that have its value. Rows of 7, 5, 7, 7 get 2, 0, 2, 2.
    rank_of_row: Vec<u32>,
    distinct: usize,
    /// How many other sampled rows have the value of a random row: 1.5 for 7, 5, 7, 7.
    mean_duplicates: f64,
    is_float: bool,
    /// The length of its bounds.
    prefix: usize,
}

impl Ranks {
    fn new(array: &ArrayRef, detail: Option<Detail>) -> Self {
        let mut rank_of_row = vec![NULL_RANK; array.len()];
        let mut values = Vec::new();
        for (row, value) in values_of(array).enumerate() {
            match value {
                Some(value) if value.is_nan() => rank_of_row[row] = NAN_RANK,
                Some(value) => values.push((value, row)),
                None => {}
            }
        }
        values.sort_unstable_by(|a, b| a.0.compare(&b.0));
        let mut start = 0;
        let mut distinct = 0;
        let mut pairs = 0;
        for run in values.chunk_by(|a, b| a.0.compare(&b.0).is_eq()) {
            for (_, row) in run.iter() {
                rank_of_row[*row] = (start + run.len() / 2) as u32;
            }
            start += run.len();
            distinct += 1;
            pairs += run.len() * (run.len() - 1);
        }
        let mean_duplicates = pairs as f64 / values.len().max(1) as f64;
        let is_float = array.data_type().is_floating();
        let prefix = if let Some(Detail::Bounds { prefix: Some(length) }) = detail { length } else { usize::MAX };
        let sorted = values.into_iter().map(|(value, _)| value).collect();
        Self { prefix, sorted, rank_of_row, distinct, mean_duplicates, is_float }
    }

    /// The statistics of a file in which each of these sampled rows stands for `scale` rows.
    fn stats_of(&self, rows: &[u32], scale: f64) -> ColumnStats {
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
        let value_at = |place: usize| has_values.then(|| &self.sorted[place.min(self.sorted.len() - 1)]);
        let scaled = |count: u32| (f64::from(count) * scale).round() as u64;
        ColumnStats {
            min: value_at((low as usize).saturating_sub(margin)).map(|min| min.prefix(self.prefix)),
            max: value_at(high as usize + margin).and_then(|max| max.shortened_upper_bound(self.prefix)),
            null_count: Some(scaled(nulls)),
            nan_count: self.is_float.then(|| scaled(nulls + nans) - scaled(nulls)),
        }
    }
}

impl GroupSample {
    /// Samples groups, each of which has a weight. Those without live rows are left out.
    pub(super) fn draw(
        table: &DynBackend,
        resources: &Resources,
        groups: &[(&Group, f64)],
        columns: &[ColumnId],
        selection: &Selection,
        spec: &ClusteringSpec,
    ) -> Result<Vec<Self>> {
        let columns = columns.iter().take(MAX_COLUMNS).chain(&spec.keys).map(|&id| (id, selection.detail(id)));
        let columns: BTreeMap<_, _> = columns.collect();
        let rewriter = Rewriter::new(table, resources, spec)?;
        resources.progress.begin("Sampling", None);
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let mut samples = Vec::new();
        for (place, &(group, weight)) in groups.iter().enumerate() {
            let Some(sample) = Self::draw_one(table, resources, group, &columns, groups.len())? else { continue };
            let source = GroupSource::new(&rewriter, FileSet::new(&group.files), ResourceBudget::all(resources));
            let file_rows = source.first_guess(sample.rows)?.targets.file_rows;
            samples.push(Self { file_rows, place, weight, ..sample });
        }
        Ok(samples)
    }

    fn draw_one(
        table: &DynBackend,
        resources: &Resources,
        group: &Group,
        columns: &BTreeMap<ColumnId, Option<Detail>>,
        group_count: usize,
    ) -> Result<Option<Self>> {
        let info = table.info();
        let reader = Reader::new(table, resources);
        let fields = info.schema.project(&columns.keys().copied().collect());
        // A group of 1,000 parts, as one of 8 groups, may read 64: so it reads every 16th.
        let stride = FilePart::of(&group.files).count().div_ceil(SAMPLE_PARTS / group_count);
        let parts: Vec<FilePart> = FilePart::of(&group.files).step_by(stride).collect();
        let known_rows: Option<u64> = group.files.iter().map(|file| file.live_rows().or(file.rows)).sum();
        let rate = known_rows.map_or(1.0, |rows| (SAMPLE_ROWS / group_count * stride) as f64 / rows as f64);
        let sample = Sample::new(rate, resources.memory.for_cells() / group_count);
        let file_of_part: Vec<&DataFile> = parts.iter().map(|part| part.file).collect();
        let request = ReadRequest { fields: &fields, ..ReadRequest::default() };
        let lanes = resources.pool.threads();
        let parts = reader.load(lanes, parts.into_iter().map(|part| (part, request)));
        let rows_read = resources.pool.map(lanes, parts.zip(0u64..), |(part, number)| {
            let mut position = number << PART_POSITION_BITS;
            part.read(&mut |batch| {
                let values = columns.keys().map(|&id| info.schema[id].values_in(&batch)).collect::<Result<Vec<_>>>()?;
                sample.offer(&values, position)?;
                position += batch.num_rows() as u64;
                resources.progress.advance(batch.num_rows());
                Ok(())
            })
        })?;
        let (arrays, positions) = sample.rows()?;
        drop(sample);
        if positions.is_empty() {
            return Ok(None);
        }
        let rank = |((&id, &detail), array)| Ok((id, Ranks::new(&array, detail)));
        let ranks = resources.pool.map(resources.pool.threads(), columns.iter().zip(arrays), rank)?;
        let rows = match known_rows {
            Some(rows) if stride > 1 => rows,
            _ => rows_read.iter().sum::<u64>() * stride as u64,
        };
        let mut drawn = Self {
            partition: group.partition.clone(),
            rows,
            bytes: group.bytes(),
            file_rows: u64::MAX,
            columns: ranks.into_iter().collect(),
            shuffled: (0..positions.len() as u32).collect(),
            files: Vec::new(),
            place: 0,
            weight: 1.0,
        };
        drawn.files = drawn.sampled_files(&file_of_part, &positions);
        drawn.shuffled.shuffle(&mut StdRng::seed_from_u64(0));
        Ok(Some(drawn))
    }

    /// Each file that rows came from, with their statistics. It relies on a file's rows being adjacent, as they are
    /// until they are shuffled.
    fn sampled_files(&self, file_of_part: &[&DataFile], positions: &[u64]) -> Vec<DataFile> {
        let file_of_row = |row: &u32| file_of_part[(positions[*row as usize] >> PART_POSITION_BITS) as usize];
        let with_sampled_stats = |rows: &[u32]| {
            let file = file_of_row(&rows[0]);
            DataFile { stats: self.stats_of(rows, file.rows), ..file.clone() }
        };
        let rows_by_file = self.shuffled.chunk_by(|a, b| std::ptr::eq(file_of_row(a), file_of_row(b)));
        rows_by_file.map(with_sampled_stats).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.shuffled.len()
    }

    pub(super) fn distinct(&self, column: ColumnId) -> usize {
        self.columns.get(&column).map_or(0, |ranks| ranks.distinct)
    }

    pub(super) fn mean_length(&self, column: ColumnId) -> usize {
        let values = self.columns.get(&column).map_or(&[][..], |ranks| &ranks.sorted);
        values.iter().map(|value| value.as_bytes().len()).sum::<usize>() / values.len().max(1)
    }

    /// The length that a string's bounds need to tell most of its quantiles apart, if theirs does not.
    pub(super) fn prefix_needed(&self, column: ColumnId) -> Option<usize> {
        let Ranks { sorted, prefix, .. } = self.columns.get(&column)?;
        let quantiles: Vec<&Value> = sorted.iter().step_by(sorted.len() / 256 + 1).collect();
        let pairs_told_apart = |length: usize| {
            quantiles.windows(2).filter(|pair| pair[0].prefix(length) != pair[1].prefix(length)).count()
        };
        let is_enough = |length: &usize| 2 * pairs_told_apart(*length) >= pairs_told_apart(usize::MAX);
        if is_enough(prefix) { None } else { PREFIX_LENGTHS.into_iter().find(is_enough) }
    }

    /// The share of all rows that have the value of a random row.
    pub(super) fn frequency(&self, column: ColumnId) -> f64 {
        self.columns
            .get(&column)
            .map_or(1.0, |ranks| ranks.mean_duplicates / self.len() as f64 + 1.0 / self.rows as f64)
    }

    /// The share of row groups of `group_rows` that hold a value, if its rows are scattered. A value in 2 rows is in
    /// 1 - 0.9² = 19% of row groups that each hold a tenth of all rows.
    pub(super) fn presence(&self, column: ColumnId, group_rows: u64) -> f64 {
        let share_of_rows = group_rows.min(self.file_rows).min(self.rows) as f64 / self.rows as f64;
        let rows_with_value = self.frequency(column) * self.rows as f64;
        1.0 - (1.0 - share_of_rows).powf(rows_with_value)
    }

    /// A range of `width` of the values, with this row's `along` the way through it; both are from 0 to 1.
    /// For a row without a value, one that far through all values stands in.
    pub(super) fn around(&self, column: ColumnId, row: usize, width: f64, along: f64) -> Option<[Value; 2]> {
        let Ranks { sorted, rank_of_row, .. } = self.columns.get(&column)?;
        let last = sorted.len().checked_sub(1)?;
        let rank = if rank_of_row[row] < NAN_RANK { rank_of_row[row] as usize } else { (along * last as f64) as usize };
        let span = (width * last as f64) as usize;
        let start = rank.saturating_sub((span as f64 * along) as usize).min(last - span);
        Some([start, start + span].map(|place| sorted[place].clone()))
    }

    pub(super) fn expected_files(&self) -> usize {
        self.rows.div_ceil(self.file_rows) as usize
    }

    /// The files that the group would be clustered into if rows kept their size, going by at most `max_sampled_rows`.
    pub(super) fn roughly_clustered(&self, spec: &ClusteringSpec, max_sampled_rows: usize) -> Vec<DataFile> {
        self.cut_into_files(spec, self.bytes as f64 / self.rows as f64, self.file_rows, max_sampled_rows)
    }

    /// The files that the group would be clustered into, where a clustered row takes `row_bytes`.
    pub(super) fn clustered(&self, spec: &ClusteringSpec, row_bytes: f64) -> Vec<DataFile> {
        self.cut_into_files(spec, row_bytes, spec.sizing.rows_of(row_bytes), usize::MAX)
    }

    fn cut_into_files(
        &self,
        spec: &ClusteringSpec,
        row_bytes: f64,
        file_rows: u64,
        max_sampled_rows: usize,
    ) -> Vec<DataFile> {
        let mut rows = self.shuffled[..max_sampled_rows.min(self.len())].to_vec();
        rows.sort_unstable();
        let scale = self.rows as f64 / rows.len() as f64;
        let rank_array = |ranks: &Ranks| {
            let rank = |&row: &u32| match ranks.rank_of_row[row as usize] {
                NULL_RANK => None,
                rank => Some(i64::from(rank)),
            };
            Arc::new(rows.iter().map(rank).collect::<Int64Array>()) as ArrayRef
        };
        let keys: Vec<ArrayRef> = spec.keys.iter().filter_map(|id| self.columns.get(id)).map(rank_array).collect();
        let sampled_file_rows = ((file_rows as f64 / scale).round() as u64).max(MIN_FILE_ROWS);
        let sample = Sample::new(1.0, usize::MAX).weighted(&spec.weights);
        // Cells have no limit of their own, so each is one file.
        let targets = RowTargets { file_rows: sampled_file_rows, max_file_rows: None, cell_rows: u64::MAX };
        let cells = sample.offer(&keys, 0).and_then(|()| SplitTree::build(sample, targets)?.route(&keys, 0));
        // Rows that could not be routed, as without keys, make one file.
        let cell_of_each_row = cells.unwrap_or_default().into_iter().chain(std::iter::repeat(0));
        let mut rows_by_cell = BTreeMap::<u32, Vec<u32>>::new();
        for (cell, &row) in cell_of_each_row.zip(&rows) {
            rows_by_cell.entry(cell).or_default().push(row);
        }
        let simulated_file = |rows: Vec<u32>| {
            let count = (rows.len() as f64 * scale).round() as u64;
            DataFile {
                partition: self.partition.clone(),
                stats: self.stats_of(&rows, Some(count)),
                rows: Some(count),
                bytes: (count as f64 * row_bytes) as u64,
                ..DataFile::default()
            }
        };
        rows_by_cell.into_values().map(simulated_file).collect()
    }

    /// The statistics of a file of `count` rows, of which these were sampled.
    fn stats_of(&self, rows: &[u32], count: Option<u64>) -> FileStats {
        let scale = count.map_or(1.0, |count| count as f64 / rows.len() as f64).max(1.0);
        self.columns.iter().map(|(&id, ranks)| (id, ranks.stats_of(rows, scale))).collect()
    }
}
