//! The ways in: opening a table, writing rows, running SQL, and running a task.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use arrow::array::RecordBatchReader;
use operations::api::sql::parse_statements;
use operations::api::{Error, Properties, Settings, WriteOptions, read_input_with};
use pyo3::prelude::*;
use report_text::reports;
use tables::{Format, Tables};

use crate::calls::{call, exception};
use crate::input::Input;
use crate::table::{Shown, SizeArguments, Table, bytes, shown};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ConnectArguments<'py> {
    #[pyo3(default)]
    warehouse: Option<String>,
    storage_options: Properties,
    #[pyo3(default)]
    catalog: Option<String>,
    #[pyo3(default)]
    catalog_name: Option<String>,
    #[pyo3(default)]
    catalog_options: Properties,
    #[pyo3(default)]
    threads: Option<NonZeroUsize>,
    #[pyo3(default)]
    max_requests: Option<NonZeroUsize>,
    #[pyo3(default)]
    memory_limit: Option<Bound<'py, PyAny>>,
    #[pyo3(default)]
    spill_dir: Option<PathBuf>,
}

/// The stores, catalog and settings that tables are opened with.
#[pyclass(frozen, module = "lakeskip._native")]
pub(crate) struct Connection(Tables);

#[pymethods]
impl Connection {
    #[new]
    fn new(options: ConnectArguments<'_>) -> PyResult<Self> {
        let ConnectArguments { warehouse, storage_options, catalog, catalog_name, catalog_options, .. } = options;
        let mut settings = Settings::default();
        settings.threads = options.threads.unwrap_or(settings.threads);
        settings.max_requests = options.max_requests.unwrap_or(settings.max_requests);
        settings.memory_limit = bytes(options.memory_limit)?.unwrap_or(settings.memory_limit);
        settings.spill_dir = options.spill_dir.unwrap_or(settings.spill_dir);
        Ok(Self(Tables { warehouse, storage_options, catalog, catalog_name, catalog_options, settings }))
    }

    fn open(&self, py: Python<'_>, table: &str, version: Option<i64>) -> PyResult<Table> {
        let table = call(py, &self.0.settings, None, |_| self.0.open(table, version))?;
        Ok(Table::new(table, self.0.settings.clone()))
    }

    /// `data` is a list of paths, or has `__arrow_c_stream__`. `layout` is the format, the partitioning and the properties.
    fn write(
        &self,
        table: &str,
        data: Bound<'_, PyAny>,
        layout: (Option<String>, Vec<String>, Properties),
        size: SizeArguments<'_>,
    ) -> PyResult<Shown> {
        let py = data.py();
        let (format, partition_by, properties) = layout;
        let rows: Box<dyn RecordBatchReader + Send> = match data.hasattr("__arrow_c_stream__")? {
            true => Box::new(Input::new(&data)?),
            false => {
                let paths = data.extract::<Vec<PathBuf>>()?;
                read_input_with(&paths, &self.0.settings).map_err(|error| exception(py, &error))?
            }
        };
        let target_file_size = bytes(size.target_file_size)?;
        let max_rows_per_file = size.max_rows_per_file;
        call(py, &self.0.settings, None, async |settings| {
            let known = |name: String| {
                Format::named(&name)
                    .ok_or_else(|| Error::invalid(format!("'{name}' is not a format; use delta or iceberg")))
            };
            let source = self.0.source(table, format.map(known).transpose()?).await?;
            let options = WriteOptions::default()
                .with_partition_by(partition_by)
                .with_properties(properties)
                .with_target_file_size(target_file_size)
                .with_max_rows_per_file(max_rows_per_file);
            shown(&operations::api::Table::write(&*source, rows, options, settings).await?.1, reports::write)
        })
    }

    fn sql(&self, py: Python<'_>, statements: &str) -> PyResult<Vec<Shown>> {
        call(py, &self.0.settings, None, async |settings| {
            let reports =
                Tables { settings, ..self.0.clone() }.execute(parse_statements(statements)?, |_| Ok(())).await?;
            reports.iter().map(|report| shown(report, reports::report)).collect()
        })
    }

    fn run_task(&self, py: Python<'_>, task: &[u8]) -> PyResult<Vec<u8>> {
        call(py, &self.0.settings, None, async |settings| Tables { settings, ..self.0.clone() }.run_task(task).await)
    }
}
