//! Sampled rows of the filtered columns, for the files that would be clustered together.

use std::collections::BTreeMap;

use skipping_core::backend::{DataFile, Partition};
use skipping_core::error::Result;
use skipping_core::properties::Selection;
use skipping_core::schema::ColumnId;
use skipping_core::stats::{Detail, FileStats};
use table_io::read::{FilePart, FileSet, ReadRequest, Reader};
use table_io::resources::Resources;
use table_io::source::DynBackend;
use table_io::write::ROW_GROUP_ROWS;
use zorder::Sample;

use super::column::SampledColumn;
use crate::rewrite::{ClusteringSpec, Group, GroupSource, PART_POSITION_BITS, ResourceBudget, Rewriter};

/// Over all groups: the rows kept, and the parts of about 16 MiB whose filtered columns are read.
const SAMPLE_ROWS: usize = 1 << 19;
const SAMPLE_PARTS: usize = 512;
/// Only the most filtered columns are sampled. The others get statistics, and are taken to skip nothing.
const MAX_COLUMNS: usize = 32;
/// A row group is judged on at least this many sampled rows, even if that makes it larger than a real one.
pub(super) const MIN_ROW_GROUP_ROWS: usize = 256;

/// A sample of the files that would be clustered together.
pub(super) struct GroupSample {
    pub(super) partition: Partition,
    /// The live rows, the bytes and the number of all its files.
    pub(super) rows: u64,
    pub(super) bytes: u64,
    pub(super) file_count: usize,
    /// The rows of a clustered file.
    pub(super) file_rows: u64,
    /// The sampled rows, which are numbered in the order of the files.
    pub(super) len: usize,
    columns: BTreeMap<ColumnId, SampledColumn>,
    /// The files that rows were sampled from.
    pub(super) files: Vec<Sketch>,
    /// Its place among the groups that were asked for, and how many like it it stands for.
    pub(super) place: usize,
    pub(super) weight: f64,
}

/// A real or simulated file, with the statistics of its sampled rows.
#[derive(Clone)]
pub(super) struct Sketch {
    pub(super) file: DataFile,
    /// Empty if it has just one.
    pub(super) row_groups: Vec<DataFile>,
    pub(super) sampled_rows: Vec<u32>,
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
        let columns = columns.iter().take(MAX_COLUMNS).chain(spec.tree_columns()).map(|&id| (id, selection.detail(id)));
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
        let rank = |((&id, &detail), array)| Ok((id, SampledColumn::new(array, detail)));
        let ranks = resources.pool.map(resources.pool.threads(), columns.iter().zip(arrays), rank)?;
        let rows = match known_rows {
            Some(rows) if stride > 1 => rows,
            _ => rows_read.iter().sum::<u64>() * stride as u64,
        };
        let mut drawn = Self {
            partition: group.partition.clone(),
            rows,
            bytes: group.bytes(),
            file_count: group.files.len(),
            file_rows: u64::MAX,
            columns: ranks.into_iter().collect(),
            len: positions.len(),
            files: Vec::new(),
            place: 0,
            weight: 1.0,
        };
        drawn.files = drawn.sampled_files(&file_of_part, &positions);
        Ok(Some(drawn))
    }

    /// Another writer's row groups are taken to be as small as ours, which errs toward leaving its order alone.
    fn sampled_files(&self, file_of_part: &[&DataFile], positions: &[u64]) -> Vec<Sketch> {
        let file_of_row = |row: &u32| file_of_part[(positions[*row as usize] >> PART_POSITION_BITS) as usize];
        let sketch = |rows: &[u32]| {
            let file = file_of_row(&rows[0]);
            let row_group_count = file.rows.unwrap_or(0).div_ceil(ROW_GROUP_ROWS as u64).max(1) as usize;
            let row_groups = rows.chunks(rows.len().div_ceil(row_group_count).max(MIN_ROW_GROUP_ROWS));
            self.sketch(file.clone(), &row_groups.collect::<Vec<_>>())
        };
        let rows: Vec<u32> = (0..self.len as u32).collect();
        rows.chunk_by(|a, b| std::ptr::eq(file_of_row(a), file_of_row(b))).map(sketch).collect()
    }

    /// A file with the statistics of the sampled rows of its row groups.
    pub(super) fn sketch(&self, file: DataFile, row_groups: &[&[u32]]) -> Sketch {
        let sampled_rows = row_groups.concat();
        let row_group = |rows: &&[u32]| {
            let share = rows.len() as f64 / sampled_rows.len() as f64;
            let count = file.rows.map(|count| (count as f64 * share).round() as u64);
            let bytes = (file.bytes as f64 * share) as u64;
            let stats = self.stats_of(rows, count);
            DataFile { partition: self.partition.clone(), stats, rows: count, bytes, ..DataFile::default() }
        };
        let row_groups = if row_groups.len() > 1 { row_groups.iter().map(row_group).collect() } else { Vec::new() };
        Sketch { file: DataFile { stats: self.stats_of(&sampled_rows, file.rows), ..file }, row_groups, sampled_rows }
    }

    /// The statistics of a file of `count` rows, of which these were sampled.
    fn stats_of(&self, rows: &[u32], count: Option<u64>) -> FileStats {
        let scale = count.map_or(1.0, |count| count as f64 / rows.len() as f64).max(1.0);
        self.columns.iter().map(|(&id, column)| (id, column.stats_of(rows, scale))).collect()
    }

    pub(super) fn column(&self, column: ColumnId) -> Option<&SampledColumn> {
        self.columns.get(&column)
    }

    pub(super) fn distinct(&self, column: ColumnId) -> usize {
        self.column(column).map_or(0, |column| column.run_starts.len())
    }

    /// The share of all rows that have the value of a random row.
    pub(super) fn frequency(&self, column: ColumnId) -> f64 {
        self.column(column).map_or(1.0, |column| column.mean_duplicates / self.len as f64 + 1.0 / self.rows as f64)
    }

    /// The share of row groups of `group_rows` that hold a value, if its rows are scattered. A value in 2 rows is in
    /// 1 - 0.9² = 19% of row groups that each hold a tenth of all rows.
    pub(super) fn presence(&self, column: ColumnId, group_rows: u64) -> f64 {
        let share_of_rows = group_rows.min(self.file_rows).min(self.rows) as f64 / self.rows as f64;
        let rows_with_value = self.frequency(column) * self.rows as f64;
        1.0 - (1.0 - share_of_rows).powf(rows_with_value)
    }

    pub(super) fn expected_files(&self) -> usize {
        self.rows.div_ceil(self.file_rows) as usize
    }
}
