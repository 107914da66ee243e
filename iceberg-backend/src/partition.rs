//! Partition specs and their transforms.

use std::sync::Arc;

use chrono::{Datelike, Months, NaiveDate};
use iceberg::spec::{Datum, Transform as Kind};
use iceberg::transform::create_transform_function;
use serde_json::Value as Json;
use skipping_core::backend::{PartitionField, Transform};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::schema::{Schema, Type};
use skipping_core::value::Value;

use crate::{bounds, schema};

const HOUR_NANOS: i128 = 3_600_000_000_000;
const DAY_NANOS: i128 = 24 * HOUR_NANOS;
const FIRST_FIELD_ID: i32 = 1000;

#[derive(Debug, Clone)]
pub(crate) struct Spec {
    pub(crate) id: i32,
    pub(crate) fields: Vec<SpecField>,
    /// The list of fields, as the metadata has it.
    pub(crate) json: Json,
}

#[derive(Debug, Clone)]
pub(crate) struct SpecField {
    pub(crate) id: i32,
    pub(crate) source_id: i32,
    /// False for a transform or a source column that we cannot tell the type of.
    pub(crate) is_known: bool,
    pub(crate) is_void: bool,
    pub(crate) core: PartitionField,
}

impl Spec {
    /// `dropped_type` gives the type of a source column that the schema no longer has.
    pub(crate) fn parse(id: i32, json: &Json, schema: &Schema, dropped_type: impl Fn(i32) -> Option<Type>) -> Self {
        let field = |(json, place): (&Json, i32)| {
            let source_id = json["source-id"].as_i64().unwrap_or(-1) as i32;
            let name = json["transform"].as_str().unwrap_or("unknown");
            let source = schema.with_field_id(source_id);
            let source_type = source.map(|id| schema[id].field.ty.clone()).or_else(|| dropped_type(source_id));
            let kind = name
                .parse()
                .ok()
                .filter(|kind| source_type.is_some() && !matches!(kind, Kind::Bucket(0) | Kind::Truncate(0)));
            let kind = kind.unwrap_or(Kind::Unknown);
            let source_type = source_type.unwrap_or(Type::Int);
            let column = source.map_or_else(|| format!("dropped column {source_id}"), |id| schema[id].to_string());
            let (ty, spelling) = match kind {
                Kind::Identity => (source_type.clone(), column),
                Kind::Truncate(width) => (source_type.clone(), format!("truncate({width}, {column})")),
                Kind::Bucket(count) => (Type::Int, format!("bucket({count}, {column})")),
                Kind::Void => (source_type.clone(), format!("void({column})")),
                _ => (if kind == Kind::Day { Type::Date } else { Type::Int }, format!("{name}({column})")),
            };
            let core = PartitionField {
                name: json["name"].as_str().unwrap_or_default().to_owned(),
                spelling,
                ty,
                source: if matches!(kind, Kind::Void | Kind::Unknown) { None } else { source },
                transform: (kind != Kind::Identity).then(|| Arc::new(Function { kind, source_type }) as _),
            };
            let id = json["field-id"].as_i64().map_or(FIRST_FIELD_ID + place, |id| id as i32);
            SpecField {
                id,
                source_id,
                is_known: kind != Kind::Unknown || name == "void",
                is_void: name == "void",
                core,
            }
        };
        Self { id, fields: json.as_array().into_iter().flatten().zip(0..).map(field).collect(), json: json.clone() }
    }

    pub(crate) fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.is_void)
    }
}

/// A transform on one type. Only the hash is the iceberg crate's: its `day` is off by one for some
/// times before 1970, and it cannot truncate binary values.
#[derive(Debug)]
struct Function {
    kind: Kind,
    source_type: Type,
}

