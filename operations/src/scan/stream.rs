//! Rows as an async stream, read on other threads.

use std::io::Write;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{Stream, StreamExt};
use skipping_core::error::{Error, ErrorKind, Result};
use table_io::read::FilePart;
use table_io::resources::{Resources, Settings, Sink};
use table_io::source::DynBackend;
use table_io::write::export;
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use super::ScanOptions;
use super::reading::ReadPlan;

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
    finished: Arc<OnceLock<()>>,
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

    pub(crate) async fn of_table(table: Arc<DynBackend>, settings: Settings, options: ScanOptions) -> Result<Self> {
        let own_table = table.clone();
        let plan = move |resources: &Resources| ReadPlan::new(&*own_table, resources, &options);
        let plan = Arc::new(Resources::run(&settings, table.info(), plan).await?);
        let own_plan = plan.clone();
        Ok(Self::start(table, settings, &plan, plan.files.len(), move |table, resources, sink| {
            let mut rows = 0;
            let parts = FilePart::of(own_plan.files_within_limit(table.info()));
            let outcome = own_plan.run(table, resources, parts, own_plan.limit, &mut |batch| {
                rows += batch.num_rows() as u64;
                sink(batch)
            });
            own_plan.record(table, resources, outcome.is_ok().then_some(rows));
            outcome
        }))
    }

    /// A stream of what `read` gives of so many of the plan's files. It runs once the stream is first polled.
    pub(super) fn start(
        table: Arc<DynBackend>,
        settings: Settings,
        plan: &ReadPlan,
        files_kept: usize,
        read: impl FnOnce(&DynBackend, &Resources, Sink) -> Result<()> + Send + 'static,
    ) -> Self {
        let (send, batches) = mpsc::channel(2);
        let (go, first_poll) = oneshot::channel();
        let finished = Arc::<OnceLock<()>>::default();
        let scan = Self {
            table: table.clone(),
            settings: settings.clone(),
            schema: plan.schema.clone(),
            files_total: plan.files_total,
            files_kept: files_kept as u64,
            go: Some(go),
            batches,
            finished: finished.clone(),
        };
        let deliver = send.clone();
        let own_table = table.clone();
        let read = move |resources: &Resources| {
            let unwanted = |_| Error::new(ErrorKind::Cancelled, "the scan was dropped");
            read(&*own_table, resources, &mut |batch| deliver.blocking_send(Ok(batch)).map_err(unwanted))
        };
        let task = async move {
            if first_poll.await.is_ok()
                && let Err(error) = Resources::run(&settings, table.info(), read).await
            {
                drop(send.send(Err(error)).await);
            }
            finished.get_or_init(|| ());
        };
        tokio::spawn(task.in_current_span());
        scan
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
