//! Calls into the kernel, all of which block: loading a version, listing its files, and writing its checkpoint.
//!
//! A checkpoint only summarises commits. Where one is damaged and the commits are still there, each call falls back
//! on an older checkpoint, or on the commits alone.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::StatsOptions;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{DeltaResult, Error as KernelError, Snapshot, StorageHandler};
use skipping_core::error::{Error, ErrorKind};
use skipping_core::properties::Properties;
use url::Url;

use crate::configuration::{Configuration, STATS_AS_JSON, STATS_AS_STRUCT};
use crate::engine::{StoreEngine, TABLE_URL, checkpoint_version};

/// This many damaged checkpoints are passed over one by one, and then all that are left.
const CHECKPOINTS_TRIED: usize = 3;

/// The table at a version, or at its newest.
pub(crate) fn load(engine: &StoreEngine, version: Option<u64>) -> DeltaResult<Arc<Snapshot>> {
    match build(engine, version) {
        Err(error) if may_be_damage(&error) => load_before(engine, version, u64::MAX).ok_or(error),
        loaded => loaded,
    }
}

/// The same version, without the checkpoints from `damaged` on.
fn load_before(engine: &StoreEngine, version: Option<u64>, damaged: u64) -> Option<Arc<Snapshot>> {
    let start = Url::parse(&format!("{TABLE_URL}_delta_log/0")).ok()?;
    let files = engine.list_from(&start).ok()?.collect::<DeltaResult<Vec<_>>>().ok()?;
    if files.is_empty() {
        return None;
    }
    let mut older: Vec<u64> = files.iter().filter_map(checkpoint_version).collect();
    older.retain(|&own| own < damaged && version.is_none_or(|version| own <= version));
    older.dedup();
    let all = (older.len() > CHECKPOINTS_TRIED).then_some(0);
    let mut cuts = [damaged].into_iter().chain(older.into_iter().rev().take(CHECKPOINTS_TRIED)).chain(all);
    cuts.find_map(|cut| build(&engine.hiding_checkpoints_from(cut), version).ok())
}

fn build(engine: &StoreEngine, version: Option<u64>) -> DeltaResult<Arc<Snapshot>> {
    let builder = Snapshot::builder_for(TABLE_URL);
    let snapshot = match version {
        Some(version) => builder.at_version(version).build(engine)?,
        None => builder.build(engine)?,
    };
    // The kernel starts at whichever commit comes first, which would hide the files of those before it.
    let segment = snapshot.log_segment();
    let first_commit = segment.listed.ascending_commit_files.first().map_or(0, |commit| commit.version);
    if segment.checkpoint_version.is_none() && first_commit > 0 {
        return Err(KernelError::generic(format!("it has no checkpoint, and no commit before {first_commit}")));
    }
    Ok(snapshot)
}

/// The same snapshot, with its properties in the spellings that the kernel reads.
fn respelled(snapshot: &Arc<Snapshot>) -> DeltaResult<Arc<Snapshot>> {
    let stored: Properties = snapshot.metadata_configuration().clone().into_iter().collect();
    let Configuration(mut properties) = Configuration::new(&stored);
    // A table that turns JSON statistics off counts on Spark's default of writing typed ones. The kernel's default
    // is not to, which would drop every statistic from a checkpoint.
    if properties.get(STATS_AS_JSON).is_some_and(|flag| flag == "false") {
        properties.entry(STATS_AS_STRUCT.into()).or_insert("true".into());
    }
    if properties == stored {
        return Ok(snapshot.clone());
    }
    let table = snapshot.table_configuration();
    let mut metadata = serde_json::to_value(table.metadata())?;
    metadata["configuration"] = serde_json::to_value(properties)?;
    let metadata = serde_json::from_value(metadata)?;
    let table = TableConfiguration::try_new(
        metadata,
        table.protocol().clone(),
        snapshot.table_root().clone(),
        snapshot.version(),
    )?;
    Ok(Arc::new(Snapshot::try_new(snapshot.log_segment().clone(), table)?))
}

