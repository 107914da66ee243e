//! A manifest entry's metrics as core's statistics, and back.

use skipping_core::properties::Selection;
use skipping_core::schema::{ColumnId, Schema, Type};
use skipping_core::stats::{ColumnStats, Detail, FileStats};
use skipping_core::value::Value;

use crate::bounds::{from_bytes, straddles_sign, to_bytes};
use crate::manifest::{Entry, Metrics};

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
        let field = &schema[column].field;
        let metrics = &entry.metrics;
        if !field.ty.is_orderable() {
            return None;
        }
        let id = field.id?;
        let ty = &field.ty;
        let count = |counts: &[(i32, i64)]| u64::try_from(*find(counts, id)?).ok();
        let bound = |bounds: &[(i32, Vec<u8>)]| from_bytes(find(bounds, id)?, ty);
        let mut min = bound(&metrics.lower_bounds);
        let mut max = bound(&metrics.upper_bounds);
        // A NaN bound means that the writer's comparisons went wrong, for both ends.
        if min.iter().chain(&max).any(Value::is_nan) {
            min = None;
            max = None;
        }
        if *ty == Type::Uuid && !as_stored {
            (min, max) = sound_uuid_bounds(min, max, entry.split_offsets.len() <= 1);
        }
        // Java has left the rows under a null struct out of both counts.
        let counts_all_rows =
            as_stored || count(&metrics.value_counts).is_none_or(|values| values == entry.rows as u64);
        let null_count = if counts_all_rows { count(&metrics.null_counts) } else { None };
        let nan_count = if ty.is_float() { count(&metrics.nan_counts) } else { None };
        let stats = ColumnStats { min, max, null_count, nan_count };
        (stats != ColumnStats::default()).then_some((column, stats))
    };
    columns.filter_map(decode).collect()
}

/// Java orders UUIDs by signed halves. Bounds in that order either cross, which core discards, or
/// agree with the unsigned order on the first half. Merging several row groups' unsigned bounds by it
/// gives bounds that hold in neither order.
fn sound_uuid_bounds(min: Option<Value>, max: Option<Value>, is_one_group: bool) -> (Option<Value>, Option<Value>) {
    let first_half = |bound: &Value, rest: u8| Value::Bytes([&bound.as_bytes()[..8], &[rest; 8]].concat());
    let bounds = if is_one_group { min.zip(max) } else { None };
    match bounds {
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

        let min = stats.min.as_ref();
        let max = stats.max.as_ref();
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
#[cfg(test)]
mod tests;
