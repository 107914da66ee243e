//! ALTER TABLE … SET and UNSET TBLPROPERTIES.

use serde::Serialize;

use super::commit::{commit, require_writable};
use crate::backend::{Backend, Change, Operation};
use crate::properties::tuning;
use crate::workers::Workers;
use crate::{Properties, PropertyChange, Result};

/// What a change of properties did.
#[derive(Debug, Clone, Serialize)]
pub struct AlterReport {
    /// False if the properties were already as asked.
    pub committed: bool,
    /// The table's properties now.
    pub properties: Properties,
}

pub(super) fn changed_properties(table: &dyn Backend, change: &PropertyChange) -> Result<Properties> {
    let mut properties = change.apply(table.info())?;
    tuning::cede(&mut properties, table.info(), change);
    table.complete_properties(properties)
}

pub(crate) fn alter(table: &dyn Backend, workers: &Workers, change: &PropertyChange) -> Result<AlterReport> {
    require_writable(table, workers, Operation::SetProperties)?;
    let mut properties = Properties::new();
    let committed = commit(table, workers, Operation::SetProperties, |newest| {
        properties = changed_properties(newest, change)?;
        Ok((properties != newest.info().properties).then(|| Change::SetProperties(properties.clone())))
    })?;
    Ok(AlterReport { committed: committed.is_some(), properties })
}
