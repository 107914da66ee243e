//! Which files a scan reads, and how their rows become its batches.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::error::Result;
use skipping_core::predicate::{Filter, Verdict};
use skipping_core::schema::{ColumnId, Field, arrow_schema};
use table_io::read::{FilePart, PartRead, ReadRequest, Reader};
use table_io::resources::{Resources, Sink};
use table_io::source::DynBackend;

use super::ScanOptions;
use crate::listing::{bind, judge, matching_files, total_rows};
use crate::workload::record::{self, Reading};

/// A thread is idle once it is this far ahead of the part before its own, so it is about a whole part.
const BATCHES_AHEAD: usize = 32;

pub(super) struct ReadPlan {
    filter: Option<Arc<Filter>>,
    /// False if no statistic is trusted.
    skips: bool,
    pub(super) limit: u64,
    /// The files that may match, oldest first.
    pub(super) files: Vec<DataFile>,
    pub(super) files_total: u64,
    columns: Vec<ColumnId>,
    pub(super) schema: SchemaRef,
}

impl ReadPlan {
    pub(super) fn new(table: &DynBackend, resources: &Resources, options: &ScanOptions) -> Result<Self> {
        let info = table.info();
        let columns = output_columns(info, &options.columns)?;
        let filter = bind(info, options.filter.as_ref())?;
        if let Some(filter) = &filter {
            filter.require_known()?;
        }
        let skips = !options.no_skipping;
        let pruning = if skips { filter.as_ref() } else { None };
        let (files, files_total) = matching_files(table, resources, pruning)?;
        let output = |&id: &ColumnId| {
            let column = &info.schema[id];
            Field { name: column.path.join("."), nullable: column.nullable, ..column.field.clone() }
        };
        let schema = arrow_schema(&columns.iter().map(output).collect::<Vec<_>>());
        Ok(Self { filter, skips, limit: options.limit.unwrap_or(u64::MAX), files, files_total, columns, schema })
    }

    /// The same rows in batches that have only a length.
    pub(super) fn without_columns(self) -> Self {
        Self { columns: Vec::new(), schema: arrow_schema(&[]), ..self }
    }

    /// Records the read, given the rows that it gave if it ran to its end.
    pub(super) fn record(&self, table: &DynBackend, resources: &Resources, rows: Option<u64>) {
        let is_count_of_all = self.filter.is_none() && self.columns.is_empty();
        if is_count_of_all {
            return;
        }
        let selectivity = match (rows, total_rows(&self.files)) {
            (Some(rows), Some(rows_kept)) if rows < self.limit && self.filter.is_some() => {
                // The skipped files are taken to be as large as the kept ones: 10 of 1,000 rows in 2 of 8 files is 0.25%.
                let scale = self.files_total as f64 / self.files.len().max(1) as f64;
                Some(rows as f64 / (rows_kept as f64 * scale).max(1.0))
            }
            _ => None,
        };
        let has_limit = self.limit < u64::MAX;
        let reading = Reading { filter: self.filter.as_deref(), selectivity, has_limit, files_total: self.files_total };
        record::note(table, resources, reading);
    }

    /// The first files, up to the one at which the limit is sure to be reached.
    pub(super) fn files_within_limit(&self, table: &TableInfo) -> &[DataFile] {
        if self.limit == u64::MAX {
            return &self.files;
        }
        let mut rows_known = 0;
        let reaches_limit = |file: &DataFile| {
            rows_known += self.known_matches(table, file).unwrap_or(0);
            rows_known >= self.limit
        };
        self.files.iter().position(reaches_limit).map_or(&self.files, |last| &self.files[..=last])
    }

    /// How many rows of a file match, if its metadata tells.
    pub(super) fn known_matches(&self, table: &TableInfo, file: &DataFile) -> Option<u64> {
        if self.skips && self.filter_for(table, file).is_none() { file.live_rows() } else { None }
    }

    /// The filter that a file's rows must pass, unless its statistics show that they all do.
    fn filter_for(&self, table: &TableInfo, file: &DataFile) -> Option<&Filter> {
        let filter = self.filter.as_deref()?;
        let all_match = self.skips && judge(table, Some(filter), file) == Verdict::All;
        if all_match { None } else { Some(filter) }
    }

    /// Gives the first `limit` matching rows of these parts of the plan's files, in order.
    pub(super) fn run<'a>(
        &self,
        table: &DynBackend,
        resources: &Resources,
        parts: impl Iterator<Item = FilePart<'a>> + Send,
        limit: u64,
        sink: Sink,
    ) -> Result<()> {
        if limit == 0 {
            return Ok(());
        }
        let schema = &table.info().schema;
        let reader = Reader::new(table, resources);
        // The reader prunes by the filter that it is given, so without skipping the rows are filtered here.
        let own_filter = if self.skips { None } else { self.filter.as_deref() };
        let filter_columns = own_filter.iter().flat_map(|filter| filter.columns());
        let fields = schema.project(&filter_columns.chain(&self.columns).copied().collect());
        let request = ReadRequest {
            fields: &fields,
            limit: (limit < u64::MAX && own_filter.is_none()).then_some(limit),
            shares_row_groups: true,
            ..ReadRequest::default()
        };
        let requests = parts.map(|part| {
            let filter = if self.skips { self.filter_for(table.info(), part.file) } else { None };
            (part, ReadRequest { filter, ..request })
        });
        let produce = |part: PartRead, sink: Sink| {
            let project = &mut |mut batch: RecordBatch| {
                if let Some(filter) = own_filter {
                    batch = filter_record_batch(&batch, &filter.matches(&batch)?)?;
                }
                let arrays = self.columns.iter().map(|&id| schema[id].values_in(&batch)).collect::<Result<_>>()?;
                let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                sink(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &rows)?)
            };
            part.read(project).map(drop)
        };
        let lanes = resources.pool.threads();
        resources.pool.in_order(lanes, BATCHES_AHEAD, reader.load(lanes, requests), produce, |batches| {
            let outcome = give_first_rows(batches, limit, sink);
            reader.abandon();
            outcome
        })
    }
}

fn give_first_rows(batches: &mut dyn Iterator<Item = Result<RecordBatch>>, limit: u64, sink: Sink) -> Result<()> {
    let mut left = limit;
    while left > 0
        && let Some(batch) = batches.next()
    {
        let batch = batch?;
        let rows = left.min(batch.num_rows() as u64);
        left -= rows;
        if rows > 0 {
            sink(batch.slice(0, rows as usize))?;
        }
    }
    Ok(())
}

fn output_columns(table: &TableInfo, names: &[String]) -> Result<Vec<ColumnId>> {
    if names.is_empty() {
        return Ok((0..table.schema.columns().len()).filter(|&id| table.schema[id].path.len() == 1).collect());
    }
    names.iter().map(|name| table.schema.find_named(name)).collect()
}
