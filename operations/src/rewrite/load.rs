//! How much each cell was given. Rows that share a key often differ from the rest in length, or in which columns
//! they fill, so their number alone does not tell a file's size.

use std::sync::{Mutex, PoisonError};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use table_io::resources::lock;
use table_io::spill::Cells;
use zorder::SplitTree;

/// Where the rows go that a tree routes.
pub(crate) struct Destination<'a> {
    pub(super) tree: &'a SplitTree,
    pub(super) cells: &'a Cells,
    loads: Mutex<Vec<CellLoad>>,
}

impl<'a> Destination<'a> {
    pub(crate) fn new(tree: &'a SplitTree, cells: &'a Cells) -> Self {
        Self { tree, cells, loads: Mutex::new(vec![CellLoad::default(); tree.cells()]) }
    }

    /// Adds each row to the load of its cell.
    pub(super) fn add_loads(&self, batch: &RecordBatch, cells: &[u32]) {
        let rows = CellLoad::of_each_row(batch);
        let mut loads = lock(&self.loads);
        for (row, &cell) in rows.zip(cells) {
            loads[cell as usize].add(row);
        }
    }

    pub(crate) fn into_loads(self) -> Vec<CellLoad> {
        self.loads.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The rows that a cell was given, and how much they hold.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct CellLoad {
    pub(super) rows: u64,
    /// The bytes of the values that are not null, and one for each row. A row of a long and "abc" weighs 12.
    pub(super) weight: u64,
}

impl CellLoad {
    pub(crate) fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.weight += other.weight;
    }

    pub(super) fn weight_of_a_row(self) -> f64 {
        self.weight as f64 / self.rows as f64
    }

    fn of_each_row(batch: &RecordBatch) -> impl Iterator<Item = Self> + use<> {
        let mut varying_bytes = vec![0; batch.num_rows()];
        let fixed_bytes: u64 = batch.columns().iter().map(|column| add_value_bytes(column, &mut varying_bytes)).sum();
        varying_bytes.into_iter().map(move |varying| Self { rows: 1, weight: 1 + fixed_bytes + varying })
    }
}

/// Adds the bytes that vary from row to row to `rows`, and returns those that every row has. A column of longs
/// without nulls adds nothing and returns 8, which saves a pass over the rows.
fn add_value_bytes(array: &dyn Array, rows: &mut [u64]) -> u64 {
    let mut add_lengths = |offsets: &[i32]| {
        for (row, ends) in rows.iter_mut().zip(offsets.windows(2)) {
            *row += (ends[1] - ends[0]) as u64;
        }
    };
    match array.data_type() {
        DataType::Utf8 => add_lengths(array.as_string::<i32>().offsets()),
        DataType::Binary => add_lengths(array.as_binary::<i32>().offsets()),
        DataType::List(_) => add_elements(array.as_list::<i32>().offsets(), array.as_list::<i32>().values(), rows),
        DataType::Map(..) => add_elements(array.as_map().offsets(), array.as_map().entries(), rows),
        DataType::Struct(_) => {
            return array.as_struct().columns().iter().map(|member| add_value_bytes(member, rows)).sum();
        }
        fixed => {
            let width = match fixed {
                DataType::FixedSizeBinary(width) => *width as u64,
                _ => fixed.primitive_width().unwrap_or(0) as u64,
            };
            let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else { return width };
            for row in nulls.valid_indices() {
                rows[row] += width;
            }
        }
    }
    0
}

/// Adds the elements of each row's list or map. Each counts one more than its bytes, so `[2, null, 3]` of shorts is 7.
fn add_elements(offsets: &[i32], elements: &dyn Array, rows: &mut [u64]) {
    // The offsets of a sliced array need not start at 0.
    let index_of = |offset: i32| (offset - offsets[0]) as usize;
    let element_count = index_of(offsets[rows.len()]);
    let mut varying_bytes = vec![0; element_count];
    let fixed_bytes = add_value_bytes(&elements.slice(offsets[0] as usize, element_count), &mut varying_bytes);
    for (row, ends) in rows.iter_mut().zip(offsets.windows(2)) {
        let row_elements = &varying_bytes[index_of(ends[0])..index_of(ends[1])];
        *row += row_elements.iter().map(|varying| 1 + fixed_bytes + varying).sum::<u64>();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int32Array, Int64Array, ListArray, StringArray, StructArray};
    use arrow::datatypes::Int16Type;

    use super::*;

    #[test]
    fn a_row_weighs_what_it_holds() {
        let lists = [Some(vec![Some(1)]), Some(vec![Some(2), None, Some(3)]), None, Some(vec![Some(4)])];
        let members: [(&str, ArrayRef); 2] = [
            ("always", Arc::new(Int32Array::from(vec![0; 4]))),
            ("sometimes", Arc::new(Int64Array::from(vec![None, None, Some(1), None]))),
        ];
        let columns: [(&str, ArrayRef); 3] = [
            ("text", Arc::new(StringArray::from(vec![Some("skipped"), Some("é"), None, Some("twenty characters...")]))),
            ("list", Arc::new(ListArray::from_iter_primitive::<Int16Type, _, _>(lists))),
            ("nested", Arc::new(StructArray::try_from(members.to_vec()).unwrap())),
        ];
        let loads = CellLoad::of_each_row(&RecordBatch::try_from_iter(columns).unwrap().slice(1, 3));
        assert_eq!(loads.map(|load| load.weight).collect::<Vec<_>>(), [1 + 2 + 7 + 4, 1 + 4 + 8, 1 + 20 + 3 + 4]);
    }
}
