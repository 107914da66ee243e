//! Statistics as Spark writes them. Spark answers MIN and MAX from numeric bounds, so those are exact
//! or absent, never padded.

use std::collections::BTreeMap;

use arrow::temporal_conversions::timestamp_us_to_datetime;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use skipping_core::schema::{Schema, Type};
use skipping_core::stats::FileStats;
use skipping_core::value::Value;

use super::raw::Picker;

/// Binary bounds in our tag keep this many bytes.
const BINARY_PREFIX: usize = 16;

/// The days of the years 1 to 9999, outside which some readers fail on the whole document.
const PLAIN_DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;

#[derive(Default, Serialize)]
struct Section(BTreeMap<String, Node>);

#[derive(Serialize)]
#[serde(untagged)]
enum Node {
    Leaf(Box<RawValue>),
    Struct(Section),
}

impl Section {
    fn put(&mut self, path: &[String], json: Option<Box<RawValue>>) {
        match (path, json) {
            ([name], Some(json)) => drop(self.0.insert(name.clone(), Node::Leaf(json))),
            ([name, rest @ ..], json @ Some(_)) => {
                if let Node::Struct(members) =
                    self.0.entry(name.clone()).or_insert_with(|| Node::Struct(Self::default()))
                {
                    members.put(rest, json);
                }
            }
            _ => {}
        }
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    #[serde(skip_serializing_if = "Option::is_none")]
    num_records: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_values: Option<Section>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_values: Option<Section>,
    #[serde(skip_serializing_if = "Section::is_empty")]
    null_count: Section,
    #[serde(skip_serializing_if = "Section::is_empty")]
    nan_count: Section,
    #[serde(skip_serializing_if = "Option::is_none")]
    tight_bounds: Option<bool>,
}

impl Document {
    fn put_bounds(&mut self, path: &[String], min: Option<Box<RawValue>>, max: Option<Box<RawValue>>) {
        self.min_values.get_or_insert_default().put(path, min);
        self.max_values.get_or_insert_default().put(path, max);
    }
}

/// A file's `stats`, and our tag if it has anything to say.
///
/// `is_wide` is for a file with a deletion vector, whose statistics cover its deleted rows too. The
/// bounds of variant columns are carried over from the `previous` statistics.
pub(crate) fn encode(
    schema: &Schema,
    prefix_length: usize,
    rows: u64,
    stats: &FileStats,
    is_wide: bool,
    previous: Option<&str>,
) -> (String, Option<String>) {
    let mut main = Document { num_records: Some(rows), tight_bounds: is_wide.then_some(false), ..Document::default() };
    let mut extra = Document::default();
    for (&id, stats) in stats {
        let path = &schema[id].physical_path;
        let ty = &schema[id].field.ty;
        main.null_count.put(path, stats.null_count.and_then(json));
        extra.nan_count.put(path, stats.nan_count.and_then(json));

        let min = stats.min.as_ref().and_then(|min| standard(&min.prefix(prefix_length), ty));
        let max = match &stats.max {
            // To Spark the maximum of such a file is NaN, and a finite one would hide it.
            _ if stats.nan_count.is_some_and(|count| count > 0) => None,
            Some(Value::Text(max)) => string_max(max, prefix_length).and_then(json),
            max => max.as_ref().and_then(|max| standard(max, ty)),
        };
        if matches!(ty, Type::Float | Type::Double | Type::Boolean | Type::Binary) {
            let own = |bound: Option<Value>, standard: &Option<_>| {
                if standard.is_none() { json(bound?.to_text(ty)?) } else { None }
            };
            let own_min = own(stats.min.as_ref().map(|min| min.prefix(BINARY_PREFIX)), &min);
            let own_max = own(stats.max.as_ref().and_then(|max| max.shortened_upper_bound(BINARY_PREFIX)), &max);
            if own_min.is_some() || own_max.is_some() {
                extra.put_bounds(path, own_min, own_max);
            }
        }
        main.put_bounds(path, min, max);
    }
    let variants = || {
        schema
            .leaves()
            .filter(|(_, column)| column.field.ty == Type::Variant)
            .map(|(_, column)| column.physical_path.as_slice())
    };
    for (path, old) in variants().zip(Picker::new(variants()).pick(previous).columns) {
        let carried = |text: Option<&str>| RawValue::from_string(text?.to_owned()).ok();
        main.put_bounds(path, carried(old.min), carried(old.max));
    }
    let text = |document: &Document| serde_json::to_string(document).unwrap_or_default();
    (text(&main), Some(text(&extra)).filter(|text| text != "{}"))
}

fn json(value: impl Serialize) -> Option<Box<RawValue>> {
    to_raw_value(&value).ok()
}

fn standard(value: &Value, ty: &Type) -> Option<Box<RawValue>> {
    match (value, ty) {
        (Value::Bool(_) | Value::Bytes(_), _) => None,
        // A float is written with the digits of its double, which stay right if the column is widened.
        (Value::Float(number), _) => number.is_finite().then(|| json(number))?,
        (Value::Text(text), _) => json(text),
        (Value::Int(day), Type::Date) => PLAIN_DAYS.contains(day).then(|| json(value.to_text(ty)?))?,
        (Value::Int(micros), Type::Timestamp { zoned, .. }) => {
            if !PLAIN_DAYS.contains(&micros.div_euclid(86_400_000_000)) {
                return None;
            }
            let time = timestamp_us_to_datetime(*micros as i64)?;
            json(format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if *zoned { "Z" } else { "" }))
        }
        (Value::Int(_), _) => RawValue::from_string(value.to_text(ty)?).ok(),
    }
}

/// Cuts at `length` UTF-16 units, and appends a character above the one that followed.
fn string_max(max: &str, length: usize) -> Option<String> {
    let mut units = 0;
    for (place, character) in max.char_indices() {
        units += character.len_utf16();
        if units > length && character != char::MAX {
            let tie_breaker = if character < '\u{7f}' { '\u{7f}' } else { char::MAX };
            return (length > 0).then(|| format!("{}{tie_breaker}", &max[..place]));
        }
        if units > length.saturating_mul(2) {
            return None;
        }
    }
    Some(max.to_owned())
}
