//! The public API: the one list of names that both backends re-export.

pub use arrow;
pub use chrono;
pub use object_store;
pub use parquet;
pub use skipping_core::backend::{
    DataFile, Deletes, EqualityDelete, EqualityDeletes, EqualitySeries, HistoryEntry, Lineage, Partition, TableInfo,
};
pub use skipping_core::error::{Error, ErrorKind, Result};
pub use skipping_core::predicate::{Facts, Filter, Operand, Predicate, ValueRange, Verdict, col, lit};
pub use skipping_core::properties::{Properties, parse_size};
pub use skipping_core::property_change::PropertyChange;
pub use skipping_core::schema::{Column, ColumnId, Field, Schema, Type};
pub use skipping_core::stats::{ColumnStats, Detail, FileStats};
pub use skipping_core::value::Value;
pub use table_io::input::{read_input, read_input_with};
pub use table_io::resources::{Cancellation, Executor, Progress, Settings};
pub use table_io::source::TableSource;
pub use table_io::storage::Storage;

pub use crate::advise::{Advice, AdviseOptions, Evidence, HeldOut, Queries, TradeOff};
pub use crate::alter::AlterReport;
pub use crate::analyze::{AnalyzeOptions, AnalyzeReport};
pub use crate::distributed::Task;
pub use crate::inspect::{
    Cause, ColumnCoverage, ConditionReport, Explanation, Fault, FileBox, FileEntry, FilesReport, Level, Outline,
    OutlineOptions, StatsReport, Survivors, TableDetail, VerifyReport,
};
pub use crate::maintain::{MaintainOptions, MaintainReport};
pub use crate::optimize::{OptimizeOptions, OptimizeReport};
pub use crate::scan::{Scan, ScanOptions, ScanPart, ScanPlan};
pub use crate::table::{Report, Table};
pub use crate::workload::{Workload, WorkloadSummary};
pub use crate::write::{WriteOptions, WriteReport};

/// The maintenance statements, such as `OPTIMIZE events ZORDER BY (userId)`.
pub mod sql {
    pub use skipping_core::sql::{quote, split_names};

    pub use crate::statement::{Action, Statement, TableName, parse_statements};
}