/// Runs `call` on the snapshot, and again on one without its checkpoint if that may be why it fails.
pub(crate) fn with_fallback<T>(
    engine: &StoreEngine,
    mut snapshot: Arc<Snapshot>,
    mut call: impl FnMut(&Arc<Snapshot>) -> DeltaResult<T>,
) -> DeltaResult<T> {
    let mut first_error = None;
    for _ in 0..=CHECKPOINTS_TRIED {
        let error = match call(&respelled(&snapshot)?) {
            Err(error) if may_be_damage(&error) => error,
            outcome => return outcome,
        };
        first_error.get_or_insert(error);
        let checkpoint = snapshot.log_segment().checkpoint_version;
        match checkpoint.and_then(|damaged| load_before(engine, Some(snapshot.version()), damaged)) {
            Some(without_it) => snapshot = without_it,
            None => break,
        }
    }
    Err(first_error.unwrap_or_else(|| KernelError::internal_error("no call was made")))
}

/// Gives each live file to `deliver` exactly once, in the kernel's scan row schema.
pub(crate) fn each_live_file(
    engine: &StoreEngine,
    snapshot: Arc<Snapshot>,
    stats: &StatsOptions,
    mut deliver: impl FnMut(RecordBatch) -> ControlFlow<()>,
) -> DeltaResult<()> {
    let mut delivered = HashSet::new();
    // The snapshot of the last try, and the files that it had listed when it failed.
    let mut last_try: Option<(Arc<Snapshot>, usize)> = None;
    with_fallback(engine, snapshot, |snapshot| {
        // Which files those were is found by listing them again, so that a sound table keeps no such set.
        if let Some((failed, count)) = &last_try {
            delivered.extend(first_paths(engine, failed, stats, *count)?);
        }
        let (_, listed) = last_try.insert((snapshot.clone(), 0));
        for batch in live_files(engine, snapshot, stats)? {
            let mut batch = batch?;
            *listed += batch.num_rows();
            if !delivered.is_empty() {
                let is_new = BooleanArray::from_unary(paths_of(&batch)?, |path| !delivered.contains(path));
                batch = filter_record_batch(&batch, &is_new)?;
            }
            if deliver(batch).is_break() {
                break;
            }
        }
        Ok(())
    })
}

fn live_files<'a>(
    engine: &'a StoreEngine,
    snapshot: &Arc<Snapshot>,
    stats: &StatsOptions,
) -> DeltaResult<impl Iterator<Item = DeltaResult<RecordBatch>> + use<'a>> {
    let scan = snapshot.clone().scan_builder().with_stats(stats.clone()).without_row_transforms().build()?;
    Ok(scan.scan_metadata(engine)?.map(|batch| {
        let live = ArrowEngineData::try_from_engine_data(batch?.scan_files.apply_selection_vector()?)?;
        Ok(live.record_batch().clone())
    }))
}

fn first_paths(
    engine: &StoreEngine,
    snapshot: &Arc<Snapshot>,
    stats: &StatsOptions,
    count: usize,
) -> DeltaResult<Vec<String>> {
    let mut paths = Vec::new();
    if count == 0 {
        return Ok(paths);
    }
    let mut batches = live_files(engine, snapshot, stats)?;
    while paths.len() < count {
        let batch = batches.next().ok_or_else(|| KernelError::generic("it changed while it was read"))??;
        paths.extend(paths_of(&batch)?.iter().flatten().map(str::to_owned));
    }
    paths.truncate(count);
    Ok(paths)
}

fn paths_of(batch: &RecordBatch) -> DeltaResult<&StringArray> {
    batch
        .column_by_name("path")
        .and_then(|paths| paths.as_string_opt())
        .ok_or_else(|| KernelError::missing_column("path"))
}

/// Whether a damaged or missing file may be the cause, rather than the store or something that we do not support.
fn may_be_damage(error: &KernelError) -> bool {
    match error {
        KernelError::Backtraced { source, .. } => may_be_damage(source),
        KernelError::ObjectStore(error) => matches!(error, object_store::Error::NotFound { .. }),
        KernelError::GenericError { source } if let Some(ours) = source.downcast_ref::<Error>() => {
            !matches!(ours.kind(), ErrorKind::Storage | ErrorKind::Cancelled)
        }
        other => !is_unsupported(other),
    }
}

/// Whether the log was read, and says something that the kernel does not take.
pub(crate) fn is_unsupported(error: &KernelError) -> bool {
    matches!(
        error,
        KernelError::Unsupported(_)
            | KernelError::Schema(_)
            | KernelError::InvalidProtocol(_)
            | KernelError::InvalidColumnMappingMode(_)
            | KernelError::InvalidDecimal(_)
            | KernelError::MaxCatalogVersion(_)
    )
}
