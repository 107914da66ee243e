//! Statistics computed from the rows themselves. Footers are never consulted: they leave out NaN,
//! shorten strings, and lack bounds for some row groups.

use arrow::array::{Array, ArrowPrimitiveType, AsArray, RecordBatch, StringArray};
use arrow::compute as kernels;
use arrow::datatypes::*;

use super::{ColumnStats, Detail, FileStats};
use crate::error::Result;
use crate::schema::{Column, ColumnId, Schema, Type};
use crate::value::Value;

/// Collects the statistics of several columns.
pub struct Collector<'a>(Vec<ColumnCollector<'a>>);

impl<'a> Collector<'a> {
    /// A collector for these columns that has seen no row.
    pub fn new(schema: &'a Schema, columns: impl IntoIterator<Item = (ColumnId, Detail)>) -> Self {
        Self(columns.into_iter().map(|(id, detail)| ColumnCollector::new(id, &schema[id], detail)).collect())
    }

    /// Takes in a batch that holds the columns, in the table's types.
    pub fn update(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.iter_mut().try_for_each(|column| column.update(batch))
    }

    /// Adds what another collector of the same columns saw.
    pub fn merge(&mut self, other: Self) {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            ours.add(theirs.seen);
        }
    }

    /// The statistics of all the rows seen.
    pub fn finish(self) -> FileStats {
        self.0.into_iter().map(ColumnCollector::finish).collect()
    }
}

/// The statistics of one column, so that columns can be collected on different threads.
pub struct ColumnCollector<'a> {
    id: ColumnId,
    column: &'a Column,
    detail: Detail,
    seen: Summary,
}

/// The bounds and counts of some values. The bounds leave out nulls and NaN.
#[derive(Default)]
struct Summary {
    bounds: Option<(Value, Value)>,
    nulls: u64,
    nans: u64,
}

impl<'a> ColumnCollector<'a> {
    /// A collector that has seen no row.
    pub fn new(id: ColumnId, column: &'a Column, detail: Detail) -> Self {
        Self { id, column, detail, seen: Summary::default() }
    }

    /// Takes in the column's values in a batch.
    pub fn update(&mut self, batch: &RecordBatch) -> Result<()> {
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
            (Some((min, max)), Some((more_min, more_max))) => {
                let min = if below(&more_min, &min) { more_min } else { min };
                let max = if below(&max, &more_max) { more_max } else { max };
                Some((min, max))
            }
            (seen_bounds, more_bounds) => seen_bounds.or(more_bounds),
        };
    }

    /// The statistics of the rows seen, with string bounds cut to their prefix.
    pub fn finish(self) -> (ColumnId, ColumnStats) {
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

/// Strings are compared by a number first: their first seven bytes, and their length up to eight. Only long
/// ones that tie for a bound on that need a call to compare the rest. The number of "ab" is 0x6162_0000_0000_0002.
fn string_bounds(array: &StringArray) -> Option<(&str, &str)> {
    let offsets = array.value_offsets();
    let data = array.value_data();
    let head = |ends: &[i32]| {
        let rest = &data[ends[0] as usize..];
        let length = (ends[1] - ends[0]) as u64;
        let padded = || std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0));
        let first = u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded));
        let prefix_mask = !(u64::MAX >> (8 * length.min(7)));
        (first & prefix_mask) | length.min(8)
    };
    let heads: Vec<u64> = offsets.windows(2).map(head).collect();
    let valid = || heads.iter().copied().enumerate().filter(|&(row, _)| array.is_valid(row));
    let (least, most) = valid().fold((u64::MAX, 0), |(least, most), (_, head)| (least.min(head), most.max(head)));
    let tied = |bound: u64| {
        let rows = valid().filter(move |&(_, head)| head == bound).map(|(row, _)| array.value(row));
        // Strings of under eight bytes with the same head are equal, so the first stands for all.
        let is_long = bound as u8 == 8;
        rows.take(if is_long { usize::MAX } else { 1 })
    };
    tied(least).min().zip(tied(most).max())
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn string_bounds_are_those_of_whole_strings() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let stem = ["", "aaaaa", "aaaaaaa"].choose(&mut random).unwrap();
            let rows = random.random_range(1..7);
            let text = |_| {
                let tail =
                    (0..random.random_range(0..5)).map(|_| *['\0', '\u{8}', 'a', 'é'].choose(&mut random).unwrap());
                Some(stem.chars().chain(tail).collect::<String>()).filter(|_| random.random_bool(0.8))
            };
            let array = (0..rows).map(text).collect::<StringArray>().slice(1, rows - 1);
            assert_eq!(string_bounds(&array), kernels::min_string(&array).zip(kernels::max_string(&array)));
        }
    }
}
