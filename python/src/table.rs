//! A table's methods. Options come as dicts whose keys are the Python arguments' names.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use operations::api::sql::Action;
use operations::api::{
    AdviseOptions, AnalyzeOptions, Error, MaintainOptions, OptimizeOptions, Predicate, Properties, PropertyChange,
    Result, ScanOptions, Settings, Workload, parse_size,
};
use pyo3::prelude::*;
use report_text::{advice, reports};
use serde::Serialize;

use crate::calls::{Mapper, call, exception};
use crate::rows::Scan;

/// A report as JSON, and as the command prints it.
pub(crate) type Shown = (String, String);

pub(crate) fn shown<T: Serialize>(report: &T, text: impl FnOnce(&T) -> String) -> Result<Shown> {
    Ok((serde_json::to_string(report).map_err(Error::internal)?, text(report)))
}

/// Bytes, or text such as `64MB`.
pub(crate) fn bytes(size: Option<Bound<'_, PyAny>>) -> PyResult<Option<u64>> {
    size.map(|size| parse_size(&size.to_string()).map_err(|error| exception(size.py(), &error))).transpose()
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct SizeArguments<'py> {
    pub(crate) target_file_size: Option<Bound<'py, PyAny>>,
    pub(crate) max_rows_per_file: Option<u64>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct AdviseArguments<'py> {
    workload_file: Option<PathBuf>,
    workload_text: Option<String>,
    table_name: Option<String>,
    target_file_size: Option<Bound<'py, PyAny>>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct RunArguments<'py> {
    dry_run: bool,
    max_bytes: Option<Bound<'py, PyAny>>,
    mapper: Option<Mapper<'py>>,
}

impl AdviseArguments<'_> {
    fn parsed(self, py: Python<'_>) -> PyResult<AdviseOptions> {
        let file = self.workload_file.as_deref();
        let text = self.workload_text.as_deref();
        let workload = py
            .detach(|| file.map(Workload::read).or(text.map(Workload::parse)).transpose())
            .map_err(|error| exception(py, &error))?;
        Ok(AdviseOptions::default()
            .with_workload(workload)
            .with_table_name(self.table_name)
            .with_target_file_size(bytes(self.target_file_size)?))
    }
}

/// A table at one version. A change moves it on.
#[pyclass(frozen, module = "lakeskip._native")]
pub(crate) struct Table {
    table: Mutex<operations::api::Table>,
    settings: Settings,
}

impl Table {
    pub(crate) fn new(table: operations::api::Table, settings: Settings) -> Self {
        Self { table: Mutex::new(table), settings }
    }

    fn current(&self) -> operations::api::Table {
        self.table.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn read<T: Send, F: Future<Output = Result<T>> + Send>(
        &self,
        py: Python<'_>,
        read: impl FnOnce(operations::api::Table) -> F,
    ) -> PyResult<T> {
        call(py, &self.settings, None, |settings| read(self.current().with_settings(settings)))
    }

    fn move_to(&self, newer: operations::api::Table) {
        *self.table.lock().unwrap_or_else(PoisonError::into_inner) = newer.with_settings(self.settings.clone());
    }

    fn execute(&self, py: Python<'_>, action: Action, mapper: Option<Mapper<'_>>) -> PyResult<Shown> {
        let is_change = !matches!(
            action,
            Action::DescribeDetail | Action::DescribeHistory | Action::Optimize(OptimizeOptions { dry_run: true, .. })
        );
        call(py, &self.settings, mapper, async |settings| {
            let mut table = self.current().with_settings(settings);
            let report = table.execute(action).await?;
            if is_change {
                self.move_to(table);
            }
            shown(&report, reports::report)
        })
    }
}

#[pymethods]
impl Table {
    /// The format, the location, the version and the properties.
    fn info(&self) -> (&'static str, String, Option<i64>, Properties) {
        let table = self.current();
        let info = table.info();
        (info.format.name, info.location.clone(), info.version, info.properties.clone())
    }

