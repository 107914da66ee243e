//! Decoding more columns than there is memory for decoders.
//!
//! A column's decoder holds a codec, a dictionary and a page: 3,000 of them take over 500 MiB before any row. The
//! columns of such a row group are therefore decoded a group at a time, set aside, and joined again batch by batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{FieldRef, Schema};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::metadata::RowGroupMetaData;
use skipping_core::error::{Error, Result};

use crate::resources::{COLUMN_MEMORY, DecodeBudget};
use crate::spill::Cells;

/// This many leaves are always decoded together.
const MIN_GROUP_LEAVES: usize = 64;

/// What a decoder's page and dictionary are taken to need at most.
const PAGE_MEMORY: usize = 256 << 10;

/// Decoded rows, a batch at a time.
type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The batches of one group of leaves, set aside until every group is decoded.
struct DecodedGroup {
    cells: Cells,
    /// Whether its first leaf is in the same top-level column as the last leaf of the group before.
    continues_a_struct: bool,
}

/// Gives the rows of these leaves. `open` makes a reader of some of them, and always cuts the same batches.
pub(crate) fn decode_in_groups(
    row_group: &RowGroupMetaData,
    leaves: &[usize],
    budget: &DecodeBudget,
    open: impl Fn(&[usize]) -> Result<ParquetRecordBatchReader>,
) -> Result<Batches> {
    let groups = leaf_groups(row_group, leaves, budget.decoder_bytes);
    if groups.len() <= 1 {
        return Ok(Box::new(open(leaves)?.map(|batch| Ok(batch?))));
    }
    let root_of = |leaf: usize| row_group.schema_descr().get_column_root_idx(leaf);
    let mut decoded = Vec::new();
    let mut batch_count = 0;
    let mut last_root = None;
    for group in &groups {
        // Each batch is a cell of its own.
        let cells = Cells::new(budget.decoder_bytes / 2 / groups.len(), budget.spill_dir.clone());
        for (number, batch) in open(group)?.enumerate() {
            cells.put(number, batch?)?;
            batch_count = batch_count.max(number + 1);
        }
        let continues_a_struct = last_root == group.first().copied().map(root_of);
        last_root = group.last().copied().map(root_of);
        decoded.push(DecodedGroup { cells, continues_a_struct });
    }
    let joined_batch = move |number: usize| {
        let mut columns = Vec::new();
        for DecodedGroup { cells, continues_a_struct } in &decoded {
            let part = cells.drain(number).next();
            let part = part.ok_or_else(|| Error::corrupt("its columns have different numbers of rows"))??;
            join(&mut columns, named_columns(part.schema().fields(), part.columns()), *continues_a_struct)?;
        }
        let (fields, arrays): (Vec<FieldRef>, _) = columns.into_iter().unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    };
    Ok(Box::new((0..batch_count).map(joined_batch)))
}

/// Runs of leaves whose decoders fit. A struct may be cut, but not a list or a map, whose members share offsets.
fn leaf_groups<'a>(row_group: &RowGroupMetaData, leaves: &'a [usize], most_bytes: usize) -> Vec<&'a [usize]> {
    let schema = row_group.schema_descr();
    let may_share_a_list = |left: usize, right: usize| {
        schema.get_column_root_idx(left) == schema.get_column_root_idx(right)
            && [left, right].iter().all(|&leaf| schema.column(leaf).max_rep_level() > 0)
    };
    let mut groups = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (place, &leaf) in leaves.iter().enumerate() {
        if bytes > most_bytes && place - start >= MIN_GROUP_LEAVES && !may_share_a_list(leaves[place - 1], leaf) {
            groups.push(&leaves[start..place]);
            start = place;
            bytes = 0;
        }
        bytes += COLUMN_MEMORY + PAGE_MEMORY.min(row_group.column(leaf).uncompressed_size() as usize);
    }
    groups.push(&leaves[start..]);
    groups
}

/// A column or struct member, with its values.
type NamedColumn = (FieldRef, ArrayRef);

fn named_columns(fields: &[FieldRef], arrays: &[ArrayRef]) -> Vec<NamedColumn> {
    fields.iter().cloned().zip(arrays.iter().cloned()).collect()
}

/// Adds `more` to `columns`. If `may_continue`, its first column may be the rest of a struct that ends `columns`.
fn join(columns: &mut Vec<NamedColumn>, mut more: Vec<NamedColumn>, may_continue: bool) -> Result<()> {
    if let (Some((field, array)), Some((next_field, next_array))) = (columns.last_mut(), more.first())
        && may_continue
        && field.name() == next_field.name()
        && let (Some(start), Some(rest)) = (array.as_struct_opt(), next_array.as_struct_opt())
    {
        let mut members = named_columns(start.fields(), start.columns());
        join(&mut members, named_columns(rest.fields(), rest.columns()), true)?;
        let (fields, arrays): (Vec<FieldRef>, _) = members.into_iter().unzip();
        *array = Arc::new(StructArray::try_new(fields.into(), arrays, array.nulls().cloned())?);
        *field = Arc::new(field.as_ref().clone().with_data_type(array.data_type().clone()));
        more.remove(0);
    }
    columns.append(&mut more);
    Ok(())
}
