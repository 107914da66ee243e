//! Writing rows that must first be sorted into partitions, or clustered.

use arrow::array::RecordBatch;
use skipping_core::backend::{NewFile, Partition, TableInfo};
use skipping_core::error::Result;
use table_io::arrays::batch_bytes;
use table_io::resources::Resources;
use table_io::spill::Cells;
use table_io::write::{Checksum, Output, Sizing, WrittenFiles};

use super::routing::{BatchRoutes, Partitions};
use crate::rewrite::{Clusterer, ClusteringSpec, ResourceBudget, Scatter};

/// Partitioned rows are written out whenever this much is waiting, which bounds the spill.
const MAX_WAITING_BYTES: u64 = 16 << 30;

/// Gathers each partition's rows before writing any, so that scattered input still gives few files
/// and only one file is open on each thread. Where the waiting rows get an order, a partition with enough
/// rows is clustered.
pub(super) fn write_partitioned(
    table: &TableInfo,
    resources: &Resources,
    output: &Output,
    sizing: Sizing,
    spec_for: impl Fn(&Cells, u64) -> Result<Option<ClusteringSpec>>,
    batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
) -> Result<Vec<NewFile>> {
    let mut batches = batches.peekable();
    let mut read = Checksum::default();
    let mut all_written = Vec::new();
    while batches.peek().is_some() {
        let cells = Cells::new(resources.memory.for_cells(), resources.memory.spill_dir().to_owned());
        let mut scatter = Scatter::new(&cells, resources);
        let mut partitions = Partitions::default();
        let mut waiting_bytes = 0;
        while waiting_bytes < MAX_WAITING_BYTES && batches.peek().is_some() {
            let threads = resources.pool.threads();
            let next_batches = batches.by_ref().take(threads).collect::<Result<Vec<_>>>()?;
            let route = |batch: RecordBatch| {
                let mut checksum = Checksum::default();
                checksum.update(&batch);
                Ok((BatchRoutes::of(table, &batch)?, checksum, batch))
            };
            for (routes, checksum, batch) in resources.pool.map(threads, next_batches.into_iter(), route)? {
                let numbers = partitions.numbers_of(table, routes)?;
                let position = waiting_bytes;
                waiting_bytes += batch_bytes(&batch) as u64 + 1;
                read.add(&checksum);
                scatter.add(batch, numbers, position, partitions.found.len())?;
            }
        }
        scatter.flush()?;

        let count = partitions.found.len();
        let spec = spec_for(&cells, (0..count).map(|cell| cells.rows(cell) as u64).sum())?;
        let shares_threads = spec.is_some() && count < resources.pool.threads();
        let budget =
            if shares_threads { ResourceBudget::all(resources) } else { ResourceBudget::one_thread(resources) };
        let write_partition = |(cell, partition): (usize, &Partition)| {
            if let Some(spec) = &spec {
                let clusterer = Clusterer { table, resources, output, spec, budget };
                if let Some(written) = clusterer.cluster_waiting(&cells, cell, partition)? {
                    return Ok(written);
                }
            }
            let mut writer = output.writer(partition, sizing);
            cells.drain(cell).try_for_each(|batch| writer.write(batch?))?;
            writer.finish()
        };
        let lanes = resources.pool.threads() / budget.lanes;
        all_written.extend(resources.pool.map(lanes, partitions.found.iter().enumerate(), write_partition)?);
    }
    WrittenFiles::from_iter(all_written).verified(&read, table.schema.fields())
}
