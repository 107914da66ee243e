//! Writing checkpoints.

use std::sync::Arc;

use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{DeltaResult, Engine, Snapshot};

/// Writes a checkpoint of a snapshot.
///
/// A table that turns JSON statistics off counts on Spark's default of writing typed ones. The
/// kernel's default is not to, which would drop every statistic.
pub(crate) fn write(snapshot: &Snapshot, engine: &dyn Engine) -> DeltaResult<()> {
    let table = snapshot.table_configuration();
    let mut metadata = serde_json::to_value(table.metadata())?;
    if !snapshot.table_properties().should_write_stats_as_json()
        && snapshot.table_properties().checkpoint_write_stats_as_struct.is_none()
    {
        metadata["configuration"]["delta.checkpoint.writeStatsAsStruct"] = "true".into();
    }
    // The checkpoint's own metadata action is copied from the log, so it stays as it is.
    let table = TableConfiguration::try_new(
        serde_json::from_value(metadata)?,
        table.protocol().clone(),
        snapshot.table_root().clone(),
        snapshot.version(),
    )?;
    Arc::new(Snapshot::try_new(snapshot.log_segment().clone(), table)?).checkpoint(engine, None).map(drop)
}
