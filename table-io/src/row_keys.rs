//! A key of bytes for each row, for looking rows up by the values of some columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use skipping_core::error::Result;

/// Keys that are equal exactly where the rows' values are, as Java's `equals` has it: null equals null, every NaN
/// equals every other, and -0.0 differs from 0.0.
///
/// Keys from separate calls can be compared if the columns have the same types. Arrow may change the bytes between
/// releases, so they are never stored.
pub fn row_keys(columns: &[ArrayRef]) -> Result<Rows> {
    let columns: Vec<ArrayRef> = columns.iter().map(with_one_nan).collect();
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}

/// Arrow tells NaNs apart by their sign and payload.
fn with_one_nan(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            let values = column.as_primitive::<Float32Type>();
            Arc::new(values.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value }))
        }
        DataType::Float64 => {
            let values = column.as_primitive::<Float64Type>();
            Arc::new(values.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value }))
        }
        _ => column.clone(),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float32Array, Float64Array};
    use arrow::compute::cast;

    use super::*;

    #[test]
    fn nans_are_one_key_and_zeros_are_two() {
        let floats = Float32Array::from(vec![Some(f32::NAN), Some(-f32::NAN), Some(0.0), Some(-0.0), None, None]);
        let doubles = cast(&floats, &DataType::Float64).unwrap();
        assert!(doubles.as_any().downcast_ref::<Float64Array>().unwrap().value(1).is_sign_negative());
        for column in [Arc::new(floats) as ArrayRef, doubles] {
            let keys = row_keys(&[column]).unwrap();
            let equals_next: Vec<bool> = (0..5).map(|row| keys.row(row) == keys.row(row + 1)).collect();
            assert_eq!(equals_next, [true, false, false, false, true]);
        }
    }
}
