//! Reading the matching rows, or counting them.

use std::collections::BTreeSet;
use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use futures::{Stream, StreamExt};
use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::predicate::{Filter, Verdict};
use skipping_core::schema::{ColumnId, Field, arrow_schema};
use table_io::read::{FilePart, ReadRequest, Reader};
use table_io::resources::{Resources, Settings, Sink};
use table_io::source::DynBackend;
use table_io::write::export;
use tokio::sync::{mpsc, oneshot};

use crate::listing::{bind, judge, matching_files, total_rows};
use crate::workload::record;

/// What to read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ScanOptions {
    /// A SQL predicate that the rows must match.
    pub filter: Option<String>,
    /// The columns to return, as SQL spells them; all if empty.
    pub columns: Vec<String>,
    /// The most rows to return.
    pub limit: Option<u64>,
    /// Reads and filters every row, trusting no statistic.
    pub no_skipping: bool,
}

impl ScanOptions {
    /// Every column of the rows that match a predicate.
    pub fn matching(predicate: impl Into<String>) -> Self {
        Self { filter: Some(predicate.into()), ..Self::default() }
    }
}

/// A stream of matching rows. Reading starts at the first poll, runs a little ahead, and stops when this is dropped.
pub struct Scan {
    table: Arc<DynBackend>,
    settings: Settings,
    schema: SchemaRef,
    files_total: u64,
    files_kept: u64,
    /// Until it is sent, the scan holds no thread.
    go: Option<oneshot::Sender<()>>,
    batches: mpsc::Receiver<Result<RecordBatch>>,
    /// Whether the reader has said that it is done. If it vanishes without that, rows are missing.
    finished: Arc<std::sync::OnceLock<()>>,
}

impl Scan {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// How many files the scan kept, and how many the table has.
    pub fn files(&self) -> (u64, u64) {
        (self.files_kept, self.files_total)
    }

    /// Reads all rows into memory.
    pub async fn into_batches(self) -> Result<Vec<RecordBatch>> {
        futures::TryStreamExt::try_collect(self).await
    }

    /// Writes all rows as one Parquet file, within the table's memory limit. Gives their number.
    pub async fn write_parquet(mut self, file: impl Write + Send + 'static) -> Result<u64> {
        let table = self.table.clone();
        let settings = self.settings.clone();
        Resources::run(&settings, table.info(), move |resources| {
            let schema = self.schema();
            let batches = std::iter::from_fn(|| resources.io.wait(self.next()));
            export(resources, schema, batches, file)
        })
        .await
    }

    pub(crate) async fn start(table: Arc<DynBackend>, settings: Settings, options: ScanOptions) -> Result<Self> {
        let planner = table.clone();
        let plan = Resources::run(&settings, table.info(), move |resources| {
            let columns = output_columns(planner.info(), &options.columns)?;
            Plan::new(&*planner, resources, &options, columns)
        });
        let plan = plan.await?;
        let ((send, batches), (go, wanted)) = (mpsc::channel(2), oneshot::channel());
        let (schema, finished) = (plan.schema.clone(), Arc::<std::sync::OnceLock<()>>::default());
        let scan = Self {
            table: table.clone(),
            settings: settings.clone(),
            schema,
            files_total: plan.files_total,
            files_kept: plan.files.len() as u64,
            go: Some(go),
            batches,
            finished: finished.clone(),
        };
        let (deliver, info) = (send.clone(), table.info().clone());
        let read = move |resources: &Resources| {
            let unwanted = |_| Error::new(ErrorKind::Cancelled, "the scan was dropped");
            let mut rows = 0;
            let outcome = plan.run(&*table, resources, &mut |batch| {
                rows += batch.num_rows() as u64;
                deliver.blocking_send(Ok(batch)).map_err(unwanted)
            });
            plan.note(&*table, resources, outcome.is_ok().then_some(rows));
            outcome
        };
        tokio::spawn(async move {
            if wanted.await.is_ok()
                && let Err(error) = Resources::run(&settings, &info, read).await
            {
                drop(send.send(Err(error)).await);
            }
            finished.get_or_init(|| ());
        });
        Ok(scan)
    }
}

impl Stream for Scan {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.go.take().map(|go| go.send(()));
        let cut_short = |()| Err(Error::new(ErrorKind::Cancelled, "the runtime stopped before the scan ended"));
        self.batches.poll_recv(context).map(|batch| batch.or_else(|| self.finished.set(()).ok().map(cut_short)))
    }
}

fn output_columns(table: &TableInfo, names: &[String]) -> Result<Vec<ColumnId>> {
    if names.is_empty() {
        return Ok((0..table.schema.columns().len()).filter(|&id| table.schema[id].path.len() == 1).collect());
    }
    names.iter().map(|name| table.schema.find_named(name)).collect()
}