    fn refresh(&self, py: Python<'_>) -> PyResult<()> {
        self.read(py, async |mut table| table.refresh().await.map(|()| self.move_to(table)))
    }

    fn files(&self, py: Python<'_>, filter: Option<&str>) -> PyResult<Shown> {
        self.read(py, async |table| shown(&table.files(filter).await?, reports::files_summary))
    }

    fn scan(
        &self,
        py: Python<'_>,
        filter: Option<String>,
        columns: Vec<String>,
        limit: Option<u64>,
        no_skipping: bool,
    ) -> PyResult<Scan> {
        let options = matching(filter).with_columns(columns).with_limit(limit).with_no_skipping(no_skipping);
        Scan::new(py, self.current(), options)
    }

    fn count(&self, py: Python<'_>, filter: Option<String>) -> PyResult<u64> {
        self.read(py, async |table| table.count(matching(filter)).await)
    }

    fn explain(&self, py: Python<'_>, filter: &str) -> PyResult<Shown> {
        self.read(py, async |table| shown(&table.explain(filter).await?, reports::explanation))
    }

    fn stats(&self, py: Python<'_>) -> PyResult<Shown> {
        self.read(py, async |table| shown(&table.stats().await?, reports::stats))
    }

    fn verify(&self, py: Python<'_>) -> PyResult<Shown> {
        self.read(py, async |table| shown(&table.verify().await?, reports::verification))
    }

    fn advise(&self, py: Python<'_>, options: AdviseArguments<'_>) -> PyResult<Shown> {
        let options = options.parsed(py)?;
        self.read(py, async |table| shown(&table.advise(options).await?, advice::advice))
    }

    fn detail(&self, py: Python<'_>) -> PyResult<Shown> {
        self.execute(py, Action::DescribeDetail, None)
    }

    fn history(&self, py: Python<'_>) -> PyResult<Shown> {
        self.execute(py, Action::DescribeHistory, None)
    }

    fn alter(&self, py: Python<'_>, set: Properties, unset: Vec<String>, if_exists: bool) -> PyResult<Shown> {
        self.execute(py, Action::Alter(PropertyChange { set, unset, if_exists }), None)
    }

    fn analyze(&self, py: Python<'_>, missing_only: bool, mapper: Option<Mapper<'_>>) -> PyResult<Shown> {
        self.execute(py, Action::Analyze(AnalyzeOptions::default().with_missing_only(missing_only)), mapper)
    }

    /// `files` is the predicate, and whether to rewrite all that it chooses.
    fn optimize(
        &self,
        py: Python<'_>,
        zorder_by: Vec<String>,
        files: (Option<String>, bool),
        size: SizeArguments<'_>,
        run: RunArguments<'_>,
    ) -> PyResult<Shown> {
        let (filter, full) = files;
        let mut options = OptimizeOptions::default()
            .with_zorder_by(zorder_by)
            .with_full(full)
            .with_dry_run(run.dry_run)
            .with_target_file_size(bytes(size.target_file_size)?)
            .with_max_rows_per_file(size.max_rows_per_file)
            .with_max_bytes(bytes(run.max_bytes)?);
        options.filter = filter.map(Predicate::from);
        self.execute(py, Action::Optimize(options), run.mapper)
    }

    fn maintain(&self, py: Python<'_>, options: AdviseArguments<'_>, run: RunArguments<'_>) -> PyResult<Shown> {
        let options = MaintainOptions::default()
            .with_advise(options.parsed(py)?)
            .with_dry_run(run.dry_run)
            .with_max_bytes(bytes(run.max_bytes)?);
        call(py, &self.settings, run.mapper, async |settings| {
            let mut table = self.current().with_settings(settings);
            let report = table.maintain(options).await?;
            if !report.dry_run {
                self.move_to(table);
            }
            shown(&report, advice::upkeep)
        })
    }
}

fn matching(filter: Option<String>) -> ScanOptions {
    filter.map(ScanOptions::matching).unwrap_or_default()
}
