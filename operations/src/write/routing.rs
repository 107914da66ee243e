//! Which partition each row belongs to.
//!
//! Any thread can work out the [`BatchRoutes`] of a batch. What is left for the one that numbers all partitions is a
//! lookup for each partition of the batch, and not for each row.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, NullArray, RecordBatch};
use arrow::row::Rows;
use foldhash::HashMap;
use skipping_core::backend::{Partition, PartitionField, TableInfo};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::value::{Value, values_of};
use table_io::row_keys::row_keys;

/// The partitions of one batch, numbered in the order of their first rows.
pub(super) struct BatchRoutes {
    /// The column that each partition field comes from.
    sources: Vec<ArrayRef>,
    first_rows: Vec<usize>,
    /// For each partition, bytes that are equal in another batch exactly if it is the same one.
    keys: Vec<Box<[u8]>>,
    number_of_row: Vec<u32>,
}

impl BatchRoutes {
    pub(super) fn of(table: &TableInfo, batch: &RecordBatch) -> Result<Self> {
        let rows = batch.num_rows();
        let fields = table.partition_fields(table.spec);
        if fields.is_empty() {
            let keys = vec![Box::default()];
            return Ok(Self { sources: Vec::new(), first_rows: vec![0], keys, number_of_row: vec![0; rows] });
        }
        let source_of = |field: &PartitionField| match field.source {
            Some(source) => table.schema[source].values_in(batch),
            None => Ok(Arc::new(NullArray::new(rows)) as ArrayRef),
        };
        let sources = fields.iter().map(source_of).collect::<Result<Vec<_>>>()?;
        let key_columns = fields.iter().zip(&sources).map(|(field, source)| key_column(field, source));
        let keys = row_keys(&key_columns.collect::<Result<Vec<_>>>()?)?;
        let (number_of_row, first_rows) = numbered(&keys);
        let keys = first_rows.iter().map(|&row| keys.row(row).data().into()).collect();
        Ok(Self { sources, first_rows, keys, number_of_row })
    }
}

/// The number of each row's key, and the first row with each number.
fn numbered(keys: &Rows) -> (Vec<u32>, Vec<usize>) {
    let mut number_by_key = HashMap::default();
    let mut first_rows = Vec::new();
    let mut numbers = Vec::with_capacity(keys.num_rows());
    for (row, key) in keys.iter().enumerate() {
        numbers.push(*number_by_key.entry(key.data()).or_insert_with(|| {
            first_rows.push(row);
            first_rows.len() as u32 - 1
        }));
    }
    (numbers, first_rows)
}

/// Partitions, numbered in the order in which their first rows came.
#[derive(Default)]
pub(super) struct Partitions {
    pub(super) found: Vec<Partition>,
    number_by_key: HashMap<Box<[u8]>, u32>,
}

impl Partitions {
    /// The number of each row's partition.
    pub(super) fn numbers_of(&mut self, table: &TableInfo, routes: BatchRoutes) -> Result<Vec<u32>> {
        let BatchRoutes { sources, first_rows, keys, mut number_of_row } = routes;
        let fields = table.partition_fields(table.spec);
        let mut renumbered = Vec::with_capacity(keys.len());
        for (key, row) in keys.into_iter().zip(first_rows) {
            let next_number = self.found.len() as u32;
            let number = *self.number_by_key.entry(key).or_insert(next_number);
            if number == next_number {
                let values =
                    fields.iter().zip(&sources).map(|(field, source)| partition_value(table, field, source, row));
                self.found.push(Partition { spec: table.spec, values: values.collect::<Result<_>>()? });
            }
            renumbered.push(number);
        }
        number_of_row.iter_mut().for_each(|number| *number = renumbered[*number as usize]);
        Ok(number_of_row)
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
