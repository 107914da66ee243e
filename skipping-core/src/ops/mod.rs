//! The operations, each with its options and its report.

mod alter;
mod analyze;
mod append;
mod commit;
mod coverage;
mod explain;
mod listing;
mod optimize;
mod scan;
mod verify;

pub use alter::AlterReport;
pub(crate) use alter::alter;
pub(crate) use analyze::analyze;
pub use analyze::{AnalyzeOptions, AnalyzeReport};
pub use append::{WriteOptions, WriteReport};
pub(crate) use append::{append, draft};
pub use coverage::{ColumnCoverage, StatsReport, TableDetail};
pub(crate) use coverage::{detail, stats};
pub(crate) use explain::explain;
pub use explain::{Cause, ConditionReport, Explanation, Level, Survivors};
pub(crate) use listing::files;
pub use listing::{FileEntry, FilesReport};
pub(crate) use optimize::optimize;
pub use optimize::{OptimizeOptions, OptimizeReport};
pub(crate) use scan::count;
pub use scan::{Scan, ScanOptions};
pub(crate) use verify::verify;
pub use verify::{Fault, VerifyReport};
