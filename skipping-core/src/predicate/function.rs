//! Scalar functions, each defined once on single values.
//!
//! A function without a result gives null, as Spark's `try_` functions do: division by zero, a cast
//! that does not fit, a number past 38 digits. Integers never wrap around.

use std::hash::{Hash, Hasher};

use arrow::datatypes::i256;
use regex::Regex;

use crate::schema::Type;
use crate::value::number::{Decimal, MAX_DIGITS, Rounding};
use crate::value::time::Unit;
use crate::value::{Value, number, time};

/// An operator on two numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// A scalar function, with whatever it needs to know of its arguments' types.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Function {
    Float(Arithmetic),
    /// Arithmetic on integers and decimals, with the scales of the two operands and the result.
    Exact(Arithmetic, [i32; 3]),
    Negate,
    Abs,
    /// From one type to another.
    Cast(Type, Type),
    /// Into a finer unit, to compare. It saturates, which keeps the order against any real value.
    Refine(i128),
    /// Of a float, to decimal places.
    RoundFloat(Rounding, i32),
    /// Of an exact number with `scale`, to `places`. The result's scale is the smaller, but at least 0.
    RoundExact {
        rounding: Rounding,
        scale: i32,
        places: i32,
    },
    /// `tick` is the nanoseconds in one tick of the date or timestamp, here and below.
    Truncate {
        unit: Unit,
        tick: i128,
    },
    Extract {
        unit: Unit,
        tick: i128,
    },
    AddInterval {
        months: i32,
        nanos: i128,
        tick: i128,
    },
    Left(usize),
    /// Of a string, from a position and for a length.
    Substring,
    Lower,
    Upper,
    Length,
    Trim {
        start: bool,
        end: bool,
    },
    Concat,
    StartsWith,
    EndsWith,
    Contains,
    Matches(Pattern),
}

/// A regular expression that compares and hashes by its text.
#[derive(Debug, Clone)]
pub(super) struct Pattern(pub(super) Regex);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}

impl Function {
    pub(super) fn apply(&self, arguments: &[&Value]) -> Option<Value> {
        use Value::*;
        let in_ticks = |nanos: i128, tick: &i128| Int(nanos.div_euclid(*tick));
        Some(match (self, arguments) {
            (Self::Float(operator), [Float(a), Float(b)]) => Float(float_arithmetic(*operator, *a, *b)?),
            (Self::Exact(operator, scales), [Int(a), Int(b)]) => Int(exact_arithmetic(*operator, *scales, *a, *b)?),
            (Self::Negate, [Int(value)]) => Int(value.checked_neg()?),
            (Self::Negate, [Float(value)]) => Float(-value),
            (Self::Abs, [Int(value)]) => Int(value.checked_abs()?),
            (Self::Abs, [Float(value)]) => Float(value.abs()),
            (Self::Cast(from, to), [value]) => cast(value, from, to)?,
            (Self::Refine(factor), [Int(value)]) => Int(value.saturating_mul(*factor)),
            (Self::RoundFloat(rounding, places), [Float(value)]) => Float(round_float(*value, *rounding, *places)),
            (Self::RoundExact { rounding, scale, places }, [Int(digits)]) => {
                let kept_places = *places.min(scale);
                let digits = Decimal { digits: *digits, scale: *scale }.at_scale(kept_places, *rounding)?;
                Int(Decimal { digits, scale: kept_places }.at_scale(kept_places.max(0), *rounding)?)
            }
            (Self::Truncate { unit, tick }, [Int(ticks)]) => in_ticks(unit.truncate(ticks.checked_mul(*tick)?)?, tick),
            (Self::Extract { unit, tick }, [Int(ticks)]) => Int(unit.extract(ticks.checked_mul(*tick)?)?),
            (Self::AddInterval { months, nanos, tick }, [Int(ticks)]) => {
                let start = ticks.checked_mul(*tick)?;
                let moved = if *months == 0 { start } else { time::add_months(start, *months)? };
                in_ticks(moved.checked_add(*nanos)?, tick)
            }
            (Self::Left(length), [value]) => value.prefix(*length),
            (Self::Substring, [Text(text), Int(position), Int(length)]) => Text(substring(text, *position, *length)),
            (Self::Lower, [Text(text)]) => Text(text.to_lowercase()),
            (Self::Upper, [Text(text)]) => Text(text.to_uppercase()),
            (Self::Length, [Text(text)]) => Int(text.chars().count() as i128),
            (Self::Length, [Bytes(bytes)]) => Int(bytes.len() as i128),
            (Self::Trim { start, end }, [Text(text)]) => {
                let text = if *start { text.trim_start_matches(' ') } else { text };
                Text(if *end { text.trim_end_matches(' ') } else { text }.to_owned())
            }
            (Self::Concat, parts) => {
                Text(parts.iter().map(|part| if let Text(text) = part { text.as_str() } else { "" }).collect())
            }
            (Self::StartsWith, [Text(text), Text(part)]) => Bool(text.starts_with(part)),
            (Self::EndsWith, [Text(text), Text(part)]) => Bool(text.ends_with(part)),
            (Self::Contains, [Text(text), Text(part)]) => Bool(text.contains(part)),
            (Self::Matches(pattern), [Text(text)]) => Bool(pattern.0.is_match(text)),
            _ => return None,
        })
    }

