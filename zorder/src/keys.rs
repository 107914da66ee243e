//! Key columns in a form that compares whole values cheaply: nulls first, NaN last, -0.0 = 0.0.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, LargeBinaryArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Decimal64Type, Decimal128Type, Float64Type, Int64Type};
use arrow::error::ArrowError;

use crate::Result;

/// Below every decimal of 38 digits, so it never ties with a value.
const NULL: i128 = i128::MIN;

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
        (0..chunks.first().map_or(0, Vec::len))
            .map(|key| Self::new(&concat(&chunks.iter().map(|chunk| chunk[key].as_ref()).collect::<Vec<_>>())?))
            .collect()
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

    /// The rows with the smallest and the largest value.
    pub(crate) fn extremes(&self, rows: &[u32]) -> Option<(u32, u32)> {
        fn of<T: Ord + Copy>(rows: &[u32], value: impl Fn(u32) -> T) -> Option<(u32, u32)> {
            let mut entries = rows.iter().map(|&row| (value(row), row));
            let first = entries.next()?;
            let mut min = first;
            let mut max = first;
            for entry in entries {
                if entry.0 < min.0 {
                    min = entry;
                } else if entry.0 > max.0 {
                    max = entry;
                }
            }
            Some((min.1, max.1))
        }
        match self {
            Self::Numbers(values) => of(rows, |row| values[row as usize]),
            Self::Bytes(values) => of(rows, |row| bytes(values, row)),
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

fn select<T: Ord + Copy>(rows: &mut [u32], count: usize, value: impl Fn(u32) -> T) {
    let mut values: Vec<T> = rows.iter().map(|&row| value(row)).collect();
    let (smaller, &mut border, _) = values.select_nth_unstable(count);
    let mut ties_left = smaller.iter().filter(|&&value| value == border).count();
    let mut right = vec![0; rows.len() - count + 1];
    let mut left = 0;
    // Each row is written to both sides and kept on one, which spares a branch that is a coin toss.
    for place in 0..rows.len() {
        let row = rows[place];
        let value = value(rows[place]);
        let is_tie = value == border && ties_left > 0;
        rows[left] = row;
        right[place - left] = row;
        left += usize::from(is_tie | (value < border));
        ties_left -= usize::from(is_tie);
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
