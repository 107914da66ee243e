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
use table_io::read::{FilePart, ReadRequest, Reader};
use table_io::resources::Resources;
use table_io::source::DynBackend;
use zorder::{RowTargets, Sample, SplitTree};

use crate::rewrite::{ClusteringSpec, Group, GroupSource, ResourceBudget, Rewriter};

/// Over all groups: the rows kept, and the parts of about 16 MiB whose filtered columns are read.
const SAMPLE_ROWS: usize = 1 << 19;
const SAMPLE_PARTS: usize = 512;

/// Only the most filtered columns are sampled. The others get statistics, and are taken to skip nothing.
const MAX_COLUMNS: usize = 32;

/// A simulated file has at least this many sampled rows, even if that makes it larger than a real one.
const MIN_FILE_ROWS: u64 = 16;

pub(super) const MAX_PREFIX_LENGTH: usize = 256;
const PREFIX_LENGTHS: [usize; 4] = [32, 64, 128, MAX_PREFIX_LENGTH];

const NULL: u32 = u32::MAX;
const NAN: u32 = u32::MAX - 1;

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

struct Ranks {
    /// The values that are neither null nor NaN, ascending.
    sorted: Vec<Value>,
    /// For each row, the middle of the places in `sorted` that have its value.
    of_row: Vec<u32>,
    distinct: usize,
    /// How many other sampled rows have the value of a random row.
    twins: f64,
    is_float: bool,
    /// The length of its bounds.
    prefix: usize,
}

impl Ranks {
    fn new(array: &ArrayRef, detail: Option<Detail>) -> Self {
        let mut of_row = vec![NULL; array.len()];
        let mut values = Vec::new();
        for (row, value) in values_of(array).enumerate() {
            match value {
                Some(value) if value.is_nan() => of_row[row] = NAN,
                value => values.extend(value.map(|value| (value, row))),
            }
        }
        values.sort_unstable_by(|a, b| a.0.compare(&b.0));
        let mut start = 0;
        let mut distinct = 0;
        let mut pairs = 0;
        for run in values.chunk_by(|a, b| a.0.compare(&b.0).is_eq()) {
            for (_, row) in run.iter() {
                of_row[*row] = (start + run.len() / 2) as u32;
            }
            start += run.len();
            distinct += 1;
            pairs += run.len() * (run.len() - 1);
        }
        let twins = pairs as f64 / values.len().max(1) as f64;
        let is_float = array.data_type().is_floating();
        let prefix = if let Some(Detail::Bounds { prefix: Some(length) }) = detail { length } else { usize::MAX };
        Self { prefix, sorted: values.into_iter().map(|(value, _)| value).collect(), of_row, distinct, twins, is_float }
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
        let drawn = groups.iter().enumerate().map(|(place, &(group, weight))| {
            let Some(sampled) = Self::draw_one(table, resources, group, &columns, groups.len())? else {
                return Ok(None);
            };
            let (shape, _) =
                GroupSource::new(&rewriter, &group.files, ResourceBudget::all(resources)).shape(sampled.rows)?;
            Ok(Some(Self { file_rows: shape.file_rows, place, weight, ..sampled }))
        });
        drawn.filter_map(Result::transpose).collect()
    }

