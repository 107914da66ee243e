//! The handle that programs work with.

use std::sync::Arc;

use arrow::array::RecordBatchReader;
use serde::Serialize;
use skipping_core::backend::{HistoryEntry, Operation, TableInfo};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::predicate::Predicate;
use skipping_core::properties::Properties;
use skipping_core::property_change::PropertyChange;
use table_io::resources::{Resources, Settings};
use table_io::source::{DynBackend, TableSource};
use table_io::storage::Storage;
use tracing::instrument;

use crate::advise::{Advice, AdviseOptions, advise};
use crate::alter::{AlterReport, alter};
use crate::analyze::{AnalyzeOptions, AnalyzeReport, Unselected, analyze};
use crate::inspect::{
    Explanation, FilesReport, Outline, OutlineOptions, StatsReport, TableDetail, VerifyReport, detail, explain, files,
    outline, stats, verify,
};
use crate::maintain::{MaintainOptions, MaintainReport, maintain};
use crate::optimize::{OptimizeOptions, OptimizeReport, optimize};
use crate::scan::{Scan, ScanOptions, ScanPlan, count};
use crate::statement::Action;
use crate::workload::Neighbours;
use crate::write::{WriteOptions, WriteReport, append, draft};

/// A table at one version.
///
/// Reads see that version. A change is planned on the table's newest version, is committed through
/// a loop that checks for conflicts, and moves the handle on. Every method needs a Tokio runtime.
#[derive(Clone)]
pub struct Table {
    backend: Arc<DynBackend>,
    settings: Settings,
    /// Whether an old version was asked for, whose properties may no longer be the table's.
    is_pinned: bool,
    neighbours: Option<Neighbours>,
}

/// What a statement gives.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Report {
    Alter(AlterReport),
    Properties { properties: Properties },
    Detail(TableDetail),
    History { history: Vec<HistoryEntry> },
    Analyze(AnalyzeReport),
    Optimize(OptimizeReport),
}

