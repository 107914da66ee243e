//! Statistics to and from a manifest's metrics. Each known fault of a writer is allowed for here.

use iceberg::spec::FieldSummary;
use skipping_core::properties::Selection;
use skipping_core::{ColumnId, ColumnStats, Detail, FileStats, Range, Schema, Type, Value};

use crate::manifest::{Entry, Metrics};

/// Reads the specification's single-value form. A type's promotion leaves old bounds as they were,
/// so the length tells which type wrote them.
pub(crate) fn from_bytes(bytes: &[u8], ty: &Type) -> Option<Value> {
    let int = || Some(i128::from(i32::from_le_bytes(bytes.try_into().ok()?)));
    let long = || Some(i128::from(i64::from_le_bytes(bytes.try_into().ok()?)));
    Some(match (ty, bytes) {
        (Type::Boolean, [byte]) => Value::Bool(*byte != 0),
        (Type::Int | Type::Date, _) | (Type::Long, [_, _, _, _]) => Value::Int(int()?),
        (Type::Timestamp { .. }, [_, _, _, _]) => Value::Int(int()? * Type::Date.tick_nanos()? / ty.tick_nanos()?),
        (Type::Long | Type::Time | Type::Timestamp { .. }, _) => Value::Int(long()?),
        (Type::Float, _) | (Type::Double, [_, _, _, _]) => {
            Value::Float(f32::from_le_bytes(bytes.try_into().ok()?).into())
        }
        (Type::Double, _) => Value::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
        (Type::Decimal { .. }, [first, rest @ ..]) if rest.len() < 16 => {
            Value::Int(rest.iter().fold(i128::from(*first as i8), |digits, &byte| digits << 8 | i128::from(byte)))
        }
        (Type::String, _) => Value::Text(str::from_utf8(bytes).ok()?.to_owned()),
        (Type::Uuid, _) if bytes.len() != 16 => return None,
        (Type::Binary | Type::Fixed(_) | Type::Uuid, _) => Value::Bytes(bytes.to_vec()),
        _ => return None,
    })
}

pub(crate) fn to_bytes(value: &Value, ty: &Type) -> Vec<u8> {
    match (value, ty) {
        (Value::Bool(value), _) => vec![u8::from(*value)],
        (Value::Int(digits), Type::Decimal { .. }) => {
            let sign_bits = if *digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
            digits.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
        }
        (Value::Int(number), Type::Int | Type::Date) => (*number as i32).to_le_bytes().to_vec(),
        (Value::Int(number), _) => (*number as i64).to_le_bytes().to_vec(),
        (Value::Float(number), Type::Float) => (*number as f32).to_le_bytes().to_vec(),
        (Value::Float(number), _) => number.to_le_bytes().to_vec(),
        (Value::Text(_) | Value::Bytes(_), _) => value.as_bytes().to_vec(),
    }
}

/// Whether Java, which compares a UUID's halves as signed longs, would misorder values between these.
pub(crate) fn straddles_sign(low: &Value, high: &Value) -> bool {
    let (low, high) = (low.as_bytes(), high.as_bytes());
    let deciding = if low.get(..8) == high.get(..8) { 8 } else { 0 };
    low.get(deciding).map(|byte| byte >> 7) != high.get(deciding).map(|byte| byte >> 7)
}

