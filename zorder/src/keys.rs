//! Key columns in a form that compares whole values cheaply: nulls first, NaN last, -0.0 = 0.0.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, LargeBinaryArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Decimal64Type, Decimal128Type, Float64Type, Int64Type};
use arrow::error::ArrowError;

use crate::Result;

/// Below every decimal of 38 digits, so it never ties with a value.
const NULL: i128 = i128::MIN;

/// The values of one key: strings and binary as bytes, and every other type as integers in the same order.
pub(crate) enum KeyColumn {
    Numbers(Vec<i128>),
    Bytes(LargeBinaryArray),
}

impl KeyColumn {
    pub(crate) fn new(array: &dyn Array) -> Result<Self> {
        use DataType::*;
        Ok(match array.data_type() {
            Utf8 | LargeUtf8 | Binary | LargeBinary | FixedSizeBinary(_) => {
                Self::Bytes(cast(array, &LargeBinary)?.as_binary().clone())
            }
            Decimal64(..) => numbers::<Decimal64Type>(array, i128::from),
            Decimal128(..) => numbers::<Decimal128Type>(array, |value| value),
            Float32 | Float64 => numbers::<Float64Type>(&cast(array, &Float64)?, float_order),
            Boolean | Int8 | Int16 | Int32 | Int64 | Date32 | Time64(_) | Timestamp(..) => {
                numbers::<Int64Type>(&cast(array, &Int64)?, i128::from)
            }
            other => return Err(ArrowError::InvalidArgumentError(format!("{other} is not an orderable key type"))),
        })
    }

    /// One column for each key, over all the rows of `chunks`, each of which holds every key.
    pub(crate) fn concatenated(chunks: &[Vec<ArrayRef>]) -> Result<Vec<Self>> {
        let key_count = chunks.first().map_or(0, Vec::len);
        let mut columns = Vec::new();
        for key in 0..key_count {
            let arrays: Vec<_> = chunks.iter().map(|chunk| chunk[key].as_ref()).collect();
            columns.push(Self::new(&concat(&arrays)?)?);
        }
        Ok(columns)
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Numbers(values) => values.len(),
            Self::Bytes(values) => values.len(),
        }
    }

    /// Compares a row of this column with a row of another column of the same key.
    #[inline]
    pub(crate) fn compare(&self, row: u32, other: &Self, other_row: u32) -> Ordering {
        match (self, other) {
            (Self::Numbers(left), Self::Numbers(right)) => left[row as usize].cmp(&right[other_row as usize]),
            (Self::Bytes(left), Self::Bytes(right)) => bytes(left, row).cmp(&bytes(right, other_row)),
            _ => Ordering::Equal,
        }
    }

    /// The bytes of a row, unless it is null or a number.
    pub(crate) fn bytes_at(&self, row: u32) -> Option<&[u8]> {
        if let Self::Bytes(values) = self { bytes(values, row) } else { None }
    }

    /// The number in a row, unless it is null or bytes. NaN counts as infinity.
    pub(crate) fn number_at(&self, row: u32, is_float: bool) -> Option<f64> {
        let Self::Numbers(values) = self else { return None };
        match values[row as usize] {
            NULL => None,
            i128::MAX => Some(f64::INFINITY),
            order if is_float => Some(f64::from_bits(order.unsigned_abs() as u64) * order.signum() as f64),
            // Far quicker than the same from 128 bits.
            number => Some(i64::try_from(number).map_or_else(|_| number as f64, |small| small as f64)),
        }
    }

    /// The rows with the smallest and the largest value.
    pub(crate) fn extremes(&self, rows: &[u32]) -> Option<(u32, u32)> {
        match self {
            Self::Numbers(values) => extremes(rows, |row| values[row as usize]),
            Self::Bytes(values) => extremes(rows, |row| bytes(values, row)),
        }
    }

    /// Sorts `rows` by value, and keeps the order of equal values.
    pub(crate) fn sort(&self, rows: &mut [u32]) {
        match self {
            Self::Numbers(values) => rows.sort_by_cached_key(|&row| values[row as usize]),
            Self::Bytes(values) => rows.sort_by_cached_key(|&row| bytes(values, row)),
        }
    }

    /// Moves the `count` smallest of `rows` to the front, and keeps the order on each side.
    pub(crate) fn select(&self, rows: &mut [u32], count: usize) {
        match self {
            Self::Numbers(values) => select(rows, count, |row| values[row as usize]),
            Self::Bytes(values) => select(rows, count, |row| bytes(values, row)),
        }
    }
}

fn extremes<T: Ord + Copy>(rows: &[u32], value_of: impl Fn(u32) -> T) -> Option<(u32, u32)> {
    let (&first_row, other_rows) = rows.split_first()?;
    let mut min_row = first_row;
    let mut max_row = first_row;
    let mut min = value_of(first_row);
    let mut max = min;
    for &row in other_rows {
        let value = value_of(row);
        if value < min {
            min = value;
            min_row = row;
        } else if value > max {
            max = value;
            max_row = row;
        }
    }
    Some((min_row, max_row))
}

fn select<T: Ord + Copy>(rows: &mut [u32], count: usize, value_of: impl Fn(u32) -> T) {
    let mut values: Vec<T> = rows.iter().map(|&row| value_of(row)).collect();
    let (smaller, &mut border, _) = values.select_nth_unstable(count);
    // Rows that equal the border fill up the left side: of 5, 3, 5, 5 with a count of 2, only the first 5 goes left.
    let mut ties_to_take = smaller.iter().filter(|&&value| value == border).count();
    // The spare slot takes the writes that come after the right side is full.
    let mut right = vec![0; rows.len() - count + 1];
    let mut left = 0;
    // Each row is written to both sides and kept on one, which spares a branch that is a coin toss.
    for place in 0..rows.len() {
        let row = rows[place];
        let value = value_of(row);
        let takes_tie = value == border && ties_to_take > 0;
        rows[left] = row;
        right[place - left] = row;
        left += usize::from(takes_tie | (value < border));
        ties_to_take -= usize::from(takes_tie);
    }
    right.pop();
    rows[count..].copy_from_slice(&right);
}

#[inline]
fn bytes(values: &LargeBinaryArray, row: u32) -> Option<&[u8]> {
    values.is_valid(row as usize).then(|| values.value(row as usize))
}

fn numbers<T: ArrowPrimitiveType>(array: &dyn Array, order: impl Fn(T::Native) -> i128) -> KeyColumn {
    KeyColumn::Numbers(array.as_primitive::<T>().iter().map(|value| value.map_or(NULL, &order)).collect())
}

/// The magnitude of a float orders like its bits.
fn float_order(value: f64) -> i128 {
    let magnitude = i128::from(value.abs().to_bits());
    match value {
        _ if value.is_nan() => i128::MAX,
        _ if value < 0.0 => -magnitude,
        _ => magnitude,
    }
}
