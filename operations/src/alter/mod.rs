//! ALTER TABLE … SET and UNSET TBLPROPERTIES.

use serde::Serialize;
use skipping_core::backend::{Change, Operation};
use skipping_core::error::Result;
use skipping_core::properties::{Properties, ZORDER_QUERIES, lookup};
use skipping_core::property_change::PropertyChange;
use table_io::resources::Resources;
use table_io::source::DynBackend;

use crate::commit::{commit, require_writable};
use crate::ownership::hand_over_to_user;
use crate::rewrite::Fitted;

/// What a change of properties did.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct AlterReport {
    /// False if the properties were already as asked.
    pub committed: bool,
    /// The table's properties now.
    pub properties: Properties,
}

pub(crate) fn changed_properties(table: &DynBackend, change: &PropertyChange) -> Result<Properties> {
    let mut properties = change.apply(table.info())?;
    hand_over_to_user(&mut properties, table.info(), change);
    let queries = lookup(&properties, ZORDER_QUERIES);
    if queries != lookup(&table.info().properties, ZORDER_QUERIES) {
        Fitted::check(queries.unwrap_or_default())?;
    }
    table.complete_properties(properties)
}

pub(crate) fn alter(table: &DynBackend, resources: &Resources, change: &PropertyChange) -> Result<AlterReport> {
    require_writable(table, resources, Operation::SetProperties)?;
    let mut properties = Properties::new();
    let committed = commit(table, resources, Operation::SetProperties, |newest| {
        properties = changed_properties(newest, change)?;
        Ok((properties != newest.info().properties).then(|| Change::SetProperties(properties.clone())))
    })?;
    Ok(AlterReport { committed: committed.is_some(), properties })
}