    /// Whether a larger argument never gives a smaller result, and null comes only past either end.
    pub(super) fn preserves_order(&self) -> bool {
        let is_number = |ty: &Type| ty.digits().is_some() || ty.is_float();
        match self {
            Self::Cast(from, to) => {
                ((is_number(from) || *from == Type::Boolean) && is_number(to))
                    || (from.tick_nanos().is_some() && to.tick_nanos().is_some())
            }
            // A month after 30 January 23:00 is later than a month after 31 January 01:00.
            Self::AddInterval { months, tick, .. } => *months == 0 || *tick == time::DAY,
            Self::Extract { unit, .. } => *unit == Unit::Year,
            Self::Refine(_)
            | Self::RoundFloat(..)
            | Self::RoundExact { .. }
            | Self::Truncate { .. }
            | Self::Left(_) => true,
            _ => false,
        }
    }

    /// Whether the result is known only where the arguments are single values.
    pub(super) fn is_opaque(&self) -> bool {
        match self {
            Self::Float(operator) | Self::Exact(operator, _) => *operator == Arithmetic::Remainder,
            Self::Negate | Self::Abs | Self::Extract { .. } => false,
            other => !other.preserves_order(),
        }
    }

    pub(super) fn makes_floats(&self) -> bool {
        matches!(self, Self::Float(_) | Self::RoundFloat(..) | Self::Cast(_, Type::Float | Type::Double))
    }
}

fn float_arithmetic(operator: Arithmetic, a: f64, b: f64) -> Option<f64> {
    match operator {
        Arithmetic::Add => Some(a + b),
        Arithmetic::Subtract => Some(a - b),
        Arithmetic::Multiply => Some(a * b),
        Arithmetic::Divide => (b != 0.0).then(|| a / b),
        Arithmetic::Remainder => (b != 0.0).then(|| a % b),
    }
}

fn exact_arithmetic(operator: Arithmetic, [a_scale, b_scale, scale]: [i32; 3], a: i128, b: i128) -> Option<i128> {
    let shift = |digits: i256, places: i32| number::shift(digits, places, Rounding::Nearest);
    let a = i256::from_i128(a);
    let b = i256::from_i128(b);
    let common_scale = a_scale.max(b_scale);
    let aligned = || shift(a, common_scale - a_scale).zip(shift(b, common_scale - b_scale));
    let (digits, digits_scale) = match operator {
        Arithmetic::Add => (aligned().and_then(|(a, b)| a.checked_add(b))?, common_scale),
        Arithmetic::Subtract => (aligned().and_then(|(a, b)| a.checked_sub(b))?, common_scale),
        Arithmetic::Remainder => (aligned().and_then(|(a, b)| a.checked_rem(b))?, common_scale),
        Arithmetic::Multiply => (a.checked_mul(b)?, a_scale + b_scale),
        Arithmetic::Divide => (number::divide(shift(a, scale + b_scale - a_scale)?, b, Rounding::Nearest)?, scale),
    };
    let widest = Type::Decimal { precision: MAX_DIGITS, scale: 0 };
    shift(digits, scale - digits_scale)?.to_i128().filter(|&digits| widest.holds(digits))
}

