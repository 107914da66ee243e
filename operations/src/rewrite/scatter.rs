//! Rows on their way into cells.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DECIMAL64_MAX_PRECISION, DataType, Decimal64Type, Decimal128Type};
use skipping_core::error::Result;
use table_io::arrays::batch_bytes;
use table_io::resources::Resources;
use table_io::spill::Cells;

/// A cell's share of a column should be at least this, or its bookkeeping outweighs its rows.
const MIN_ARRAY_BYTES: usize = 4096;

/// The held rows of a column become one array, whose strings cannot exceed 2 GiB.
const MAX_HELD_BYTES: usize = 1 << 30;

/// Holds consecutive batches back until each cell would get a worthwhile share of them.
pub(crate) struct Scatter<'a> {
    cells: &'a Cells,
    max_held_bytes: usize,
    batches: Vec<RecordBatch>,
    destinations: Vec<Vec<u32>>,
    bytes: usize,
    first_position: u64,
}

impl<'a> Scatter<'a> {
    pub(crate) fn new(cells: &'a Cells, resources: &Resources) -> Self {
        Self {
            cells,
            max_held_bytes: MAX_HELD_BYTES.min(resources.memory.per_thread() / 3),
            batches: Vec::new(),
            destinations: Vec::new(),
            bytes: 0,
            first_position: 0,
        }
    }

    /// Adds a batch, with the cell of each row, out of `cell_count` cells.
    pub(crate) fn add(
        &mut self,
        batch: RecordBatch,
        destinations: Vec<u32>,
        position: u64,
        cell_count: usize,
    ) -> Result<()> {
        if self.batches.is_empty() {
            self.first_position = position;
        }
        let enough = self.max_held_bytes.min(cell_count * batch.num_columns() * MIN_ARRAY_BYTES);
        // A row's place takes 12 bytes while it is sorted into its cell.
        self.bytes += batch_bytes(&batch) + 12 * batch.num_rows();
        self.batches.push(narrowed(batch)?);
        self.destinations.push(destinations);
        if self.bytes >= enough { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        let destinations = std::mem::take(&mut self.destinations);
        self.bytes = 0;
        Ok(self.cells.scatter(&batches, &destinations, self.first_position)?)
    }
}

/// Halves the decimals that Parquet stores in 64 bits anyway. The writer takes them in that form.
pub(super) fn narrowed(batch: RecordBatch) -> Result<RecordBatch> {
    let narrow = |array: &ArrayRef| match *array.data_type() {
        DataType::Decimal128(precision @ ..=DECIMAL64_MAX_PRECISION, scale) => {
            let digits = array.as_primitive::<Decimal128Type>().unary::<_, Decimal64Type>(|digits| digits as i64);
            Arc::new(digits.with_data_type(DataType::Decimal64(precision, scale)))
        }
        _ => array.clone(),
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|(field, array)| (field.name(), narrow(array), field.is_nullable())),
    )?)
}
