//! A table's sort order as one key of bytes. Clustering by a single key is a plain sort, so that is all it takes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Decimal128Array, RecordBatch};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type};
use arrow::row::{RowConverter, SortField as RowField};
use skipping_core::backend::{SortField, SortOrder};
use skipping_core::error::Result;
use skipping_core::schema::Schema;
use skipping_core::value::{Value, values_of};

/// For each row, bytes that compare as the rows do under the order.
pub(super) fn sort_key(schema: &Schema, sort_order: &SortOrder, batch: &RecordBatch) -> Result<ArrayRef> {
    let mut columns = Vec::new();
    let mut row_fields = Vec::new();
    for field in &sort_order.fields {
        let column = sorted_values(schema, field, batch)?;
        let options = SortOptions { descending: field.is_descending, nulls_first: field.has_nulls_first };
        row_fields.push(RowField::new_with_options(column.data_type().clone(), options));
        columns.push(column);
    }
    Ok(Arc::new(RowConverter::new(row_fields)?.convert_columns(&columns)?.try_into_binary()?))
}

/// What a field sorts by, in a type that is the same for every batch.
fn sorted_values(schema: &Schema, field: &SortField, batch: &RecordBatch) -> Result<ArrayRef> {
    let source = &schema[field.source];
    let values = source.values_in(batch)?;
    if let Some(transform) = &field.transform {
        let transformed = values_of(&values).map(|value| value.map(|value| transform.apply(&value)).transpose());
        let transformed = transformed.collect::<Result<Vec<_>>>()?;
        let transformed = transformed.iter().map(Option::as_ref);
        // A hash gives numbers for any type. Every other transform gives bytes for bytes, and numbers for the rest.
        let is_hash = transform.source_bounds(None, None).is_none();
        return Ok(match values.data_type() {
            DataType::Utf8 | DataType::Binary if !is_hash => {
                Arc::new(BinaryArray::from_iter(transformed.map(|value| value.map(Value::as_bytes))))
            }
            _ => Arc::new(Decimal128Array::from_iter(transformed.map(|value| value?.as_int()))),
        });
    }
    if source.field.ty.is_float() {
        // Arrow would put a NaN with its sign bit set first, but to Java and Spark every NaN is the largest value.
        let doubles = cast(&values, &DataType::Float64)?;
        let one_nan = |value: f64| if value.is_nan() { f64::NAN } else { value };
        return Ok(Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(one_nan)));
    }
    // Decimals are narrower once they have waited in a cell.
    Ok(cast(&values, &source.field.ty.to_arrow())?)
}
