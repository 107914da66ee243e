//! Data skipping for lakehouse tables, without the table format.
//!
//! Backends translate metadata through the [`backend::Backend`] trait. Everything that touches rows
//! is here, once: the statistics collector, the Parquet reader and writer, predicates and pruning,
//! ANALYZE, OPTIMIZE and the commit loop. Programs depend on `delta-backend` or `iceberg-backend`,
//! which re-export this crate, and work with a [`Table`].

pub mod backend;
mod error;
mod input;
mod ops;
mod pandas;
mod parquet_io;
mod predicate;
pub mod properties;
mod schema;
mod settings;
pub mod sql;
mod stats;
mod storage;
mod table;
mod value;
mod workers;
mod workload;

pub use {arrow, object_store, parquet};

pub use backend::{DataFile, HistoryEntry, TableInfo, TableSource};
pub use error::{Error, ErrorKind, Result};
pub use input::{read_input, read_input_with};
pub use ops::*;
pub use predicate::{Facts, Filter, Range, Span, Verdict};
pub use properties::{Properties, PropertyChange, parse_size};
pub use schema::{Column, ColumnId, Field, Schema, Type};
pub use settings::{Cancellation, Progress, Settings};
pub use stats::{ColumnStats, Detail, FileStats};
pub use storage::Storage;
pub use table::{Report, Table};
pub use value::Value;
pub use workload::{Workload, WorkloadSummary};