    fn draw_one(
        table: &DynBackend,
        resources: &Resources,
        group: &Group,
        columns: &BTreeMap<ColumnId, Option<Detail>>,
        groups: usize,
    ) -> Result<Option<Self>> {
        let info = table.info();
        let reader = Reader::new(table, resources);
        let fields = info.schema.project(&columns.keys().copied().collect());
        let stride = FilePart::of(&group.files).count().div_ceil(SAMPLE_PARTS / groups);
        let parts: Vec<FilePart> = FilePart::of(&group.files).step_by(stride).collect();
        let known_rows: Option<u64> = group.files.iter().map(|file| file.live_rows().or(file.rows)).sum();
        let rate = known_rows.map_or(1.0, |rows| (SAMPLE_ROWS / groups * stride) as f64 / rows as f64);
        let sample = Sample::new(rate, resources.memory.for_cells() / groups);
        let owners: Vec<&DataFile> = parts.iter().map(|part| part.file).collect();
        let read = resources.pool.map(resources.pool.threads(), parts.into_iter().zip(0u64..), |(part, number)| {
            let mut position = number << 36;
            reader.read(&part, ReadRequest { fields: &fields, ..ReadRequest::default() }, &mut |batch| {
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
        let mut sampled = Self {
            partition: group.partition.clone(),
            rows: match known_rows {
                Some(rows) if stride > 1 => rows,
                _ => read.iter().sum::<u64>() * stride as u64,
            },
            bytes: group.bytes(),
            file_rows: u64::MAX,
            columns: ranks.into_iter().collect(),
            shuffled: (0..positions.len() as u32).collect(),
            files: Vec::new(),
            place: 0,
            weight: 1.0,
        };
        let owner = |row: &u32| owners[(positions[*row as usize] >> 36) as usize];
        let file = |rows: &[u32]| {
            let own = owner(&rows[0]);
            DataFile { stats: sampled.stats_of(rows, own.rows), ..own.clone() }
        };
        sampled.files = sampled.shuffled.chunk_by(|a, b| std::ptr::eq(owner(a), owner(b))).map(file).collect();
        sampled.shuffled.shuffle(&mut StdRng::seed_from_u64(0));
        Ok(Some(sampled))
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
        let apart = |length: usize| {
            quantiles.windows(2).filter(|pair| pair[0].prefix(length) != pair[1].prefix(length)).count()
        };
        let is_enough = |length: &usize| 2 * apart(*length) >= apart(usize::MAX);
        if is_enough(prefix) { None } else { PREFIX_LENGTHS.into_iter().find(is_enough) }
    }

    /// The share of all rows that have the value of a random row.
    pub(super) fn frequency(&self, column: ColumnId) -> f64 {
        self.columns.get(&column).map_or(1.0, |ranks| ranks.twins / self.len() as f64 + 1.0 / self.rows as f64)
    }

    /// The share of row groups of `group_rows` that hold a value, if its rows are scattered.
    pub(super) fn presence(&self, column: ColumnId, group_rows: u64) -> f64 {
        let share_of_rows = group_rows.min(self.file_rows).min(self.rows) as f64 / self.rows as f64;
        1.0 - (1.0 - share_of_rows).powf(self.frequency(column) * self.rows as f64)
    }

    /// A range of `width` of the values, with this row's `along` the way through it; both are from 0 to 1.
    /// For a row without a value, one that far through all values stands in.
    pub(super) fn around(&self, column: ColumnId, row: usize, width: f64, along: f64) -> Option<[Value; 2]> {
        let Ranks { sorted, of_row, .. } = self.columns.get(&column)?;
        let last = sorted.len().checked_sub(1)?;
        let rank = if of_row[row] < NAN { of_row[row] as usize } else { (along * last as f64) as usize };
        let span = (width * last as f64) as usize;
        let start = rank.saturating_sub((span as f64 * along) as usize).min(last - span);
        Some([start, start + span].map(|place| sorted[place].clone()))
    }

    pub(super) fn expected_files(&self) -> usize {
        self.rows.div_ceil(self.file_rows) as usize
    }

    /// The files that the group would be clustered into if rows kept their size, going by at most `effort` sampled rows.
    pub(super) fn roughly_clustered(&self, spec: &ClusteringSpec, effort: usize) -> Vec<DataFile> {
        self.cut_into_files(spec, self.bytes as f64 / self.rows as f64, self.file_rows, effort)
    }

    /// The files that the group would be clustered into, where a clustered row takes `row_bytes`.
    pub(super) fn clustered(&self, spec: &ClusteringSpec, row_bytes: f64) -> Vec<DataFile> {
        self.cut_into_files(spec, row_bytes, spec.sizing.rows_of(row_bytes), usize::MAX)
    }

    fn cut_into_files(&self, spec: &ClusteringSpec, row_bytes: f64, file_rows: u64, effort: usize) -> Vec<DataFile> {
        let mut rows = self.shuffled[..effort.min(self.len())].to_vec();
        rows.sort_unstable();
        let scale = self.rows as f64 / rows.len() as f64;
        let key = |ranks: &Ranks| {
            let rank = |&row: &u32| Some(ranks.of_row[row as usize]).filter(|&rank| rank != NULL).map(i64::from);
            Arc::new(rows.iter().map(rank).collect::<Int64Array>()) as ArrayRef
        };
        let keys: Vec<ArrayRef> = spec.keys.iter().filter_map(|id| self.columns.get(id)).map(key).collect();
        let file_rows = ((file_rows as f64 / scale).round() as u64).max(MIN_FILE_ROWS);
        let sample = Sample::new(1.0, usize::MAX).weighted(&spec.weights);
        let shape = RowTargets { file_rows, max_file_rows: None, cell_rows: u64::MAX };
        let cells = sample.offer(&keys, 0).and_then(|()| SplitTree::build(sample, shape)?.route(&keys, 0));
        let mut files = BTreeMap::<u32, Vec<u32>>::new();
        for (cell, &row) in cells.unwrap_or_default().into_iter().chain(std::iter::repeat(0)).zip(&rows) {
            files.entry(cell).or_default().push(row);
        }
        let file = |rows: Vec<u32>| {
            let count = (rows.len() as f64 * scale).round() as u64;
            let partition = self.partition.clone();
            let stats = self.stats_of(&rows, Some(count));
            DataFile {
                partition,
                stats,
                rows: Some(count),
                bytes: (count as f64 * row_bytes) as u64,
                ..DataFile::default()
            }
        };
        files.into_values().map(file).collect()
    }

    /// The statistics of a file of `count` rows, of which these were sampled.
    fn stats_of(&self, rows: &[u32], count: Option<u64>) -> FileStats {
        let scale = count.map_or(1.0, |count| count as f64 / rows.len() as f64).max(1.0);
        let stats = |(&id, ranks): (&ColumnId, &Ranks)| {
            let mut low = NULL;
            let mut high = 0;
            let mut nulls = 0u32;
            let mut nans = 0u32;
            for rank in rows.iter().map(|&row| ranks.of_row[row as usize]) {
                match rank {
                    NULL => nulls += 1,
                    NAN => nans += 1,
                    _ => (low, high) = (low.min(rank), high.max(rank)),
                }
            }
            // The rows that were not sampled reach about one gap further on each side.
            let gap = (f64::from(high.saturating_sub(low)) / (rows.len() as f64 - 1.0).max(1.0) * (1.0 - 1.0 / scale))
                .round() as usize;
            let value = |place: usize| (low != NULL).then(|| &ranks.sorted[place.min(ranks.sorted.len() - 1)]);
            let scaled = |sampled: u32| (f64::from(sampled) * scale).round() as u64;
            let stats = ColumnStats {
                min: value((low as usize).saturating_sub(gap)).map(|min| min.prefix(ranks.prefix)),
                max: value(high as usize + gap).and_then(|max| max.shortened_upper_bound(ranks.prefix)),
                null_count: Some(scaled(nulls)),
                nan_count: ranks.is_float.then(|| scaled(nulls + nans) - scaled(nulls)),
            };
            (id, stats)
        };
        self.columns.iter().map(stats).collect()
    }
}