struct Plan {
    filter: Option<Arc<Filter>>,
    skips: bool,
    limit: u64,
    files: Vec<DataFile>,
    files_total: u64,
    columns: Vec<ColumnId>,
    schema: SchemaRef,
}

impl Plan {
    fn new(table: &DynBackend, resources: &Resources, options: &ScanOptions, columns: Vec<ColumnId>) -> Result<Self> {
        let filter = bind(table.info(), options.filter.as_deref())?;
        filter.iter().try_for_each(|filter| filter.require_known())?;
        let skips = !options.no_skipping;
        let (files, files_total) = matching_files(table, resources, filter.as_ref().filter(|_| skips))?;
        let output = |&id: &ColumnId| {
            let column = &table.info().schema[id];
            Field { name: column.path.join("."), nullable: column.nullable, ..column.field.clone() }
        };
        let schema = arrow_schema(&columns.iter().map(output).collect::<Vec<_>>());
        Ok(Self { filter, skips, limit: options.limit.unwrap_or(u64::MAX), files, files_total, columns, schema })
    }

    /// Records the read, given the rows that it gave if it ran to its end.
    fn note(&self, table: &DynBackend, resources: &Resources, rows: Option<u64>) {
        let Some(filter) = &self.filter else { return };
        // The skipped files are taken to be as large as the kept ones.
        let scale = self.files_total as f64 / self.files.len().max(1) as f64;
        let shares = rows.filter(|&rows| rows < self.limit).zip(total_rows(&self.files));
        record::note(table, resources, filter, shares.map(|(rows, kept)| rows as f64 / (kept as f64 * scale).max(1.0)));
    }

    fn matches_wholly(&self, table: &TableInfo, file: &DataFile) -> bool {
        self.filter.is_none() || (self.skips && judge(table, self.filter.as_deref(), file) == Verdict::All)
    }

    fn run(&self, table: &DynBackend, resources: &Resources, sink: Sink) -> Result<()> {
        let (schema, reader) = (&table.info().schema, Reader::new(table, resources));
        let wanted: BTreeSet<ColumnId> = self.columns.iter().copied().collect();
        let filtered = self.filter.iter().flat_map(|filter| filter.columns()).chain(&wanted).copied().collect();
        let (own_fields, filter_fields) = (schema.project(&wanted), schema.project(&filtered));

        let produce = |part: FilePart, sink: Sink| {
            let filter = self.filter.as_deref().filter(|_| !self.matches_wholly(table.info(), part.file));
            let fields = if filter.is_some() { &filter_fields } else { &own_fields };
            let request = ReadRequest { fields, filter: filter.filter(|_| self.skips), ..ReadRequest::default() };
            let project = &mut |mut batch: RecordBatch| {
                if let Some(filter) = filter.filter(|_| !self.skips) {
                    batch = filter_record_batch(&batch, &filter.matches(&batch)?)?;
                }
                let arrays = self.columns.iter().map(|&id| schema[id].values_in(&batch)).collect::<Result<_>>()?;
                let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                sink(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &rows)?)
            };
            reader.read(&part, request, project).map(drop)
        };
        // Reading far ahead of a small limit would fetch files for nothing.
        let lanes = if self.limit < 100_000 { 1 } else { resources.pool.threads() };
        resources.pool.in_order(lanes, FilePart::of(self.files.iter().filter(|_| self.limit > 0)), produce, |batches| {
            let mut left = self.limit;
            while let Some(batch) = (left > 0).then(|| batches.next()).flatten().transpose()? {
                let rows = left.min(batch.num_rows() as u64);
                left -= rows;
                if rows > 0 {
                    sink(batch.slice(0, rows as usize))?;
                }
            }
            Ok(())
        })
    }
}

pub(crate) fn count(table: &DynBackend, resources: &Resources, options: &ScanOptions) -> Result<u64> {
    output_columns(table.info(), &options.columns)?;
    let plan = Plan::new(table, resources, options, Vec::new())?;
    let (mut rows, mut to_read) = (0, Vec::new());
    for file in &plan.files {
        match file.live_rows().filter(|_| plan.skips && plan.matches_wholly(table.info(), file)) {
            Some(known) => rows += known,
            None => to_read.push(file.clone()),
        }
    }
    rows = rows.min(plan.limit);
    let (filter, schema) = (plan.filter.clone(), plan.schema.clone());
    let rest = Plan { files: to_read, limit: plan.limit - rows, filter, schema, columns: Vec::new(), ..plan };
    rest.run(table, resources, &mut |batch| {
        rows += batch.num_rows() as u64;
        Ok(())
    })?;
    plan.note(table, resources, Some(rows));
    Ok(rows)
}