impl Function {
    fn partition_value(&self, value: &Value) -> Option<Value> {
        let nanos = || value.as_int()?.checked_mul(self.source_type.tick_nanos()?);
        let months = || {
            let date = NaiveDate::from_epoch_days(i32::try_from(nanos()?.div_euclid(DAY_NANOS)).ok()?)?;
            Some(i128::from((date.year() - 1970) * 12) + i128::from(date.month0()))
        };
        let number = match (self.kind, value) {
            (Kind::Year, _) => months()?.div_euclid(12),
            (Kind::Month, _) => months()?,
            (Kind::Day, _) => nanos()?.div_euclid(DAY_NANOS),
            (Kind::Hour, _) => nanos()?.div_euclid(HOUR_NANOS),
            (Kind::Truncate(width), Value::Int(number)) => {
                return Some(number - number.rem_euclid(width.into()))
                    .filter(|&start| self.source_type.holds(start))
                    .map(Value::Int);
            }
            (Kind::Truncate(width), _) => return Some(value.prefix(width as usize)),
            _ => {
                let datum = Datum::try_from_bytes(
                    &bounds::to_bytes(value, &self.source_type),
                    schema::primitive(&self.source_type)?,
                )
                .ok()?;
                return schema::value(
                    create_transform_function(&self.kind).ok()?.transform_literal(&datum).ok()??.literal().clone(),
                );
            }
        };
        Type::Int.holds(number).then_some(Value::Int(number))
    }

    /// The first tick of a year, month, day or hour since 1970.
    fn start_of(&self, period: i128) -> Option<i128> {
        let nanos = match self.kind {
            Kind::Hour => period * HOUR_NANOS,
            Kind::Day => period * DAY_NANOS,
            _ => {
                let months = i32::try_from(if self.kind == Kind::Year { period * 12 } else { period }).ok()?;
                let year = NaiveDate::from_ymd_opt(1970 + months.div_euclid(12), 1, 1)?;
                i128::from(year.checked_add_months(Months::new(months.rem_euclid(12) as u32))?.to_epoch_days())
                    * DAY_NANOS
            }
        };
        Some(nanos.div_euclid(self.source_type.tick_nanos()?))
    }
}

impl Transform for Function {
    fn apply(&self, value: &Value) -> Result<Value> {
        let text = || value.to_text(&self.source_type).unwrap_or_else(|| format!("{value:?}"));
        let out_of_range = || {
            Error::new(
                ErrorKind::InvalidData,
                format!("the partition transform {} has no value for {}; leave its rows out", self.kind, text()),
            )
        };
        self.partition_value(value).ok_or_else(out_of_range)
    }

    fn source_bounds(&self, low: Option<&Value>, high: Option<&Value>) -> Option<(Option<Value>, Option<Value>)> {
        match self.kind {
            Kind::Year | Kind::Month | Kind::Day | Kind::Hour => {
                // Java before 0.11 rounded times before 1970 up, into the next period.
                let is_exact = |period: i128| period > 0 || (self.kind == Kind::Day && self.source_type == Type::Date);
                let first = low
                    .and_then(Value::as_int)
                    .and_then(|period| self.start_of(period - i128::from(!is_exact(period))));
                let last = high.and_then(Value::as_int).and_then(|period| Some(self.start_of(period + 1)? - 1));
                Some((first.map(Value::Int), last.map(Value::Int)))
            }
            Kind::Truncate(width) => {
                let last = high.and_then(|high| match high {
                    Value::Int(start) => Some(Value::Int(start.checked_add(i128::from(width) - 1)?)),
                    // A value shorter than the width is whole, but as a manifest's largest it only bounds prefixes.
                    short if low == Some(short) && short.prefix(width as usize - 1) == *short => Some(short.clone()),
                    prefix => prefix.after_prefix(),
                });
                // Java wraps around when it truncates the very smallest numbers.
                let may_have_wrapped = matches!(last, Some(Value::Int(last)) if !self.source_type.holds(last));
                let first = if may_have_wrapped { None } else { low.cloned() };
                Some((first, last))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests;