/// The statistics of some columns in an entry; with `as_stored`, as other engines would take them.
pub(crate) fn decode(
    schema: &Schema,
    columns: impl Iterator<Item = ColumnId>,
    entry: &Entry,
    as_stored: bool,
) -> FileStats {
    fn find<T>(pairs: &[(i32, T)], id: i32) -> Option<&T> {
        // Most writers list field ids densely and in order.
        let guess = usize::try_from(id - 1).ok().and_then(|place| pairs.get(place)).filter(|(other, _)| *other == id);
        guess.or_else(|| pairs.iter().find(|(other, _)| *other == id)).map(|(_, value)| value)
    }
    let decode = |column: ColumnId| {
        let (field, metrics) = (&schema[column].field, &entry.metrics);
        let (id, ty) = (field.id.filter(|_| field.ty.is_orderable())?, &field.ty);
        let count = |counts: &[(i32, i64)]| u64::try_from(*find(counts, id)?).ok();
        let bound = |bounds: &[(i32, Vec<u8>)]| from_bytes(find(bounds, id)?, ty);
        let (mut min, mut max) = (bound(&metrics.lower_bounds), bound(&metrics.upper_bounds));
        // A NaN bound means that the writer's comparisons went wrong, for both ends.
        if min.iter().chain(&max).any(Value::is_nan) {
            (min, max) = (None, None);
        }
        if *ty == Type::Uuid && !as_stored {
            (min, max) = sound_uuid_bounds(min, max, entry.split_offsets.len() <= 1);
        }
        // Java has left the rows under a null struct out of both counts.
        let counts_all_rows =
            as_stored || count(&metrics.value_counts).is_none_or(|values| values == entry.rows as u64);
        let null_count = count(&metrics.null_counts).filter(|_| counts_all_rows);
        let stats =
            ColumnStats { min, max, null_count, nan_count: count(&metrics.nan_counts).filter(|_| ty.is_float()) };
        (stats != ColumnStats::default()).then_some((column, stats))
    };
    columns.filter_map(decode).collect()
}

/// Java orders UUIDs by signed halves. Bounds in that order either cross, which core discards, or
/// agree with the unsigned order on the first half. Merging several row groups' unsigned bounds by it
/// gives bounds that hold in neither order.
fn sound_uuid_bounds(min: Option<Value>, max: Option<Value>, is_one_group: bool) -> (Option<Value>, Option<Value>) {
    let first_half = |bound: &Value, rest: u8| Value::Bytes([&bound.as_bytes()[..8], &[rest; 8]].concat());
    match min.zip(max).filter(|_| is_one_group) {
        Some((min, max)) if min == max => (Some(min), Some(max)),
        Some((min, max)) => (Some(first_half(&min, 0)), Some(first_half(&max, u8::MAX))),
        None => (None, None),
    }
}

pub(crate) fn encode(schema: &Schema, selection: &Selection, rows: u64, stats: &FileStats) -> Metrics {
    let mut metrics = Metrics::default();
    for (&column, stats) in stats {
        let (Some(id), ty) = (schema[column].field.id, &schema[column].field.ty) else { continue };
        metrics.value_counts.push((id, rows as i64));
        metrics.null_counts.extend(stats.null_count.map(|count| (id, count as i64)));
        metrics.nan_counts.extend(stats.nan_count.map(|count| (id, count as i64)));

        let (min, max) = (stats.min.as_ref(), stats.max.as_ref());
        let (min, max) = match (selection.detail(column), ty) {
            (Some(Detail::Bounds { prefix: Some(0) }), Type::String | Type::Binary) => (None, None),
            (Some(Detail::Bounds { prefix: Some(length) }), Type::String | Type::Binary) => {
                (min.map(|min| min.prefix(length)), max.and_then(|max| max.shortened_upper_bound(length)))
            }
            (_, Type::Uuid) if min.zip(max).is_some_and(|(min, max)| straddles_sign(min, max)) => (None, None),
            _ => (min.cloned(), max.cloned()),
        };
        metrics.lower_bounds.extend(min.map(|min| (id, to_bytes(&min, ty))));
        metrics.upper_bounds.extend(max.map(|max| (id, to_bytes(&max, ty))));
    }
    metrics
}

/// The partition values that a manifest's files could have in one field.
pub(crate) fn summary_range(summary: &FieldSummary, ty: &Type) -> Range {
    let bound = |bytes: &Option<iceberg::spec::ByteBuf>| from_bytes(bytes.as_ref()?, ty);
    let is_sound = |(low, high): &(Value, Value)| {
        low.compare(high).is_le() && !high.is_nan() && (*ty != Type::Uuid || low == high)
    };
    let (low, high) = bound(&summary.lower_bound).zip(bound(&summary.upper_bound)).filter(is_sound).unzip();
    let nans = ty.is_float() && summary.contains_nan != Some(false);
    // Without bounds every value is null or NaN, if the summary admits to either.
    let values = summary.lower_bound.is_some()
        || summary.upper_bound.is_some()
        || !(summary.contains_null || summary.contains_nan == Some(true));
    Range { low, high, values, nulls: summary.contains_null, nans }
}

#[cfg(test)]
mod tests;
