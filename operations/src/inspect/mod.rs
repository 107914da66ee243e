//! Operations that describe a table, and change nothing.

mod coverage;
mod explain;
mod files;
mod outline;
mod overlap;
mod verify;

pub use coverage::{ColumnCoverage, StatsReport, TableDetail};
pub(crate) use coverage::{detail, stats};
pub(crate) use explain::explain;
pub use explain::{Cause, ConditionReport, Explanation, Level, Survivors};
pub(crate) use files::files;
pub use files::{FileEntry, FilesReport};
pub(crate) use outline::outline;
pub use outline::{FileBox, Outline, OutlineOptions};
pub(crate) use verify::verify;
pub use verify::{Fault, VerifyReport};
