//! Writing rows that must first be sorted into partitions, or clustered.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, NullArray, RecordBatch};
use skipping_core::backend::{NewFile, Partition, PartitionField, TableInfo};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::value::{Value, values_of};
use table_io::arrays::batch_bytes;
use table_io::resources::Resources;
use table_io::row_keys::row_keys;
use table_io::spill::Cells;
use table_io::write::{Checksum, Output, Sizing, WrittenFiles};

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
        while waiting_bytes < MAX_WAITING_BYTES
            && let Some(batch) = batches.next().transpose()?
        {
            let numbers = partitions.numbers_of(table, &batch)?;
            let position = waiting_bytes;
            waiting_bytes += batch_bytes(&batch) as u64 + 1;
            read.update(&batch);
            scatter.add(batch, numbers, position, partitions.found.len())?;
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

/// Partitions, numbered in the order in which their first rows came.
#[derive(Default)]
struct Partitions {
    found: Vec<Partition>,
    number_by_key: HashMap<Box<[u8]>, u32>,
}

impl Partitions {
    /// The number of each row's partition.
    fn numbers_of(&mut self, table: &TableInfo, batch: &RecordBatch) -> Result<Vec<u32>> {
        let fields = table.partition_fields(table.spec);
        if fields.is_empty() {
            self.found = vec![Partition { spec: table.spec, values: Vec::new() }];
            return Ok(vec![0; batch.num_rows()]);
        }
        let source_of = |field: &PartitionField| match field.source {
            Some(source) => table.schema[source].values_in(batch),
            None => Ok(Arc::new(NullArray::new(batch.num_rows())) as ArrayRef),
        };
        let sources = fields.iter().map(source_of).collect::<Result<Vec<_>>>()?;
        let key_columns = fields.iter().zip(&sources).map(|(field, source)| key_column(field, source));
        let keys = row_keys(&key_columns.collect::<Result<Vec<_>>>()?)?;

        let mut numbers = Vec::with_capacity(batch.num_rows());
        for (row, key) in keys.iter().enumerate() {
            if let Some(&number) = self.number_by_key.get(key.data()) {
                numbers.push(number);
                continue;
            }
            let values = fields.iter().zip(&sources).map(|(field, source)| partition_value(table, field, source, row));
            let number = self.found.len() as u32;
            self.found.push(Partition { spec: table.spec, values: values.collect::<Result<_>>()? });
            self.number_by_key.insert(key.data().into(), number);
            numbers.push(number);
        }
        Ok(numbers)
    }
}

/// A column whose values are equal exactly where the field's are.
fn key_column(field: &PartitionField, source: &ArrayRef) -> Result<ArrayRef> {
    let Some(transform) = &field.transform else { return Ok(source.clone()) };
    let mut keys = BinaryBuilder::with_capacity(source.len(), 16 * source.len());
    for value in values_of(source) {
        match value.map(|value| transform.apply(&value)).transpose()? {
            None => keys.append_null(),
            Some(Value::Int(number)) => keys.append_value(number.to_le_bytes()),
            Some(bytes @ (Value::Text(_) | Value::Bytes(_))) => keys.append_value(bytes.as_bytes()),
            Some(other) => return Err(Error::internal(format!("{} gave {other:?}", field.spelling))),
        }
    }
    Ok(Arc::new(keys.finish()))
}

fn partition_value(table: &TableInfo, field: &PartitionField, source: &ArrayRef, row: usize) -> Result<Option<Value>> {
    let Some(value) = values_of(&source.slice(row, 1)).next().flatten() else { return Ok(None) };
    match (&field.transform, &value) {
        (Some(transform), _) => transform.apply(&value).map(Some),
        (None, Value::Text(text)) if text.is_empty() && !table.format.has_empty_partition_values => {
            let message = format!(
                "the partition column {} has an empty string, which {} would read back as null; replace it, or partition by another column",
                field.spelling, table.format.name
            );
            Err(Error::new(ErrorKind::InvalidData, message))
        }
        (None, _) => Ok(Some(value)),
    }
}
