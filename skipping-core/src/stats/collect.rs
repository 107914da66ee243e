//! Statistics computed from the rows themselves. Footers are never consulted: they leave out NaN,
//! shorten strings, and lack bounds for some row groups.

use std::cmp::Ordering;

use arrow::array::{Array, ArrowPrimitiveType, AsArray, RecordBatch, StringArray};
use arrow::compute as kernels;
use arrow::datatypes::*;

use super::{ColumnStats, Detail, FileStats};
use crate::{Column, ColumnId, Result, Type, Value};

/// Collects the statistics of several columns.
pub(crate) struct Collector<'a>(Vec<ColumnCollector<'a>>);

impl<'a> Collector<'a> {
    pub(crate) fn new(schema: &'a crate::Schema, columns: impl IntoIterator<Item = (ColumnId, Detail)>) -> Self {
        Self(columns.into_iter().map(|(id, detail)| ColumnCollector::new(id, &schema[id], detail)).collect())
    }

    pub(crate) fn update(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.iter_mut().try_for_each(|column| column.update(batch))
    }

    /// Adds what another collector of the same columns saw.
    pub(crate) fn merge(&mut self, other: Self) {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            ours.add(theirs.seen);
        }
    }

    pub(crate) fn finish(self) -> FileStats {
        self.0.into_iter().map(ColumnCollector::finish).collect()
    }
}

pub(crate) struct ColumnCollector<'a> {
    id: ColumnId,
    column: &'a Column,
    detail: Detail,
    seen: Summary,
}

#[derive(Default)]
struct Summary {
    bounds: Option<(Value, Value)>,
    nulls: u64,
    nans: u64,
}

impl<'a> ColumnCollector<'a> {
    pub(crate) fn new(id: ColumnId, column: &'a Column, detail: Detail) -> Self {
        Self { id, column, detail, seen: Summary::default() }
    }

    pub(crate) fn update(&mut self, batch: &RecordBatch) -> Result<()> {
        self.add(summarise(&self.column.values_in(batch)?));
        Ok(())
    }

    fn add(&mut self, more: Summary) {
        // Iceberg wants -0.0 below 0.0 in bounds; SQL's order takes either.
        let below = |a: &Value, b: &Value| match (a, b) {
            (Value::Float(a), Value::Float(b)) => a.total_cmp(b).is_lt(),
            _ => a.compare(b).is_lt(),
        };
        self.seen.nulls += more.nulls;
        self.seen.nans += more.nans;
        self.seen.bounds = match (self.seen.bounds.take(), more.bounds) {
            (Some((min, max)), Some((low, high))) => {
                Some((if below(&low, &min) { low } else { min }, if below(&max, &high) { high } else { max }))
            }
            (either, or) => either.or(or),
        };
    }

    pub(crate) fn finish(self) -> (ColumnId, ColumnStats) {
        let (min, max) = match (self.detail, self.seen.bounds) {
            (Detail::Bounds { prefix: Some(prefix) }, Some((min, max)))
                if matches!(self.column.field.ty, Type::String | Type::Binary) =>
            {
                // Each format shortens in its own way, and looks at most this far to do it.
                let kept = prefix.saturating_mul(2).saturating_add(18);
                (Some(min.prefix(kept)), max.shortened_upper_bound(kept))
            }
            (Detail::Bounds { .. }, bounds) => bounds.unzip(),
            (Detail::Counts, _) => (None, None),
        };
        let nan_count = self.column.field.ty.is_float().then_some(self.seen.nans);
        (self.id, ColumnStats { min, max, null_count: Some(self.seen.nulls), nan_count })
    }
}

fn summarise(array: &dyn Array) -> Summary {
    fn both<T>(min: Option<T>, max: Option<T>, value: impl Fn(T) -> Value) -> Option<(Value, Value)> {
        Some((value(min?), value(max?)))
    }
    fn ints<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array) -> Option<(Value, Value)> {
        let array = array.as_primitive::<T>();
        both(kernels::min(array), kernels::max(array), |value| Value::Int(value.into()))
    }
    fn floats<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &dyn Array, nans: &mut u64) -> Option<(Value, Value)> {
        let mut bounds = None;
        for value in array.as_primitive::<T>().iter().flatten().map(Into::<f64>::into) {
            if value.is_nan() {
                *nans += 1;
            } else {
                let (min, max) = bounds.unwrap_or((value, value));
                bounds =
                    Some((std::cmp::min_by(min, value, f64::total_cmp), std::cmp::max_by(max, value, f64::total_cmp)));
            }
        }
        bounds.map(|(min, max)| (Value::Float(min), Value::Float(max)))
    }
    let bytes = |value: &[u8]| Value::Bytes(value.to_vec());
    let mut nans = 0;
    let bounds = match array.data_type() {
        DataType::Int8 => ints::<Int8Type>(array),
        DataType::Int16 => ints::<Int16Type>(array),
        DataType::Int32 => ints::<Int32Type>(array),
        DataType::Int64 => ints::<Int64Type>(array),
        DataType::Decimal64(..) => ints::<Decimal64Type>(array),
        DataType::Decimal128(..) => ints::<Decimal128Type>(array),
        DataType::Date32 => ints::<Date32Type>(array),
        DataType::Time64(TimeUnit::Microsecond) => ints::<Time64MicrosecondType>(array),
        DataType::Timestamp(TimeUnit::Microsecond, _) => ints::<TimestampMicrosecondType>(array),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => ints::<TimestampNanosecondType>(array),
        DataType::Float32 => floats::<Float32Type>(array, &mut nans),
        DataType::Float64 => floats::<Float64Type>(array, &mut nans),
        DataType::Boolean => {
            both(kernels::min_boolean(array.as_boolean()), kernels::max_boolean(array.as_boolean()), Value::Bool)
        }
        DataType::Utf8 => {
            let (min, max) = string_bounds(array.as_string()).unzip();
            both(min, max, |text| Value::Text(text.into()))
        }
        DataType::Binary => {
            both(kernels::min_binary(array.as_binary::<i32>()), kernels::max_binary(array.as_binary::<i32>()), bytes)
        }
        DataType::FixedSizeBinary(_) => {
            let array = array.as_fixed_size_binary();
            both(kernels::min_fixed_size_binary(array), kernels::max_fixed_size_binary(array), bytes)
        }
        _ => None,
    };
    Summary { bounds, nulls: array.logical_null_count() as u64, nans }
}

/// Most strings are placed by their first eight bytes, without a call to compare the rest.
fn string_bounds(array: &StringArray) -> Option<(&str, &str)> {
    let (offsets, data) = (array.value_offsets(), array.value_data());
    let head = |row: usize| {
        let (rest, length) = (&data[offsets[row] as usize..], (offsets[row + 1] - offsets[row]) as usize);
        let padded = || std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0));
        let first = u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded));
        (if length < 8 { first & !(u64::MAX >> (8 * length)) } else { first }, length.min(9), row)
    };
    let order = |a: (u64, usize, usize), b: (u64, usize, usize)| match (a.0, a.1).cmp(&(b.0, b.1)) {
        Ordering::Equal if a.1 > 8 => array.value(a.2).cmp(array.value(b.2)),
        decided => decided,
    };
    let mut heads = (0..array.len()).filter(|&row| array.is_valid(row)).map(head);
    let mut min = heads.next()?;
    let mut max = min;
    for head in heads {
        if head.0 <= min.0 && order(head, min).is_lt() {
            min = head;
        } else if head.0 >= max.0 && order(head, max).is_gt() {
            max = head;
        }
    }
    Some((array.value(min.2), array.value(max.2)))
}
