//! A scan's rows, through the Arrow PyCapsule interface.

use std::sync::{Mutex, PoisonError};
use std::thread::ThreadId;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use futures::StreamExt;
use operations::api::ScanOptions;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::calls::{exception, runtime, wait_or_drop};

/// The matching rows of one version of a table. Each reader of it gets them all.
#[pyclass(frozen, module = "lakeskip")]
pub(crate) struct Scan {
    table: operations::api::Table,
    options: ScanOptions,
    schema: SchemaRef,
    /// Started at once, so that a wrong predicate fails where it is given.
    first: Mutex<Option<operations::api::Scan>>,
}

fn start(py: Python<'_>, table: &operations::api::Table, options: &ScanOptions) -> PyResult<operations::api::Scan> {
    wait_or_drop(py, table.scan(options.clone()))?.map_err(|error| exception(py, &error))
}

impl Scan {
    pub(crate) fn new(py: Python<'_>, table: operations::api::Table, options: ScanOptions) -> PyResult<Self> {
        let first = start(py, &table, &options)?;
        Ok(Self { table, options, schema: first.schema(), first: Mutex::new(Some(first)) })
    }
}

#[pymethods]
impl Scan {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.schema).map_err(|error| exception(py, &error.into()))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    /// The interface lets a producer keep to its own schema.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let first = self.first.lock().unwrap_or_else(PoisonError::into_inner).take();
        let mut scan = first.map_or_else(|| start(py, &self.table, &self.options), Ok)?;
        let caller = std::thread::current().id();
        let batches =
            RecordBatchIterator::new(std::iter::from_fn(move || next_batch(&mut scan, caller)), self.schema.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }

    fn __repr__(&self) -> String {
        let names: Vec<_> = self.schema.fields().iter().map(|field| field.name()).collect();
        format!("<lakeskip.Scan of {names:?}: pass it to pyarrow.table, polars.DataFrame or DuckDB>")
    }
}

/// Another thread must not ask for the GIL, which the caller may hold while it waits for that thread.
fn next_batch(scan: &mut operations::api::Scan, caller: ThreadId) -> Option<Result<RecordBatch, ArrowError>> {
    let next = if std::thread::current().id() == caller {
        Python::attach(|py| {
            py.check_signals().and_then(|()| wait_or_drop(py, scan.next())).map_err(|raised| {
                // A stream can only fail with a message, so Ctrl-C is raised again for the caller. No Python may
                // run after that, or it would get the signal instead.
                let message = raised.to_string();
                if raised.is_instance_of::<PyKeyboardInterrupt>(py) {
                    drop(py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main")));
                }
                message
            })
        })
    } else {
        runtime().map(|runtime| runtime.block_on(scan.next())).map_err(|error| error.to_string())
    };
    // The C interface cannot carry a NUL.
    let failed = |message: String| ArrowError::ExternalError(message.replace('\0', " ").into());
    next.and_then(|batch| batch.transpose().map_err(|error| error.to_string())).map_err(failed).transpose()
}