/// Rounds the number as it is printed, as Spark does: 2.675 becomes 2.68.
fn round_float(value: f64, rounding: Rounding, places: i32) -> f64 {
    let printed = Decimal::from_float(value).filter(|printed| printed.scale > places);
    let rounded = printed.and_then(|printed| printed.at_scale(places, rounding));
    rounded.map_or(value, |digits| Decimal { digits, scale: places }.to_float())
}

/// Positions count from 1, or from the end if negative.
fn substring(text: &str, position: i128, length: i128) -> String {
    let start = if position < 0 { text.chars().count() as i128 + position } else { (position - 1).max(0) };
    let index = |place: i128| usize::try_from(place.max(0)).unwrap_or(usize::MAX);
    let end = start.saturating_add(length);
    text.chars().take(index(end)).skip(index(start)).collect()
}

/// Whether SQL casts between two types.
pub(super) fn can_cast(from: &Type, to: &Type) -> bool {
    let is_numeric = |ty: &Type| ty.digits().is_some() || ty.is_float() || *ty == Type::Boolean;
    (is_numeric(from) && is_numeric(to))
        || (from.tick_nanos().is_some() && to.tick_nanos().is_some())
        || (*from == Type::String && to.is_orderable())
        || (*to == Type::String && from.is_orderable())
}

fn cast(value: &Value, from: &Type, to: &Type) -> Option<Value> {
    let exact = |number: Decimal| {
        let rounding = if to.is_integer() { Rounding::TowardZero } else { Rounding::Nearest };
        number.at_scale(i32::from(to.digits()?.1), rounding).map(Value::Int)
    };
    let float = |number: f64| Value::Float(if *to == Type::Float { f64::from(number as f32) } else { number });
    let result = match (value, to) {
        (Value::Text(text), _) => Value::parse(text, to)?,
        (Value::Bytes(bytes), Type::String) if *from != Type::Uuid => {
            Value::Text(String::from_utf8_lossy(bytes).into())
        }
        // Java's form for very large and very small numbers.
        (Value::Float(number), Type::String) if number.is_normal() && !(1e-3..1e7).contains(&number.abs()) => {
            let text = if *from == Type::Float { format!("{:E}", *number as f32) } else { format!("{number:E}") };
            Value::Text(if text.contains('.') { text } else { text.replace('E', ".0E") })
        }
        (_, Type::String) => Value::Text(value.to_text(from)?),
        (Value::Bool(value), _) => cast(&Value::Int(i128::from(*value)), &Type::Int, to)?,
        (Value::Int(value), Type::Boolean) => Value::Bool(*value != 0),
        (Value::Float(value), Type::Boolean) => Value::Bool(*value != 0.0),
        (Value::Float(value), Type::Float | Type::Double) => float(*value),
        (Value::Float(value), _) if to.is_integer() => value.is_finite().then_some(Value::Int(*value as i128))?,
        (Value::Float(value), _) => exact(Decimal::from_float(*value)?)?,
        (Value::Int(ticks), Type::Date | Type::Timestamp { .. }) => {
            Value::Int(ticks.checked_mul(from.tick_nanos()?)?.div_euclid(to.tick_nanos()?))
        }
        (Value::Int(digits), _) => {
            let number = Decimal { digits: *digits, scale: i32::from(from.digits()?.1) };
            if to.is_float() { float(number.to_float()) } else { exact(number)? }
        }
        (Value::Bytes(_), _) => return None,
    };
    result.as_int().is_none_or(|value| to.holds(value)).then_some(result)
}
