//! Values to and from text, in the forms that Spark SQL casts.

use super::types::Type;
use crate::value::Value;
use crate::value::number::{Decimal, Rounding, decimal_text};
use crate::value::time::{parse_clock, parse_timestamp, to_calendar};

impl Value {
    /// Reads text as a value of a type. A decimal is rounded to the type's scale, and a time is
    /// floored to its resolution; one without an offset is in UTC.
    pub fn parse(text: &str, ty: &Type) -> Option<Self> {
        let trimmed = text.trim();
        match ty {
            Type::String => Some(Self::Text(text.to_owned())),
            Type::Binary | Type::Fixed(_) => Some(Self::Bytes(text.into())),
            Type::Uuid => Some(Self::Bytes(uuid::Uuid::try_parse(trimmed).ok()?.into())),
            Type::Boolean => match trimmed.to_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => Some(Self::Bool(true)),
                "false" | "f" | "no" | "n" | "0" => Some(Self::Bool(false)),
                _ => None,
            },
            Type::Byte | Type::Short | Type::Int | Type::Long => trimmed.parse().ok().map(Self::Int),
            Type::Decimal { scale, .. } => {
                Decimal::parse(trimmed)?.at_scale(i32::from(*scale), Rounding::Nearest).map(Self::Int)
            }
            Type::Float => trimmed.parse::<f32>().ok().map(|value| Self::Float(value.into())),
            Type::Double => trimmed.parse().ok().map(Self::Float),
            Type::Time => Some(Self::Int(parse_clock(trimmed)? / 1000)),
            Type::Date | Type::Timestamp { .. } => {
                let (clock, offset) = parse_timestamp(trimmed)?;
                let zoned = matches!(ty, Type::Timestamp { zoned: true, .. });
                Some(Self::Int((clock - if zoned { offset } else { 0 }).div_euclid(ty.tick_nanos()?)))
            }
            _ => None,
        }
    }

    /// The value as text. Binary values are in hexadecimal, and times in UTC; a time too far away
    /// for the calendar has no text.
    pub fn to_text(&self, ty: &Type) -> Option<String> {
        let calendar = |ticks: i128, tick: i128, format: &str| {
            Some(to_calendar(ticks.checked_mul(tick)?)?.format(format).to_string())
        };
        let short_fraction = |text: String| if text.contains('.') { text.trim_end_matches('0').into() } else { text };
        Some(match (self, ty) {
            (Self::Bool(value), _) => value.to_string(),
            (Self::Text(text), _) => text.clone(),
            (Self::Bytes(bytes), Type::Uuid) => uuid::Uuid::from_slice(bytes).ok()?.to_string(),
            (Self::Bytes(bytes), _) => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
            (Self::Float(value), _) if value.is_infinite() => value.to_string().replace("inf", "Infinity"),
            (Self::Float(value), Type::Float) => format!("{:?}", *value as f32),
            (Self::Float(value), _) => format!("{value:?}"),
            (Self::Int(digits), Type::Decimal { scale, .. }) => decimal_text(*digits, *scale),
            (Self::Int(days), Type::Date) => calendar(*days, ty.tick_nanos()?, "%Y-%m-%d")?,
            (Self::Int(micros), Type::Time) => short_fraction(calendar(*micros, 1000, "%H:%M:%S%.f")?),
            (Self::Int(ticks), Type::Timestamp { .. }) => {
                short_fraction(calendar(*ticks, ty.tick_nanos()?, "%Y-%m-%d %H:%M:%S%.f")?)
            }
            (Self::Int(value), _) => value.to_string(),
        })
    }

    /// Reads pairs of hexadecimal digits as a binary value.
    pub fn from_hex(text: &str) -> Option<Self> {
        let digits = text.chars().map(|c| c.to_digit(16)).collect::<Option<Vec<_>>>()?;
        let bytes = digits.chunks(2).map(|pair| Some((pair[0] * 16 + pair.get(1)?) as u8));
        bytes.collect::<Option<_>>().map(Self::Bytes)
    }
}
