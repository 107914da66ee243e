//! From stored statistics to sound ones. Each known fault of a writer is allowed for here, since the
//! log does not say who wrote a file's statistics.

use skipping_core::schema::{ColumnId, Schema, Type};
use skipping_core::stats::{ColumnStats, FileStats};
use skipping_core::value::Value;

use super::raw::{Picker, RawColumn};

/// Up to here a decimal's digits survive a trip through a double.
const EXACT_IN_A_DOUBLE: i128 = 100_000_000_000_000;

const MICROS_OF_1973: i128 = 94_694_400_000_000;

/// delta-rs before 0.12 counted dates from the year 1: these are its 1970 to 2969, and its 9999.
const SHIFTED_DATES: [std::ops::Range<i128>; 2] = [i128::MIN..-354_285, 2_213_369..2_213_737];

pub(crate) struct Decoder {
    picker: Picker,
    columns: Vec<Wanted>,
    /// A string maximum of this many UTF-16 units may have been cut.
    shortest_cut: usize,
    as_stored: bool,
}

struct Wanted {
    id: ColumnId,
    ty: Type,
    was_float: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Min,
    Max,
}

impl Decoder {
    /// `was_float` are the double columns that were widened from float.
    pub(crate) fn new(
        schema: &Schema,
        columns: impl Iterator<Item = ColumnId>,
        was_float: &[ColumnId],
        prefix_length: usize,
        as_stored: bool,
    ) -> Self {
        let columns: Vec<_> = columns
            .map(|id| Wanted { id, ty: schema[id].field.ty.clone(), was_float: was_float.contains(&id) })
            .collect();
        let picker = Picker::new(columns.iter().map(|column| schema[column.id].physical_path.as_slice()));
        // A cut never splits a surrogate pair, so it may fall one unit short.
        let shortest_cut = prefix_length.min(skipping_core::properties::DEFAULT_PREFIX_LENGTH - 1);
        Self { picker, columns, shortest_cut, as_stored }
    }

    /// The row count and statistics in an action's `stats` and in our tag.
    pub(crate) fn decode(&self, stats: Option<&str>, extra: Option<&str>) -> (Option<u64>, FileStats) {
        let main = self.picker.pick(stats);
        let extra = extra.map(|extra| self.picker.pick(Some(extra)));
        let decode = |(slot, (column, raw)): (usize, (&Wanted, &RawColumn))| {
            let count = |text: Option<&str>| text?.parse::<u64>().ok();
            // Statistics that someone has dropped stay dropped, ours included.
            let ours = match &extra {
                Some(extra) if raw.null_count.is_some() => extra.columns[slot],
                _ => Default::default(),
            };
            let bound = |end, text: Option<&str>, own: Option<&str>| {
                text.and_then(|text| self.bound(column, end, text)).or_else(|| own_bound(&column.ty, own?))
            };
            let mut min = bound(End::Min, raw.min, ours.min);
            let mut max = bound(End::Max, raw.max, ours.max);
            if min.as_ref().is_some_and(Value::is_nan) {
                min = None;
                max = None;
            }
            // Wide statistics promise only "no nulls" or "all nulls"; delta-rs has counted a list's elements.
            let has_null_count = self.as_stored || column.ty.is_orderable();
            let is_trusted = |&nulls: &u64| !main.is_wide || nulls == 0 || Some(nulls) == main.rows;
            let null_count = if has_null_count { count(raw.null_count).filter(is_trusted) } else { None };
            let stats =
                ColumnStats { min, max: max.filter(|max| !max.is_nan()), null_count, nan_count: count(ours.nan_count) };
            (stats != ColumnStats::default()).then_some((column.id, stats))
        };
        (main.rows, self.columns.iter().zip(&main.columns).enumerate().filter_map(decode).collect())
    }

    fn bound(&self, column: &Wanted, end: End, json: &str) -> Option<Value> {
        let ty = &column.ty;
        let quoted = json.starts_with('"').then(|| serde_json::from_str::<String>(json).ok());
        let text = quoted.as_ref().map_or(Some(json), Option::as_deref)?;
        let outward = |by: i128| if end == End::Max { by } else { -by };
        let value = match ty {
            Type::Binary => return None,
            Type::String => Value::Text(quoted.clone()??),
            _ => Value::parse(text, ty)?,
        };
        Some(match (value, ty) {
            // A maximum is floored to the millisecond by the protocol, not by a fault.
            (Value::Int(micros), Type::Timestamp { zoned, .. }) => {
                let micros = if end == End::Max { micros - micros.rem_euclid(1000) + 999 } else { micros };
                // Spark before 4.0 dropped the seconds of historic zone offsets.
                let is_inexact = *zoned && micros < MICROS_OF_1973 && !text.ends_with('Z') && !self.as_stored;
                Value::Int(micros + if is_inexact { outward(60_000_000) } else { 0 })
            }
            (value, _) if self.as_stored => value,
            // delta-rs passes decimals through a double, and clamps those of scale 0 to a long.
            (Value::Int(digits), Type::Decimal { scale, .. }) => match digits {
                _ if *scale == 0 && (digits == i64::MAX.into() || digits == i64::MIN.into()) => return None,
                _ if digits.unsigned_abs() < EXACT_IN_A_DOUBLE as u128 => Value::Int(digits),
                _ => Value::Int(digits.saturating_add(outward((digits.unsigned_abs() >> 50) as i128 + 1))),
            },
            (Value::Int(day), Type::Date)
                if end == End::Max && SHIFTED_DATES.iter().any(|range| range.contains(&day)) =>
            {
                return None;
            }
            // A float printed as 0.1 was really 0.10000000149.
            (Value::Float(number), _) if column.was_float && !number.is_nan() => {
                let as_float = f64::from(text.parse::<f32>().ok()?);
                Value::Float(if end == End::Max { number.max(as_float) } else { number.min(as_float) })
            }
            (Value::Text(max), _) if end == End::Max => self.string_max(max)?,
            (value, _) => value,
        })
    }

    /// The protocol promises only a prefix, so anything that starts with a cut maximum may be there.
    fn string_max(&self, mut max: String) -> Option<Value> {
        let dropped = match max.chars().last() {
            // Spark before 3.3 appended this, which sorts below emoji, and could split a surrogate pair.
            Some('\u{fffd}') => 2,
            _ if max.encode_utf16().count() < self.shortest_cut => return Some(Value::Text(max)),
            Some('\u{7f}' | char::MAX) => 1,
            _ => 0,
        };
        for _ in 0..dropped {
            max.pop();
        }
        Value::Text(max).after_prefix()
    }
}

fn own_bound(ty: &Type, json: &str) -> Option<Value> {
    let text = json.trim_matches('"');
    if *ty == Type::Binary { Value::from_hex(text) } else { Value::parse(text, ty) }
}
