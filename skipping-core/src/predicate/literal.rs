//! SQL's constants, intervals and type names.

use sqlparser::ast::{self, DataType, ExactNumberInfo, TimezoneInfo, UnaryOperator};

use super::coerce::not_a;
use super::term::Kind;
use crate::error::{Error, Result};
use crate::schema::Type;
use crate::value::Value;
use crate::value::number::{Decimal, MAX_DIGITS, digit_count};
use crate::value::time::Unit;

pub(super) fn constant(value: &ast::Value) -> Result<Kind> {
    Ok(match value {
        ast::Value::Null => Kind::Null,
        ast::Value::Boolean(value) => Kind::constant(Value::Bool(*value), Type::Boolean),
        ast::Value::SingleQuotedString(text) => Kind::constant(Value::Text(text.clone()), Type::String),
        ast::Value::HexStringLiteral(hex) => {
            Kind::constant(Value::from_hex(hex).ok_or_else(|| not_a(hex, &Type::Binary))?, Type::Binary)
        }
        ast::Value::Number(text, _) if text.contains(['e', 'E']) => {
            Kind::constant(Value::Float(text.parse().map_err(|_| not_a(text, &Type::Double))?), Type::Double)
        }
        ast::Value::Number(text, _) => exact_number(text).ok_or_else(|| {
            Error::invalid(format!("{text} has more than {MAX_DIGITS} digits; write it with an exponent, as a double"))
        })?,
        other => return Err(Error::invalid(format!("{other} is not a constant that a predicate can hold"))),
    })
}

fn exact_number(text: &str) -> Option<Kind> {
    let Decimal { digits, scale } = Decimal::parse(text)?;
    let scale = u8::try_from(scale).ok()?;
    let precision = digit_count(digits).max(scale);
    let integer = [Type::Int, Type::Long].into_iter().find(|ty| !text.contains('.') && ty.holds(digits));
    (precision <= MAX_DIGITS)
        .then(|| Kind::constant(Value::Int(digits), integer.unwrap_or(Type::Decimal { precision, scale })))
}

/// A span of calendar months and of nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Interval {
    pub(super) months: i32,
    pub(super) nanos: i128,
}

impl Interval {
    /// Reads `INTERVAL 1 DAY`, `INTERVAL '1' DAY` or `INTERVAL '1 day 2 hours'`.
    pub(super) fn parse(interval: &ast::Interval) -> Result<Self> {
        let amount = match &*interval.value {
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => text.clone(),
            number @ (ast::Expr::Value(_) | ast::Expr::UnaryOp { op: UnaryOperator::Minus, .. }) => number.to_string(),
            _ => String::new(),
        };
        let text = format!("{amount} {}", interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default());
        let words: Vec<&str> = text.split_whitespace().collect();
        let add = |sum: Self, pair: &[&str]| {
            let count = pair[0].parse::<i32>().ok()?;
            let (months, nanos) = Unit::parse(pair.get(1)?)?.length();
            Some(Self {
                months: sum.months.checked_add(count.checked_mul(months)?)?,
                nanos: sum.nanos + i128::from(count) * nanos,
            })
        };
        let is_readable = !words.is_empty() && interval.last_field.is_none();
        let sum = if is_readable { words.chunks(2).try_fold(Self::default(), add) } else { None };
        sum.ok_or_else(|| Error::invalid("an interval is a whole number and a unit, such as INTERVAL 1 DAY"))
    }

    pub(super) fn negated(self) -> Self {
        Self { months: self.months.saturating_neg(), nanos: -self.nanos }
    }
}

/// Whether a cast can give this type. Arithmetic on decimals relies on their limits.
pub(super) fn is_cast_target(ty: &Type) -> bool {
    match *ty {
        Type::Decimal { precision, scale } => (1..=MAX_DIGITS).contains(&precision) && scale <= precision,
        _ => simple_type(&ty.to_string()).is_some(),
    }
}

pub(super) fn type_named(name: &DataType) -> Option<Type> {
    Some(match name {
        DataType::Decimal(digits) | DataType::Numeric(digits) | DataType::Dec(digits) => {
            let (precision, scale) = match *digits {
                ExactNumberInfo::None => (10, 0),
                ExactNumberInfo::Precision(precision) => (precision, 0),
                ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
            };
            let precision = u8::try_from(precision).ok()?;
            let scale = u8::try_from(scale).ok()?;
            Some(Type::Decimal { precision, scale }).filter(is_cast_target)?
        }
        DataType::Varchar(_) | DataType::Char(_) | DataType::Text => Type::String,
        DataType::Timestamp(_, TimezoneInfo::WithoutTimeZone) => Type::TIMESTAMP_NTZ,
        DataType::Timestamp(..) => Type::TIMESTAMP,
        other => simple_type(&other.to_string().to_lowercase())?,
    })
}

/// The types whose names are also functions that cast.
pub(super) fn simple_type(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" | "bool" => Type::Boolean,
        "tinyint" | "byte" => Type::Byte,
        "smallint" | "short" => Type::Short,
        "int" | "integer" => Type::Int,
        "bigint" | "long" => Type::Long,
        "float" | "real" => Type::Float,
        "double" | "double precision" => Type::Double,
        "string" => Type::String,
        "binary" => Type::Binary,
        "uuid" => Type::Uuid,
        "date" | "to_date" => Type::Date,
        "time" => Type::Time,
        "timestamp" | "timestamp_ltz" | "to_timestamp" => Type::TIMESTAMP,
        "timestamp_ntz" | "to_timestamp_ntz" => Type::TIMESTAMP_NTZ,
        "timestamp_ns" => Type::Timestamp { zoned: true, nanos: true },
        "timestamp_ntz_ns" => Type::Timestamp { zoned: false, nanos: true },
        _ => return None,
    })
}
