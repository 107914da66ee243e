//! Rust's values as the constants of a predicate.

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};

use super::builder::Operand;
use super::term::Kind;
use crate::error::Error;
use crate::schema::Type;
use crate::value::Value;
use crate::value::number::{MAX_DIGITS, digit_count};
use crate::value::time::from_calendar;

impl Operand {
    /// The exact number `digits` × 10^-`scale`. `decimal(1999, 2)` is 19.99.
    pub fn decimal(digits: i128, scale: u8) -> Self {
        let precision = digit_count(digits).max(scale);
        if precision > MAX_DIGITS {
            return Self::leaf(Kind::Failed(Error::invalid(format!(
                "a decimal has at most {MAX_DIGITS} digits; use a double"
            ))));
        }
        Self::leaf(Kind::constant(Value::Int(digits), Type::Decimal { precision, scale }))
    }

    /// In microseconds, unless that would cut the time short. Such a type also reaches past the year 2262.
    fn timestamp(time: NaiveDateTime, zoned: bool) -> Self {
        let nanos = from_calendar(time);
        let needs_nanos = nanos % 1000 != 0;
        let ticks = if needs_nanos { nanos } else { nanos / 1000 };
        Self::leaf(Kind::constant(Value::Int(ticks), Type::Timestamp { zoned, nanos: needs_nanos }))
    }
}

impl From<bool> for Operand {
    fn from(value: bool) -> Self {
        Self::leaf(Kind::constant(Value::Bool(value), Type::Boolean))
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::leaf(Kind::constant(Value::Int(value.into()), Type::Int))
    }
}

impl From<i64> for Operand {
    fn from(value: i64) -> Self {
        Self::leaf(Kind::constant(Value::Int(value.into()), Type::Long))
    }
}

impl From<f32> for Operand {
    fn from(value: f32) -> Self {
        Self::leaf(Kind::constant(Value::Float(value.into()), Type::Float))
    }
}

impl From<f64> for Operand {
    fn from(value: f64) -> Self {
        Self::leaf(Kind::constant(Value::Float(value), Type::Double))
    }
}

impl From<&str> for Operand {
    fn from(value: &str) -> Self {
        Self::leaf(Kind::constant(Value::Text(value.to_owned()), Type::String))
    }
}

impl From<String> for Operand {
    fn from(value: String) -> Self {
        Self::leaf(Kind::constant(Value::Text(value), Type::String))
    }
}

impl From<&[u8]> for Operand {
    fn from(value: &[u8]) -> Self {
        Self::leaf(Kind::constant(Value::Bytes(value.to_vec()), Type::Binary))
    }
}

impl From<NaiveDate> for Operand {
    fn from(value: NaiveDate) -> Self {
        Self::leaf(Kind::constant(Value::Int(value.to_epoch_days().into()), Type::Date))
    }
}

impl From<DateTime<Utc>> for Operand {
    fn from(value: DateTime<Utc>) -> Self {
        Self::timestamp(value.naive_utc(), true)
    }
}

impl From<NaiveDateTime> for Operand {
    fn from(value: NaiveDateTime) -> Self {
        Self::timestamp(value, false)
    }
}

impl<T: Into<Self>> From<Option<T>> for Operand {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self::leaf(Kind::Null), Into::into)
    }
}
