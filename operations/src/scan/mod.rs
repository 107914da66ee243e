//! Reading the matching rows, or counting them.
//!
//! A [`ReadPlan`] chooses the files from metadata alone. A [`Scan`] streams their rows, all of them or one
//! [`ScanPart`]'s.

mod parts;
mod reading;
mod stream;

use skipping_core::error::Result;
use skipping_core::predicate::Predicate;
use table_io::read::FilePart;
use table_io::resources::Resources;
use table_io::source::DynBackend;

pub use parts::{ScanPart, ScanPlan};
use reading::ReadPlan;
pub use stream::Scan;

/// What to read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanOptions {
    /// A predicate that the rows must match.
    pub filter: Option<Predicate>,
    /// The columns to return, as SQL spells them; all if empty.
    pub columns: Vec<String>,
    /// The most rows to return.
    pub limit: Option<u64>,
    /// Reads and filters every row, trusting no statistic.
    pub no_skipping: bool,
}

impl ScanOptions {
    /// Every column of the rows that match a predicate.
    pub fn matching(predicate: impl Into<Predicate>) -> Self {
        Self { filter: Some(predicate.into()), ..Self::default() }
    }

    skipping_core::setters! {
        with_filter => filter: Option<Predicate>;
        with_columns => columns: names;
        with_limit => limit: Option<u64>;
        with_no_skipping => no_skipping: bool;
    }
}

pub(crate) fn count(table: &DynBackend, resources: &Resources, options: &ScanOptions) -> Result<u64> {
    let plan = ReadPlan::new(table, resources, options)?.without_columns();
    let mut rows = 0;
    let mut to_read = Vec::new();
    for file in &plan.files {
        match plan.known_matches(table.info(), file) {
            Some(known) => rows += known,
            None => to_read.push(file.clone()),
        }
    }
    rows = rows.min(plan.limit);
    plan.run(table, resources, FilePart::of(&to_read), plan.limit - rows, &mut |batch| {
        rows += batch.num_rows() as u64;
        Ok(())
    })?;
    plan.record(table, resources, Some(rows));
    Ok(rows)
}
