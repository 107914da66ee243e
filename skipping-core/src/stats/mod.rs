//! What is known about the values of one file.
//!
//! A bound is *sound*: it encloses the values, though it need not be one of them. Whatever is in
//! doubt is `None`, and an unknown statistic keeps the file. Backends repair their format's quirks
//! while decoding, so nothing past this type knows about them.

mod collect;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::schema::{ColumnId, Type};
use crate::value::Value;
pub use collect::{Collector, ColumnCollector};

/// The statistics of each column that has any.
pub type FileStats = BTreeMap<ColumnId, ColumnStats>;

/// The statistics of one column in one file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnStats {
    /// No value is smaller. Nulls and NaN take no part.
    pub min: Option<Value>,
    /// No value is larger. Nulls and NaN take no part.
    pub max: Option<Value>,
    /// The rows where the column, or a struct around it, is null.
    pub null_count: Option<u64>,
    /// The rows that are NaN. Only floats have this.
    pub nan_count: Option<u64>,
}

impl ColumnStats {
    /// Whether these statistics contradict themselves, or the file's row count.
    pub fn is_impossible(&self, rows: Option<u64>) -> bool {
        let crossed = matches!((&self.min, &self.max), (Some(min), Some(max)) if min.compare(max).is_gt());
        let counted = self.null_count.unwrap_or(0).saturating_add(self.nan_count.unwrap_or(0));
        crossed || rows.is_some_and(|rows| counted > rows)
    }

    /// Whether any row may be neither null nor NaN.
    pub(crate) fn may_have_values(&self, rows: Option<u64>) -> bool {
        // Bounds prove that there are values, whatever the counts say.
        let counted = self.null_count.unwrap_or(0).saturating_add(self.nan_count.unwrap_or(0));
        rows != Some(counted) || self.min.is_some() || self.max.is_some()
    }

    /// Whether the file has bounds, or needs none because it has no values.
    pub fn is_bounded(&self, rows: Option<u64>) -> bool {
        (self.min.is_some() && self.max.is_some()) || !self.may_have_values(rows)
    }

    /// Whether nothing is absent that collecting `detail` for a column of this type would give.
    pub fn is_complete(&self, rows: Option<u64>, ty: &Type, detail: Detail) -> bool {
        let needs_bounds = matches!(detail, Detail::Bounds { .. }) && ty.is_orderable();
        self.null_count.is_some()
            && (self.nan_count.is_some() || !ty.is_float())
            && (!needs_bounds || self.is_bounded(rows))
    }
}

/// How much is collected for a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Null and NaN counts.
    Counts,
    /// Counts and bounds.
    Bounds {
        /// The characters of a string, or bytes of a binary value, that a bound keeps; `None` for all.
        prefix: Option<usize>,
    },
}