impl Table {
    /// Opens a table at a Delta version or Iceberg snapshot id, or at its newest.
    #[instrument(skip_all, fields(table = source.describe()))]
    pub async fn open(source: &dyn TableSource, version: Option<i64>) -> Result<Self> {
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                format!("there is no table at {}; check the name, or create it with write", source.describe()),
            )
        };
        let backend = source.load(version).await?.ok_or_else(missing)?;
        // A source may have opened the table before.
        backend.storage().forget_files();
        Ok(Self { backend, settings: Settings::default(), is_pinned: version.is_some(), neighbours: None })
    }

    /// Appends rows to a table, and creates it in the same commit if it does not exist.
    #[instrument(skip_all, fields(table = source.describe()))]
    pub async fn write(
        source: &dyn TableSource,
        rows: impl RecordBatchReader + Send + 'static,
        options: WriteOptions,
        settings: Settings,
    ) -> Result<(Self, WriteReport)> {
        let backend = match source.load(None).await? {
            Some(existing) => existing,
            None => draft(source, &rows.schema(), &options).await?,
        };
        let mut table = Self { backend, settings, is_pinned: false, neighbours: None };
        let report = table.append(rows, options).await?;
        Ok((table, report))
    }

    /// The same table, with other threads, memory or feedback.
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Lets advice read the tables that a workload joins this one with. `find` is given a table's own name in lower case.
    pub fn with_neighbours<Found>(self, find: impl Fn(String) -> Found + Send + Sync + 'static) -> Self
    where
        Found: Future<Output = Result<Box<dyn TableSource>>> + Send + 'static,
    {
        Self { neighbours: Some(Neighbours(Arc::new(move |name| Box::pin(find(name))))), ..self }
    }

    /// The schema, partitioning and properties.
    pub fn info(&self) -> &TableInfo {
        self.backend.info()
    }

    /// The table's folder, and the store that it is in.
    pub fn storage(&self) -> &Storage {
        self.backend.storage()
    }

    /// Moves the handle to the table's newest version.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn refresh(&mut self) -> Result<()> {
        self.backend = self.backend.refresh().await?;
        self.is_pinned = false;
        Ok(())
    }

    /// The files that may hold rows matching SQL such as `userId = 42`; all files without any.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn files(&self, predicate: Option<&str>) -> Result<FilesReport> {
        let predicate = predicate.map(Predicate::from);
        self.read(move |backend, resources| files(backend, resources, predicate.as_ref())).await
    }

    /// The files that may hold rows matching a predicate.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn files_matching(&self, predicate: impl Into<Predicate>) -> Result<FilesReport> {
        let predicate = predicate.into();
        self.read(move |backend, resources| files(backend, resources, Some(&predicate))).await
    }

    /// The matching rows, in the order in which their files were added.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn scan(&self, options: ScanOptions) -> Result<Scan> {
        Scan::of_table(self.backend.clone(), self.effective_settings(), options).await
    }

    /// The files that [`Self::scan`] would read, in a plan that can be split into parts and read in parallel.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn plan_scan(&self, options: ScanOptions) -> Result<ScanPlan> {
        ScanPlan::new(self.backend.clone(), self.effective_settings(), options).await
    }

    /// The number of rows that [`Self::scan`] would give, from metadata alone wherever it tells.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn count(&self, options: ScanOptions) -> Result<u64> {
        self.read(move |backend, resources| count(backend, resources, &options)).await
    }

    /// What each level of pruning leaves of the table, and why each condition leaves what it does.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn explain(&self, predicate: impl Into<Predicate>) -> Result<Explanation> {
        let predicate = predicate.into();
        self.read(move |backend, resources| explain(backend, resources, &predicate)).await
    }

    /// For each column: whether it gets statistics and why, and how many files have them.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn stats(&self) -> Result<StatsReport> {
        self.read(stats).await
    }

    /// Reads the data, and reports every stored statistic that it contradicts.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn verify(&self) -> Result<VerifyReport> {
        self.read(verify).await
    }

    /// The table's format, version and size.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn detail(&self) -> Result<TableDetail> {
        self.read(detail).await
    }

    /// The commits that the table still records, newest first.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn history(&self) -> Result<Vec<HistoryEntry>> {
        self.backend.history().await
    }

    /// Appends rows, with statistics, in one commit.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn append(
        &mut self,
        rows: impl RecordBatchReader + Send + 'static,
        options: WriteOptions,
    ) -> Result<WriteReport> {
        self.change(move |backend, resources| append(backend, resources, Box::new(rows), &options)).await
    }

    /// Sets and removes properties. Nothing is recomputed: see [`Self::analyze`].
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn alter(&mut self, change: PropertyChange) -> Result<AlterReport> {
        self.change(move |backend, resources| alter(backend, resources, &change)).await
    }

    /// Recomputes the statistics of the selected columns from the data. No data is rewritten.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn analyze(&mut self, options: AnalyzeOptions) -> Result<AnalyzeReport> {
        self.change(move |backend, resources| analyze(backend, resources, &options, Unselected::Drop)).await
    }

    /// Compacts small files, or clusters rows by keys.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn optimize(&mut self, options: OptimizeOptions) -> Result<OptimizeReport> {
        self.change(move |backend, resources| optimize(backend, resources, &options)).await
    }

    /// Replays a workload on a sample, and says which statistics and which order of rows would serve it best.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn advise(&self, mut options: AdviseOptions) -> Result<Advice> {
        options.neighbours = self.neighbours.clone();
        self.read(move |backend, resources| advise(backend, resources, &options)).await
    }

    /// Does what the advice says where the gain outweighs the rewrite, within what users have set.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn maintain(&mut self, mut options: MaintainOptions) -> Result<MaintainReport> {
        options.advise.neighbours = self.neighbours.clone();
        self.change(move |backend, resources| maintain(backend, resources, &options)).await
    }

    /// The files' sizes, and their ranges on two columns, from metadata alone.
    #[instrument(skip_all, fields(table = self.info().location))]
    pub async fn outline(&self, options: OutlineOptions) -> Result<Outline> {
        self.read(move |backend, resources| outline(backend, resources, &options)).await
    }

    /// Runs what a statement of [`parse_statements`](crate::api::sql::parse_statements) asks for.
    pub async fn execute(&mut self, action: Action) -> Result<Report> {
        Ok(match action {
            Action::Alter(change) => Report::Alter(self.alter(change).await?),
            Action::ShowProperties => Report::Properties { properties: self.info().properties.clone() },
            Action::DescribeDetail => Report::Detail(self.detail().await?),
            Action::DescribeHistory => Report::History { history: self.history().await? },
            Action::Analyze(options) => Report::Analyze(self.analyze(options).await?),
            Action::Optimize(options) => Report::Optimize(self.optimize(options).await?),
        })
    }

    fn effective_settings(&self) -> Settings {
        let is_current = !self.is_pinned && self.backend.check(Operation::SetProperties).is_ok();
        self.settings.clone().with_records_use(self.settings.records_use && is_current)
    }

    async fn read<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&DynBackend, &Resources) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let backend = self.backend.clone();
        Resources::run(&self.effective_settings(), self.info(), move |resources| operation(&*backend, resources)).await
    }

    async fn change<T: Send + 'static>(
        &mut self,
        operation: impl FnOnce(&DynBackend, &Resources) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.info().id.is_some() {
            self.refresh().await?;
        }
        let report = self.read(operation).await?;
        // The change is committed. Reporting a failure now would invite a second append.
        drop(self.refresh().await);
        Ok(report)
    }
}
